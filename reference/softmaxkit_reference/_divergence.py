"""The loss of distillation, KL(q ‖ p) = Σ_k q_k log(q_k / p_k), from a teacher's q to a student's p."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, deliver, divide, floats, floats_like
from ._options import weights
from ._reduction import reduce_gradient, reduce_losses, total_weight
from ._softmax import log_softmax, softmax


def kl_divergence(
    logits: ArrayLike,
    teacher_logits: ArrayLike,
    *,
    temperature: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> Any:
    """KL(softmax(teacher_logits / T) ‖ softmax(logits / T)), reduced over the rows."""
    loss, _ = kl_divergence_grad(
        logits, teacher_logits, temperature=temperature, sample_weight=sample_weight, reduction=reduction
    )
    return loss


@np.errstate(all="ignore")
def kl_divergence_grad(
    logits: ArrayLike,
    teacher_logits: ArrayLike,
    *,
    out: Array | None = None,
    temperature: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> tuple[Any, Array]:
    """The loss, and its gradient at the student's logits, (p − q) / T."""
    z, dtype = floats(logits)
    teacher = floats_like(z, "teacher_logits", teacher_logits)
    row_weight = weights("sample_weight", sample_weight, z.shape[:-1], z.dtype)
    p, q = softmax(z, temperature=temperature), softmax(teacher, temperature=temperature)
    log_ratio = log_softmax(z, temperature=temperature) - log_softmax(teacher, temperature=temperature)

    # p − q cancels where the two are close, as they are when both are near 1. q (p / q − 1) does not.
    excess = np.where(np.abs(log_ratio) < 1, q * np.expm1(log_ratio), p - q)
    # Adding Σ (p − q) = 0 to the definition leaves no term negative, so that the sum cannot cancel.
    terms = np.maximum(excess - np.where(q == 0, 0, q * log_ratio), 0)
    # A class that only the student masks costs +inf, however unlikely the teacher finds it.
    losses = np.where(np.isneginf(log_ratio), np.inf, terms).sum(-1)

    count = total_weight(row_weight)
    loss = deliver(reduce_losses(losses, row_weight, count, reduction), dtype)
    return loss, deliver(reduce_gradient(divide(excess, temperature), row_weight, count, reduction), dtype, out)
