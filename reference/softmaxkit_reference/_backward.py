"""The chain rule through softmax and log_softmax: from `upstream`, the gradient at the result, to that at x."""

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, deliver, divide, floats, floats_like
from ._options import check_positive
from ._softmax import Axis


@np.errstate(all="ignore")
def softmax_backward(
    p: ArrayLike, upstream: ArrayLike, axis: Axis = -1, *, out: Array | None = None, temperature: float = 1.0
) -> Array:
    """p_k (u_k − Σ_j p_j u_j) / temperature."""
    p, dtype = floats(p)
    u = floats_like(p, "upstream", upstream)
    check_positive("temperature", temperature)
    return deliver(divide(p * (u - (p * u).sum(axis, keepdims=True)), temperature), dtype, out)


@np.errstate(all="ignore")
def log_softmax_backward(
    log_p: ArrayLike, upstream: ArrayLike, axis: Axis = -1, *, out: Array | None = None, temperature: float = 1.0
) -> Array:
    """(u_k − p_k Σ_j u_j) / temperature."""
    log_p, dtype = floats(log_p)
    u = floats_like(log_p, "upstream", upstream)
    check_positive("temperature", temperature)
    # Regrouped around 1 − p = −expm1(log p), which does not cancel when p is near 1.
    grad = -u * np.expm1(log_p) - np.exp(log_p) * (u.sum(axis, keepdims=True) - u)
    return deliver(divide(grad, temperature), dtype, out)
