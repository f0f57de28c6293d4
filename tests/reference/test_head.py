"""The references of a language model's head answer to the definitions, and to numerical derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import softmaxkit_reference as reference

from ._exact import numerical_gradient


def head(rng, n_features):
    """Its first class is masked."""
    return rng.normal(size=(2, 3, n_features)), rng.normal(size=(5, n_features)), np.r_[-np.inf, rng.normal(size=4)]


def probabilities(X, W, b, temperature, softcap=None):
    z = (X @ W.T + b)[..., 1:]
    e = np.exp((z if softcap is None else softcap * np.tanh(z / softcap)) / temperature)
    return e / e.sum(-1, keepdims=True)


def assert_gradients(function, gradients, head):
    X, W, b = head
    for gradient, array in zip((gradients.dX, gradients.dW, gradients.db[1:]), (X, W, b[1:]), strict=True):
        assert_allclose(gradient, numerical_gradient(function, array), atol=1e-7)


@pytest.mark.parametrize("softcap", [None, 1.5])
def test_log_probs(softcap, rng):
    model, labels, upstream = head(rng, 4), rng.integers(1, 5, size=(2, 3)), rng.normal(size=(2, 2, 3))
    p, options = probabilities(*model, 0.7, softcap), {"temperature": 0.7, "softcap": softcap, "ignore_index": -1}
    expected = np.stack([np.log(np.take_along_axis(p, labels[..., None] - 1, -1))[..., 0], -(p * np.log(p)).sum(-1)])
    labels[0, 1], model[0][0, 1], expected[:, 0, 1] = -1, np.nan, 0

    def both():
        return reference.linear_log_probs(*model, labels, return_entropy=True, **options)

    assert_allclose(both(), expected)
    assert_allclose(reference.linear_log_probs(*model, labels, **options), expected[0])
    gradients = reference.linear_log_probs_grad(*model, labels, *upstream, **options)
    assert_gradients(lambda: (upstream * both()).sum(), gradients, model)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_divergence(reduction, rng):
    student, teacher, weights = head(rng, 4), head(rng, 2), np.array([[1.0, 0.0, 2.0], [0.5, 3.0, 1.0]])
    p, q = probabilities(*student, 2.0), probabilities(*teacher, 2.0)
    rows = weights * (q * np.log(q / p)).sum(-1)
    options = {"temperature": 2.0, "sample_weight": weights, "reduction": reduction}
    student[0][0, 1] = np.nan

    def loss():
        return reference.linear_kl_divergence(*student, *teacher, **options)

    value, *gradients = reference.linear_kl_divergence_grad(*student, *teacher, **options)
    expected = {"mean": rows.sum() / weights.sum(), "sum": rows.sum(), "none": rows}[reduction]
    assert_allclose([value, loss()], [expected, expected])
    for own, model in zip(gradients, (student, teacher), strict=True):
        assert_gradients(lambda: loss().sum(), own, model)
