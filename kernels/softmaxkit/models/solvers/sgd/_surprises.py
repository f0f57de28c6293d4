"""Batches that are unlike the stream so far: a few outliers, or columns that have truly widened."""

import numpy as np

from ...data._blocks import Array, Dataset
from ...data._moments import Moments
from ...data._outliers import Fences, find_fences
from .._evaluation import mean_loss
from ._stream import Stream

# A value this many times as far out as the rest of its column makes the column too faint for SGD.
OUTLIER_GAP = 20
# The range of this many rows says what a column is like.
_TRUSTED_ROWS = 30
# This many outlying rows in succession are no outliers: the stream has changed.
CHANGE_ROWS = 5
_WIDENED_VARIANCE = 16


def batch_fences(stream: Stream | None, data: Dataset, batch: Moments) -> Fences | None:
    """Where the batch holds outliers, judged by the stream or, while that is short, by the batch itself."""
    if stream is None or stream.n_rows < _TRUSTED_ROWS:
        return find_fences(data, batch, OUTLIER_GAP)
    known = stream.moments
    width = known.high - known.low
    is_far = np.maximum(batch.high - known.mean, known.mean - batch.low) > OUTLIER_GAP * width
    columns = np.flatnonzero(is_far & (width > 0))
    if len(columns):
        columns = columns[known.variance[columns] > 0]
    if not len(columns):
        return None
    # The range of a rare column rests on few values.
    least = np.median(width[width > 0]) if stream.is_thin else 0
    return Fences(columns, known.mean[columns], OUTLIER_GAP * np.maximum(width[columns], least))


def tamed(
    before: Moments, after: Moments, data: Dataset, coef: Array, intercept: Array, smoothing: float
) -> tuple[Array, Array]:
    """A first step that shrinks the weights of columns which have widened, if that lowers the batch's loss.

    Weights that were learnt while a column hardly varied are huge, and ordinary steps would take long to undo them.
    """
    old, new = before.variance, after.variance
    is_wider = (new > _WIDENED_VARIANCE * old) & (old > 0)
    if not is_wider.any():
        return coef, intercept
    removed = coef * np.where(is_wider, 1 - np.sqrt(old / np.where(is_wider, new, 1)), 0)
    shrunk = coef - removed, intercept + (removed @ before.mean if intercept.any() else 0)
    return (
        shrunk
        if mean_loss(data, *shrunk, smoothing) < mean_loss(data, coef, intercept, smoothing)
        else (coef, intercept)
    )
