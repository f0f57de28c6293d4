"""From scores to probabilities: p_k = exp(z_k) / Σ_j exp(z_j), with z = x / temperature.

A class is masked by a score of −inf, or by False in `where`. A row with no True is empty: it has no probability at all.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, deliver, divide, floats
from ._options import check_positive, mask

Axis = int | tuple[int, ...] | None


@np.errstate(all="ignore")
def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    out: Array | None = None,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    return_logsumexp: bool = False,
) -> Any:
    """p_k = exp(z_k) / Σ_j exp(z_j), or the pair of p and log Σ_j exp(z_j)."""
    x, dtype = floats(x)
    shifted, top = _shift(x, axis, temperature, where)
    e = np.exp(shifted)
    p = deliver(_fill_empty_rows(e / e.sum(axis, keepdims=True), 0, axis, where), dtype, out)
    return (p, deliver(_log_sum(shifted, top, axis).squeeze(axis), dtype)) if return_logsumexp else p


@np.errstate(all="ignore")
def log_softmax(
    x: ArrayLike, axis: Axis = -1, *, out: Array | None = None, temperature: float = 1.0, where: ArrayLike | None = None
) -> Array:
    """log p_k = z_k − log Σ_j exp(z_j)."""
    x, dtype = floats(x)
    shifted, _ = _shift(x, axis, temperature, where)
    return deliver(_fill_empty_rows(shifted - _log_sum_of_shifted(shifted, axis), -np.inf, axis, where), dtype, out)


@np.errstate(all="ignore")
def logsumexp(
    x: ArrayLike, axis: Axis = -1, *, keepdims: bool = False, temperature: float = 1.0, where: ArrayLike | None = None
) -> Any:
    """log Σ_j exp(z_j)."""
    x, dtype = floats(x)
    result = _log_sum(*_shift(x, axis, temperature, where), axis)
    return deliver(result if keepdims else result.squeeze(axis), dtype)


@np.errstate(all="ignore")
def entropy(
    x: ArrayLike, axis: Axis = -1, *, keepdims: bool = False, temperature: float = 1.0, where: ArrayLike | None = None
) -> Any:
    """−Σ_k p_k log p_k, in nats, with 0 · log 0 = 0."""
    x, dtype = floats(x)
    p = softmax(x, axis, temperature=temperature, where=where)
    log_p = log_softmax(x, axis, temperature=temperature, where=where)
    return deliver(np.where(p == 0, 0, p * np.abs(log_p)).sum(axis, keepdims=keepdims), dtype)


def masked(x: Array, where: ArrayLike | None) -> Array:
    """−inf wherever `where` is False, whatever lies there."""
    return x if where is None else np.where(mask(where, x.shape), x, -np.inf)


def _shift(x: Array, axis: Axis, temperature: float, where: ArrayLike | None) -> tuple[Array, Array]:
    """z − max z, and max z. Subtracting the maximum changes no ratio, and keeps exp from overflowing."""
    check_positive("temperature", temperature)
    x = masked(x, where)
    top = x.max(axis, keepdims=True, initial=-np.inf)
    if temperature == 1:
        return x - top, top
    # Dividing first would round large scores and lose the small differences, so it is only for a gap that overflows.
    gap, top = x - top, divide(top, temperature)
    overflowed = np.isinf(gap) & (temperature > 1)
    return np.where(overflowed, divide(x, temperature) - top, divide(gap, temperature)), top


def _log_sum(shifted: Array, top: Array, axis: Axis) -> Array:
    return np.where(np.isinf(top), top, top + _log_sum_of_shifted(shifted, axis))


def _log_sum_of_shifted(shifted: Array, axis: Axis) -> Array:
    """log Σ exp(shifted), where the largest entry is 0.

    That entry adds exactly 1. Leaving it out and using log1p keeps a tiny remainder from being rounded away.
    """
    at_top = shifted == 0
    ties = (at_top.sum(axis, keepdims=True) - 1).astype(shifted.dtype)
    return np.log1p(ties + np.where(at_top, 0, np.exp(shifted)).sum(axis, keepdims=True))


def _fill_empty_rows(result: Array, value: float, axis: Axis, where: ArrayLike | None) -> Array:
    return result if where is None else np.where(mask(where, result.shape).any(axis, keepdims=True), result, value)
