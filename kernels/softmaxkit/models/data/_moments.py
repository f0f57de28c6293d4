"""Weighted column statistics that merge across blocks and batches."""

from typing import NamedTuple

import numpy as np

from ._blas import blas_threads_for
from ._blocks import Array, DataBlock, Dataset
from ._column_passes import gather
from ._column_statistics import column_statistics
from ._inputs import refuse_non_finite

# Rows are centred for a matrix product this many values at a time, which fits a level-2 cache.
BUFFER_VALUES = 1 << 17
# A sum of a few hundred terms, or of a few in float32, is off by up to this share of itself.
_ROUNDING, _FLOAT32_ROUNDING = 1e-13, 1e-6
# With terms this large in a score, float32 errs by 10⁻⁴.
_FLOAT32_TERMS = 2000


class Moments(NamedTuple):
    weight: float
    n_stored: int
    is_sparse: bool
    is_float32: bool
    mean: Array
    #: Weighted sums of squared deviations: (D,), or (D, D) with the products of every pair of columns.
    scatter: Array
    low: Array
    high: Array

    @property
    def variance(self) -> Array:
        """0 for a column that is constant but for rounding, such as a sum of shares, whose noise must not be fitted."""
        variance = (self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()) / self.weight
        width, size = self.high - self.low, abs(self.mean)
        for j in np.flatnonzero((width <= _FLOAT32_ROUNDING * size) & (width > 0)):
            # Values that float32 holds exactly were probably made in it, unless they are whole numbers.
            was_float32 = width[j] < 1 and all(float(np.float32(x)) == x for x in (self.low[j], self.high[j]))
            if was_float32 or width[j] <= _ROUNDING * size[j]:
                variance[j] = 0
        return variance

    def weighing(self, weight: float) -> "Moments":
        """The same means and variances for rows of another total weight, such as a fold of these."""
        return self._replace(weight=weight, scatter=self.scatter * (weight / self.weight))


def measure(data: Dataset, pairs: bool = False) -> Moments:
    """The one pass over X that also refuses NaN and infinity."""
    moments = data.reduce(_block_moments, merge, pairs)
    if not np.isfinite(moments.scatter).all():
        raise ValueError("X holds values so large that their squares overflow float64; scale the features")
    return moments


@np.errstate(over="ignore", invalid="ignore")
def _block_moments(rows: DataBlock, pairs: bool) -> Moments:
    X, weight = rows.X, rows.weights()
    mean, scatter, low, high = column_statistics(X, weight)
    if not np.isfinite(scatter).all():
        refuse_non_finite(X, rows.first_row)
    if pairs:
        n_features = X.shape[1]
        scatter = np.zeros((n_features, n_features))
        with blas_threads_for():
            for span in rows.spans(BUFFER_VALUES // n_features):
                chosen = np.arange(span.start, span.stop)
                Z = gather(
                    X, chosen, mean, np.ones_like(mean), np.empty((len(chosen), n_features)), weight[span] ** 0.5
                )
                scatter += Z.T @ Z
    return Moments(rows.total_weight(), X.size, rows.is_sparse, X.dtype == np.float32, mean, scatter, low, high)


@np.errstate(over="ignore", invalid="ignore")
def merge(a: Moments, b: Moments) -> Moments:
    """The update of Chan, Golub and LeVeque, which does not cancel."""
    weight = a.weight + b.weight
    share = b.weight / weight if weight else 0.0
    gap = b.mean - a.mean
    gap_square = gap * gap if a.scatter.ndim == 1 else np.outer(gap, gap)
    return Moments(
        weight,
        a.n_stored + b.n_stored,
        a.is_sparse or b.is_sparse,
        a.is_float32 and b.is_float32,
        a.mean + share * gap if a.weight else b.mean,
        a.scatter + b.scatter + a.weight * share * gap_square,
        np.minimum(a.low, b.low),
        np.maximum(a.high, b.high),
    )


def suits_float32(moments: Moments, centre: Array, inverse_scale: Array) -> bool:
    """Whether scores of the raw columns keep their digits in float32, where a large offset would cancel."""
    live = inverse_scale[inverse_scale > 0]
    reach = max(-moments.low.min(), moments.high.max())
    return bool(offset_ratio(centre, inverse_scale) <= 30 and reach < 1e12 and live.max(initial=0) < 1e12)


def coefficient_dtype(moments: Moments, W: Array) -> type:
    """float32 for float32 columns, unless its scores would lose digits: offsets and huge weights cancel in them."""
    if not moments.is_float32:
        return np.float64
    weights, size = abs(W), np.sqrt(moments.variance + moments.mean**2)
    reach = max(-moments.low.min(), moments.high.max())
    is_safe = np.einsum("kd,d->k", weights, size).max() <= _FLOAT32_TERMS and max(reach, weights.max()) < 1e12
    return np.float32 if is_safe else np.float64


def offset_ratio(centre: Array, inverse_scale: Array) -> float:
    return float((abs(centre) * inverse_scale).max())
