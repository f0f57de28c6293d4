"""From each row's loss to one number. A row of weight 0 adds exactly nothing, even if it holds NaN."""

from typing import Any

import numpy as np

from ._arrays import Array


def total_weight(shares: Array) -> Any:
    """The mean's denominator, in at least float64."""
    return shares.sum(dtype=np.promote_types(shares.dtype, np.float64))


def reduce_losses(losses: Array, row_weight: Array, count: Any, reduction: str) -> Any:
    divisor = _divisor(count, reduction)
    losses = np.where(row_weight == 0, 0, row_weight * losses)
    return losses if reduction == "none" else losses.sum(dtype=count.dtype) / (divisor or np.nan)


def reduce_gradient(grad: Array, row_weight: Array, count: Any, reduction: str) -> Array:
    """The gradient of the reduced loss, from that of each row's own. For "none" it is that of the sum."""
    scale = row_weight[..., None] / (_divisor(count, reduction) or np.inf)
    return np.where(scale == 0, 0, scale * grad)


def _divisor(count: Any, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return count if reduction == "mean" else 1
