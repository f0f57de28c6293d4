"""The loss of a finished model on the raw columns."""

import numpy as np

from ... import linear_cross_entropy
from ..data._blocks import Array, DataBlock, Dataset, add_each
from ._binary import row_for_each_class

# A fraction of a second's work, after which Ctrl-C is seen.
_PRODUCTS_PER_CALL = 1 << 30


def mean_loss(data: Dataset, coef: Array, intercept: Array, label_smoothing: float) -> float:
    """The weighted mean, in float64. NaN if no row counts."""
    W, b = (row_for_each_class(part.astype(np.float64)) for part in (coef, intercept))
    loss, weight = data.reduce(_summed_loss, add_each, W, b, label_smoothing)
    return loss / weight if weight else np.nan


def _summed_loss(rows: DataBlock, W: Array, b: Array, smoothing: float) -> tuple[float, float]:
    total, n_rows = 0.0, len(rows.target)
    for span in rows.spans(n_rows * _PRODUCTS_PER_CALL // (rows.X.size * len(W) + 1)):
        given = rows.features(span), W, b, rows.target[span]
        weight = None if rows.weight is None else rows.weight[span]
        loss = linear_cross_entropy(*given, sample_weight=weight, label_smoothing=smoothing, reduction="sum")
        total += float(loss)
    return total, rows.total_weight()
