"""The passes over X for two classes and for the columns' statistics, in every layout, beside NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

from softmaxkit.models.data import _column_statistics, _row_passes
from softmaxkit.models.data._blocks import DataBlock
from softmaxkit.models.solvers import _log_odds


def with_repeats(X):
    """Each entry is stored as two halves, with 64-bit indices."""
    X = sparse.csr_array(X)
    indices, indptr = X.indices.repeat(2).astype(np.int64), 2 * X.indptr.astype(np.int64)
    return sparse.csr_array((X.data.repeat(2) / 2, indices, indptr), X.shape)


FORMS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "rows with gaps, backwards": lambda X: np.c_[X, X][::-1].copy()[::-1, : X.shape[1]],
    "no contiguous axis": lambda X: X.repeat(2, 1)[:, ::2],
    "big-endian": lambda X: X.astype(">f4"),
    "sparse": sparse.csr_array,
    "repeated entries": with_repeats,
    "uint8": lambda X: X.astype(np.uint8),
}
SLOW_FORMS = {name: lambda X, name=name: X.astype(name, "F") for name in ("float16", "float32", "int16", "uint64")}
every_form = pytest.mark.parametrize(
    "form",
    [pytest.param(form, id=name) for name, form in FORMS.items()]
    + [pytest.param(form, id=name, marks=pytest.mark.slow) for name, form in SLOW_FORMS.items()],
)
SHAPES = (1, 1), (7, 3), (70, 17), (1301, 40)


@pytest.fixture(autouse=True)
def several_compiled_calls(monkeypatch):
    monkeypatch.setattr(_row_passes, "CYCLES_PER_CALL", 50_000)
    monkeypatch.setattr(_row_passes, "_CONVERTED_VALUES", 20_000)
    monkeypatch.setattr(_column_statistics, "SMALL_VALUES", 0)


def counts(shape, rng):
    X = rng.integers(1, 200, shape) * (rng.random(shape) < 0.6)
    X[:, -1] = 3
    return X.astype(float)


@every_form
def test_loss_and_gradient(form, rng):
    for shape, is_soft in zip(SHAPES, [False, True, True, False], strict=True):
        X, w, weight = counts(shape, rng), rng.normal(size=shape[1]) / 100, rng.integers(0, 3, shape[0]) / 2
        t = rng.random(len(X)) if is_soft else rng.integers(2, size=len(X))
        rows = DataBlock(form(X), np.c_[1 - t, t] if is_soft else t, weight)
        loss, gradient, slope = _log_odds.loss_and_gradient(rows, w, 0.5, 3.0, 0.2)
        s, t = X @ w + 0.5, 0.8 * t + 0.1
        residual = 3 * weight * (expit(s) - t)
        assert loss == pytest.approx(3 * weight @ (np.logaddexp(0, s) - t * s), rel=1e-12)
        assert_allclose([*gradient, slope], [*residual @ X, residual.sum()], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("form", [np.ascontiguousarray, sparse.csr_array])
def test_the_two_products_alone(form, rng):
    for shape in SHAPES:
        X, w, r = counts(shape, rng), rng.random(shape[1]), rng.random(shape[0])
        assert_allclose(_log_odds.scores(form(X), w, 2.0), X @ w + 2, rtol=1e-13)
        assert_allclose(_log_odds.column_sums(form(X), r), r @ X, rtol=1e-13)


def test_confident_rows_keep_their_digits_and_rows_of_no_weight_may_overflow():
    scores, labels = np.array([100, -100, 100, np.inf, np.nan]), np.array([1, 0, 0, 0, 1])
    rows = DataBlock(None, labels, np.array([1, 1, 0.0, 0, 0]))
    loss, (slope, curvature) = _log_odds.loss_and_derivatives(rows, scores, 1.0, 0.0)
    tiny = np.exp(-100.0)
    assert_allclose(loss, 2 * tiny, rtol=1e-14)
    assert_allclose([slope, curvature], [[-tiny, tiny, 0, 0, 0], [tiny, tiny, 0, 0, 0]], rtol=1e-14)


@every_form
def test_column_statistics(form, rng):
    for shape in SHAPES:
        X, weight = counts(shape, rng), np.append(1.0, rng.integers(0, 3, shape[0] - 1))
        mean, scatter, low, high = _column_statistics.column_statistics(form(X), weight)
        assert_allclose(mean, np.average(X, 0, weight), rtol=1e-12)
        assert_allclose(scatter[:-1], (weight @ (X - mean) ** 2)[:-1], rtol=1e-10)
        assert scatter[-1] == 0
        assert_array_equal([low, high], [X[weight > 0].min(0), X[weight > 0].max(0)])
