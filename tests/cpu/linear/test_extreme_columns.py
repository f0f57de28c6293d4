"""Gradients are summed too large, so that tiny features do not stall. No result may show that."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cpu import _tuning

SCALES = [1e-32, 1e-38, 1e25, 1e36]
SMALLEST = float(np.finfo(np.float32).smallest_subnormal)


def problem(rng, n_rows, n_features, n_classes):
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    W = np.float32(rng.normal(size=(n_classes, n_features)) / n_features**0.5)
    return X, W, np.float32(rng.normal(size=n_classes)), rng.integers(n_classes, size=n_rows)


def assert_columns_match(actual, exact, subnormal_steps):
    """Each column is judged at its own scale."""
    assert np.all(abs(actual - exact) <= 1e-5 * abs(exact).max(axis=0) + subnormal_steps * SMALLEST)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("shape", [(3000, 6, 4), (600, 40, 26), (64, 520, 2100)], ids=str)
def test_a_column_of_the_features(rng, scale, shape):
    X, W, b, labels = problem(rng, *shape)
    X[:, 2] *= scale
    W[:, 2] = 0
    exact = reference.linear_cross_entropy_grad(X, W.astype(float), b, labels, input_grad=True)
    result = softmaxkit.linear_cross_entropy_grad(X, W, b, labels, input_grad=True)
    assert_columns_match(result.dW, exact.dW, 4)
    assert_columns_match(result.dX, exact.dX, 0)
    np.testing.assert_allclose(result.db, exact.db, atol=1e-6)


@pytest.mark.parametrize("scale", SCALES)
def test_a_column_of_the_weights(rng, scale):
    X, W, b, labels = problem(rng, 500, 40, 26)
    X[:, 2] = 0
    W[:, 2] *= scale
    exact = reference.linear_cross_entropy_grad(X, W.astype(float), b, labels, input_grad=True)
    assert_columns_match(softmaxkit.linear_cross_entropy_grad(X, W, b, labels, input_grad=True).dX, exact.dX, 1)


@pytest.mark.parametrize("weight", [2.0**66, 1e30])
def test_heavy_rows_with_small_features(rng, weight):
    X, W, b, labels = problem(rng, 500, 6, 2)
    X, options = X * np.float32(1e-10), {"sample_weight": np.full(500, weight, np.float32), "reduction": "sum"}
    exact = reference.linear_cross_entropy_grad(X, W.astype(float), b, 0 * labels, **options)
    np.testing.assert_allclose(softmaxkit.linear_cross_entropy_grad(X, W, b, 0 * labels, **options).db, exact.db, 1e-5)


@pytest.fixture
def boosted_epochs(monkeypatch):
    monkeypatch.setattr(_tuning, "repays_boost", lambda n_rows, model_size: True)
    monkeypatch.setattr(_tuning, "TINY_FEATURE", np.inf)


@pytest.mark.usefixtures("boosted_epochs")
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("options", [{}, {"l2": 0.1}, {"l2": 0.1, "momentum": 0.8, "nesterov": True}], ids=str)
def test_an_epoch(rng, scale, options):
    # After one step on a huge feature the next scores would overflow.
    X, W, b, labels = problem(rng, 200 if scale < 1 else 32, 20, 5)
    X[:, 2] *= scale
    state = [W, b, W / 10, b / 10]
    W[:, 2] = state[2][:, 2] = 0
    exact = [array.astype(float) for array in state]
    options = {"lr": 0.1, "batch_size": 32, **options}
    exact_loss = reference.sgd_epoch(X, *exact[:2], labels, velocity=exact[2:], **options)
    loss = softmaxkit.sgd_epoch(X, *state[:2], labels, velocity=state[2:], **options)
    assert loss == pytest.approx(exact_loss, rel=1e-5)
    for actual, wanted in zip(state, exact, strict=True):
        assert_columns_match(actual, wanted, 8)


@pytest.mark.usefixtures("boosted_epochs")
def test_an_epoch_that_diverges_keeps_its_earlier_steps(rng):
    X, W, b, labels = problem(rng, 96, 20, 5)
    X[70] = np.nan
    exact = W.astype(float), b.astype(float)
    reference.sgd_epoch(X[:64], *exact, labels[:64], lr=0.1, batch_size=32)
    with pytest.raises(FloatingPointError):
        softmaxkit.sgd_epoch(X, W, b, labels, lr=0.1, batch_size=32)
    assert_columns_match(W, exact[0], 0)


@pytest.mark.usefixtures("boosted_epochs")
def test_a_minute_learning_rate(rng):
    X, W, _, labels = problem(rng, 64, 20, 5)
    W[:], exact = 0, np.zeros(W.shape)
    reference.sgd_epoch(X, exact, None, labels, lr=1e-28, batch_size=32)
    softmaxkit.sgd_epoch(X, W, None, labels, lr=1e-28, batch_size=32)
    assert_columns_match(W, exact, 0)
