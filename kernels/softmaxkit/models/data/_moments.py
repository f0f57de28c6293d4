"""Weighted column statistics that merge across blocks and batches."""

from typing import NamedTuple

import numpy as np

from ._blas import blas_threads_for
from ._blocks import Array, DataBlock, Dataset
from ._column_passes import column_statistics, gather
from ._inputs import refuse_non_finite

# Rows are centred for a matrix product this many values at a time, which fits a level-2 cache.
BUFFER_VALUES = 1 << 17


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
        return (self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()) / self.weight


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


def offset_ratio(centre: Array, inverse_scale: Array) -> float:
    return float((abs(centre) * inverse_scale).max())
