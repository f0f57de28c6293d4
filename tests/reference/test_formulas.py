"""The reference is the oracle for everything else, so it answers to mpmath and to the model's definition."""

import mpmath
import numpy as np
import pytest

import softmaxkit_reference as reference
from support.accuracy import assert_same, widen
from support.linear import linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES, KINDS, hard_rows

from ._exact import assert_fit_to_judge, numerical_gradient, to_mpmath

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@mpmath.workprec(1200)
def test_against_mpmath(kind, dtype, rng):
    for row in widen(hard_rows(kind, rng, (6, 7), dtype)):
        top = to_mpmath(row.max())
        z = [to_mpmath(value) - top for value in row]
        e = [mpmath.exp(value) if value > -1e5 else 0 for value in z]
        total = mpmath.fsum(e)
        p, log_p = [value / total for value in e], [value - mpmath.log(total) for value in z]

        assert_fit_to_judge(reference.softmax(row), p, dtype)
        assert_fit_to_judge(reference.log_softmax(row), log_p, dtype)
        assert_fit_to_judge(reference.logsumexp(row), [top + mpmath.log(total)], dtype, scale=top)
        for label in (row.argmax(), row.argmin()):
            loss, grad = reference.cross_entropy_grad(row, label)
            assert_fit_to_judge(loss, [-log_p[label]], dtype)
            assert_fit_to_judge(grad, [p_k - (k == label) for k, p_k in enumerate(p)], dtype)


@pytest.mark.parametrize("names", ["labels", "soft"])
def test_cross_entropy_is_the_negative_log_of_the_likelihood(names, rng):
    X, W, b = linear_problem(rng, 9, 4, 3, np.float64)
    target, _ = target_and_options(names, rng, 9, 3, np.float64)
    t = np.eye(3)[target] if names == "labels" else target
    likelihood = 1
    for x, t_i in zip(X, t, strict=True):
        e = np.exp(W @ x + b)
        likelihood *= np.prod((e / e.sum()) ** t_i)
    assert reference.linear_cross_entropy(X, W, b, target, reduction="sum") == pytest.approx(-np.log(likelihood), 1e-13)


def test_derivative_of_softmax(rng):
    z = rng.normal(size=4)
    p = reference.softmax(z)
    jacobian = [numerical_gradient(lambda k=k: reference.softmax(z)[k], z) for k in range(4)]
    np.testing.assert_allclose(jacobian, p[:, None] * (np.eye(4) - p), atol=1e-9)


@pytest.mark.parametrize("names", OPTION_SETS)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_gradients_against_numerical_derivatives(names, reduction, rng):
    X, W, b = linear_problem(rng, 6, 2, 3, np.float64)
    target, options = target_and_options(names, rng, 6, 3, np.float64)
    z, l2 = reference.linear_scores(X, W, b), 0 if reduction == "none" else 0.25
    options["reduction"] = reduction

    def objective():
        return reference.linear_cross_entropy(X, W, b, target, l2=l2, **options).sum()

    loss, *gradients = reference.linear_cross_entropy_grad(X, W, b, target, l2=l2, input_grad=True, **options)
    assert loss.sum() == objective()
    for gradient, array in zip(gradients, (W, b, X), strict=True):
        np.testing.assert_allclose(gradient, numerical_gradient(objective, array), atol=1e-7)
    expected = numerical_gradient(lambda: reference.cross_entropy(z, target, **options).sum(), z)
    np.testing.assert_allclose(reference.cross_entropy_grad(z, target, **options)[1], expected, atol=1e-7)


def test_an_epoch_is_the_update_rule_row_by_row(rng):
    X, W, b = linear_problem(rng, 9, 4, 3, np.float64)
    labels, order = rng.integers(3, size=9), rng.permutation(9)
    expected_W, expected_b, losses = W.copy(), b.copy(), []
    for x, label in zip(X[order], labels[order], strict=True):
        e = np.exp(expected_W @ x + expected_b)
        p, t = e / e.sum(), np.eye(3)[label]
        losses.append(-np.log(p[label]))
        expected_W -= 0.5 * (np.outer(p - t, x) + 0.25 * expected_W)
        expected_b -= 0.5 * (p - t)
    assert reference.sgd_epoch(X, W, b, labels, lr=0.5, l2=0.25, order=order) == pytest.approx(np.mean(losses), 1e-13)
    np.testing.assert_allclose(np.c_[W, b], np.c_[expected_W, expected_b], atol=1e-14)


def test_an_epoch_weighs_its_short_last_batch_by_its_rows(rng):
    X, W, b = linear_problem(rng, 9, 4, 3, np.float64)
    labels, weight = rng.integers(3, size=9), rng.random(3)
    expected = reference.linear_cross_entropy(X, W, b, labels, weight=weight)
    assert reference.sgd_epoch(X, W, b, labels, lr=0, batch_size=4, weight=weight) == pytest.approx(expected, 1e-13)


@pytest.mark.parametrize(
    ("row", "p", "log_sum", "loss"),
    [
        ([0, -INF], [1, 0], 0, 0),
        ([-INF, 0], [0, 1], 0, INF),
        ([0, NAN], [NAN, NAN], NAN, NAN),
        ([0, INF], [NAN, NAN], INF, NAN),
        ([INF, NAN], [NAN, NAN], NAN, NAN),
        ([-INF, -INF], [NAN, NAN], -INF, NAN),
    ],
)
def test_special_values(row, p, log_sum, loss):
    assert_same(reference.softmax(row), np.float64(p))
    assert_same(np.exp(reference.log_softmax(row)), np.float64(p))
    assert_same(reference.logsumexp(row), np.float64(log_sum))
    assert_same(reference.cross_entropy(row, 0), np.float64(loss))
    assert_same(reference.cross_entropy_grad(row, -100, reduction="sum")[1], np.zeros(2))


def test_predict_takes_the_first_of_a_tie():
    assert_same(reference.predict([[1, 1], [0, 1]], np.eye(2)), np.int64([0, 1]))


def test_long_double_stays_long_double(rng):
    X, W, b = linear_problem(rng, 3, 4, 2, np.longdouble)
    results = [
        reference.predict_proba(X, W, b),
        reference.logsumexp(X),
        *reference.linear_cross_entropy_grad(X, W, b, [0, 1, 1], input_grad=True),
        reference.sgd_epoch(X, W, b, [0, 1, 1], lr=0.1),
    ]
    assert {result.dtype for result in results} == {np.dtype(np.longdouble)}
