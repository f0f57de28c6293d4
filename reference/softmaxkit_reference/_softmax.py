"""From scores to probabilities: p_k = exp(z_k) / Σ_j exp(z_j)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, deliver, floats

Axis = int | tuple[int, ...] | None


@np.errstate(all="ignore")
def softmax(x: ArrayLike, axis: Axis = -1, *, out: Array | None = None) -> Array:
    """p_k = exp(z_k) / Σ_j exp(z_j)."""
    z, dtype = floats(x)
    # Subtracting the maximum changes no ratio, and keeps exp from overflowing.
    e = np.exp(z - _maximum(z, axis))
    return deliver(e / e.sum(axis, keepdims=True), dtype, out)


@np.errstate(all="ignore")
def log_softmax(x: ArrayLike, axis: Axis = -1, *, out: Array | None = None) -> Array:
    """log p_k = z_k − log Σ_j exp(z_j)."""
    z, dtype = floats(x)
    shifted = z - _maximum(z, axis)
    return deliver(shifted - _log_sum_of_shifted(shifted, axis), dtype, out)


@np.errstate(all="ignore")
def logsumexp(x: ArrayLike, axis: Axis = -1, *, keepdims: bool = False) -> Any:
    """log Σ_j exp(z_j)."""
    z, dtype = floats(x)
    top = _maximum(z, axis)
    result = np.where(np.isinf(top), top, top + _log_sum_of_shifted(z - top, axis))
    return deliver(result if keepdims else result.squeeze(axis), dtype)


def _maximum(z: Array, axis: Axis) -> Array:
    return z.max(axis, keepdims=True, initial=-np.inf)


def _log_sum_of_shifted(shifted: Array, axis: Axis) -> Array:
    """log Σ exp(shifted), where the largest entry is 0.

    That entry adds exactly 1. Leaving it out and using log1p keeps a tiny remainder from being rounded away.
    """
    at_top = shifted == 0
    ties = (at_top.sum(axis, keepdims=True) - 1).astype(shifted.dtype)
    return np.log1p(ties + np.where(at_top, 0, np.exp(shifted)).sum(axis, keepdims=True))
