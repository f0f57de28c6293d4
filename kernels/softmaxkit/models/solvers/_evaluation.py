"""The loss of a finished model on the raw columns."""

import numpy as np

from ... import linear_cross_entropy
from ..data._blocks import Array, DataBlock, Dataset, add_each
from ._binary import row_for_each_class


def mean_loss(data: Dataset, coef: Array, intercept: Array, label_smoothing: float) -> float:
    """The weighted mean, in float64. NaN if no row counts."""
    W, b = (row_for_each_class(part.astype(np.float64)) for part in (coef, intercept))
    loss, weight = data.reduce(_summed_loss, add_each, W, b, label_smoothing)
    return loss / weight if weight else np.nan


def _summed_loss(rows: DataBlock, W: Array, b: Array, label_smoothing: float) -> tuple[float, float]:
    loss = linear_cross_entropy(
        rows.X, W, b, rows.target, sample_weight=rows.weight, label_smoothing=label_smoothing, reduction="sum"
    )
    return float(loss), rows.total_weight()
