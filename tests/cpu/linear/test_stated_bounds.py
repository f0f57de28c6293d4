"""The bounds on memory, on the growth of error and on a step's cost hold for sparse and converted input too."""

import tracemalloc

import numba
import numpy as np
import pytest
from scipy import sparse

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cpu import _tuning


def peak_of(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("dtype", [np.uint8, np.bool_, np.longdouble])
def test_no_dtype_is_converted_whole(rng, dtype):
    rows = rng.integers(0, 200, (20, 50)).astype(dtype)
    X, W, labels = np.tile(rows, (2000, 1)), rng.normal(0, 0.003, (3, 50)).astype(np.float32), np.arange(40_000) % 2
    exact = reference.linear_cross_entropy_grad(rows.astype(float), W.astype(float), None, labels[:20]).dW
    for features in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(
            softmaxkit.linear_cross_entropy_grad(features, W, None, labels).dW, exact, 1e-4, 1e-5
        )
        assert peak_of(lambda: softmaxkit.linear_cross_entropy_grad(features, W, None, labels)) < X.size  # noqa: B023


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch_size", [2, 300])
@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_on_a_large_model(rng, monkeypatch, form, batch_size, nesterov):
    monkeypatch.setattr(_tuning, "LEAN_MODEL_BYTES", 0)
    X, labels = rng.normal(size=(600, 23)) * (rng.random((600, 23)) < 0.3), rng.integers(5, size=600)
    options = {"lr": 0.01, "l2": 0.1, "momentum": 0.8, "nesterov": nesterov, "batch_size": batch_size}
    state = [rng.normal(size=shape) for shape in [(5, 23), 5] * 2]
    exact = [array.copy() for array in state]
    reference.sgd_epoch(X, *exact[:2], labels, velocity=exact[2:], **options)
    softmaxkit.sgd_epoch(form(X), *state[:2], labels, velocity=state[2:], **options)
    for actual, wanted in zip(state, exact, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-11)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_copy_of_a_large_model_for_each_thread(form):
    W, X, labels = np.zeros((30, 2**17), np.float32), form(np.eye(4, 2**17, dtype=np.float32)), np.arange(4)
    slack = 2 * _tuning.COPIED_MODEL_BYTES + (4 << 20)
    assert (
        peak_of(lambda: softmaxkit.sgd_epoch(X, W, None, labels, lr=0.1, momentum=0.9, batch_size=4)) < W.nbytes + slack
    )
    copies = 1 + numba.get_num_threads()
    assert peak_of(lambda: softmaxkit.linear_cross_entropy_grad(X, W, None, labels)) < copies * W.nbytes + slack


@pytest.mark.parametrize("n_features", [10, 2**19])
@pytest.mark.parametrize("period", [1, 8])
def test_a_frequent_features_gradient_does_not_drift(rng, n_features, period):
    n = 400_000
    X = sparse.csr_array((np.ones(n, np.float32), np.arange(n) % period, np.arange(n + 1)), shape=(n, n_features))
    labels = (rng.random(n) < 0.03).astype(int)
    dW = softmaxkit.linear_cross_entropy_grad(X, np.zeros((3, n_features), np.float32), None, labels).dW
    residuals = 1 / 3 - np.eye(3)[labels]
    np.testing.assert_allclose(dW[:, :period], (X[:, :period].T @ residuals).T / n, 5e-6)


@pytest.mark.parametrize("l2", [0.5, 0.999, 1.0, 1.7])
def test_a_strong_penalty_reaches_features_that_steps_pass_over(rng, l2):
    X = rng.normal(size=(150, 40)) * (rng.random((150, 40)) < 0.03)
    X[:, 0], labels, W = 0, rng.integers(3, size=150), rng.normal(size=(3, 40))
    exact = W.copy()
    reference.sgd_epoch(X, exact, None, labels, lr=1.0, l2=l2)
    softmaxkit.sgd_epoch(sparse.csr_array(X), W, None, labels, lr=1.0, l2=l2)
    np.testing.assert_allclose(W, exact, 1e-9, 1e-300)
