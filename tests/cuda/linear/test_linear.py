"""The linear functions, by the fused kernel and through matrix products."""

import numpy as np
import pytest
import scipy.sparse

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, widen
from support.gpu.checks import check_gradient
from support.gpu.sizes import LINEAR_SHAPES
from support.linear import LINEAR_ULP, linear_problem
from support.losses import exactly, target_and_options


@pytest.fixture(
    params=[(branch, np.float32) for branch in LINEAR_SHAPES]
    + [("fused-12-classes", np.float64), ("wide", np.float64)],
    ids=lambda p: f"{p[0]}-{p[1].__name__}",
)
def problem(request, gpu, rng):
    branch, dtype = request.param
    return linear_problem(rng, *LINEAR_SHAPES[branch][gpu.real], dtype)


def test_predictions(gpu, problem):
    X, W, b = problem
    X = X[:2000]
    scores = exactly(reference.linear_scores, X, W, b)
    actual = gpu.linear_scores(X, W, b)
    assert_close(actual, scores, LINEAR_ULP)
    assert_same(gpu.predict(X, W, b), actual.argmax(1))
    assert_close(gpu.predict_proba(X, W, b), reference.softmax(scores), LINEAR_ULP)


def test_gradient(gpu, rng, problem):
    X, W, b = problem
    check_gradient(gpu, X, W, b, rng.integers(len(W), size=len(X)), l2=0.25)


@pytest.mark.parametrize("classes", [5, 40], ids=["fused", "wide"])
@pytest.mark.parametrize(
    ("names", "reduction"),
    [("labels+weight+sample_weight+ignored", "none"), ("soft+weight+sample_weight+smoothing", "sum")],
)
def test_options_with_nan_in_ignored_rows(gpu, rng, classes, names, reduction):
    X, W, _ = linear_problem(rng, 13, 6, classes, np.float32)
    target, options = target_and_options(names, rng, 13, classes, np.float32)
    X[options["sample_weight"] == 0] = np.nan
    check_gradient(gpu, X, W, None, target, reduction=reduction, **options)
    exact = exactly(reference.linear_cross_entropy, X, W, None, target, **options)
    assert_close(gpu.linear_cross_entropy(X, W, None, target, **options), exact, LINEAR_ULP)


@pytest.mark.parametrize("classes", [5, 40], ids=["fused", "wide"])
def test_pixels_need_no_conversion(gpu, rng, classes):
    _, W, b = linear_problem(rng, 9, 6, classes, np.float32)
    X = rng.integers(256, size=(9, 6), dtype=np.uint8)
    assert_close(gpu.linear_scores(X, W / 256, b), exactly(reference.linear_scores, X, W / 256, b), LINEAR_ULP)
    check_gradient(gpu, X, W / 256, b, rng.integers(classes, size=9))


def test_predict_takes_the_first_maximum(gpu):
    X, W = np.ones((1, 1), np.float32), np.zeros((30, 1), np.float32)
    for planted, expected in ({}, 0), ({21: 1, 6: 1}, 6), ({29: np.inf, 3: 1}, 29):
        b = np.array([planted.get(k, -np.inf) for k in range(30)], np.float32)
        assert gpu.predict(X, W, b) == expected


@pytest.mark.parametrize("nan_at", [0, 18, 29])
def test_predict_refuses_a_row_whose_scores_hold_nan(gpu, nan_at):
    X, W = np.float32([[1], [np.inf]]), np.ones((30, 1), np.float32)
    W[nan_at] = 0
    with pytest.raises(ValueError, match=r"\b1\b.*NaN|NaN.*\b1\b"):
        gpu.predict(X, W)


def test_a_model_of_one_row_holds_the_log_odds(gpu, rng):
    X, W, b = linear_problem(rng, 9, 5, 1, np.float32)
    log_odds = (widen(X) @ W.T + b)[:, 0]
    np.testing.assert_array_equal(gpu.predict(X, W, b), log_odds > 0)
    np.testing.assert_allclose(gpu.predict_proba(X, W, b), 1 / (1 + np.exp(np.outer(log_odds, [1, -1]))), rtol=1e-5)


@pytest.mark.parametrize("shape", [(0, 3, 2), (4, 0, 2), (0, 3, 40), (4, 0, 40)], ids=str)
def test_no_rows_or_no_features(gpu, rng, shape):
    X, W, b = linear_problem(rng, *shape, np.float32)
    assert_same(gpu.linear_scores(X, W, b), reference.linear_scores(X, W, b))
    check_gradient(gpu, X, W, b, np.zeros(len(X), int), l2=0.5, reduction="sum")


def test_wrong_input_is_refused(gpu, rng):
    X, W, b = linear_problem(rng, 4, 3, 2, np.float32)
    with pytest.raises(TypeError, match="X is sparse"):
        softmaxkit.predict(scipy.sparse.csr_array(X), gpu.put(W))
    with pytest.raises(TypeError, match="b is on the host"):
        softmaxkit.predict(gpu.put(X), gpu.put(W), b)
    with pytest.raises(ValueError, match=r"X has shape \(4, 2\)"):
        gpu.predict(X[:, :2].copy(), W)
    with pytest.raises(ValueError, match=r"target\[2\] is 2"):
        gpu.linear_cross_entropy_grad(X, W, b, np.array([0, 1, 2, 0]))
