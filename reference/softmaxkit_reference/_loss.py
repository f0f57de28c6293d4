"""Cross-entropy, the negative log-likelihood ℓ = −Σ_k t_k log p_k, and its gradient p − t."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import Array, deliver, floats
from ._softmax import log_softmax, softmax


def one_hot(labels: ArrayLike, n_classes: int, *, dtype: DTypeLike = np.float32) -> Array:
    """t_k = 1 for the true class, else 0."""
    t = np.asarray(labels)[..., None] == np.arange(n_classes)
    if not t.any(-1).all():
        raise ValueError(f"labels must be whole numbers in [0, {n_classes})")
    return t.astype(dtype)


@np.errstate(all="ignore")
def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """ℓ_i = −Σ_k t_ik log p_ik, reduced over the rows."""
    z, dtype = floats(logits)
    t, row_weight, count = weighted_targets(z, target, weight, sample_weight, ignore_index, label_smoothing)
    log_p = log_softmax(z)
    # 0 · log 0 = 0: a masked class costs nothing unless the target asks for it.
    losses = -np.where((t == 0) & np.isneginf(log_p), 0, t * log_p).sum(-1)
    losses = np.where(row_weight == 0, 0, row_weight * losses)
    if reduction == "none":
        return deliver(losses, dtype)
    divisor = _divisor(count, reduction)
    return deliver(losses.sum(dtype=count.dtype) / (divisor or np.nan), dtype)


@np.errstate(all="ignore")
def cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    out: Array | None = None,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> tuple[Any, Array]:
    """The loss, and ∂ℓ/∂z = p − t. Where weights make Σt differ from 1, that is p Σt − t."""
    loss = cross_entropy(
        logits,
        target,
        weight=weight,
        sample_weight=sample_weight,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
    )
    z, dtype = floats(logits)
    t, row_weight, count = weighted_targets(z, target, weight, sample_weight, ignore_index, label_smoothing)
    # p Σt − t, regrouped around p − 1 = expm1(log p), which does not cancel when p is near 1.
    grad = softmax(z) * (t.sum(-1, keepdims=True) - t) + t * np.expm1(log_softmax(z))
    divisor = _divisor(count, reduction)
    scale = row_weight[..., None] / (divisor or np.inf)
    return loss, deliver(np.where(scale == 0, 0, scale * grad), dtype, out)


def weighted_targets(
    z: Array,
    target: ArrayLike,
    weight: ArrayLike | None,
    sample_weight: ArrayLike | None,
    ignore_index: int,
    label_smoothing: float,
) -> tuple[Array, Array, Any]:
    """Fold the options into t, a weight for each row (0 if it is ignored), and the mean's denominator."""
    n_classes = z.shape[-1]
    target = np.asarray(target)
    class_weight = _non_negative("weight", weight, (n_classes,), z.dtype)
    row_weight = _non_negative("sample_weight", sample_weight, z.shape[:-1], z.dtype)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie in [0, 1], got {label_smoothing}")

    if target.shape == z.shape[:-1]:
        counted = target != ignore_index
        t = np.zeros_like(z)
        t[counted] = one_hot(target[counted], n_classes)
        row_weight = row_weight * counted
        # As in PyTorch, a labelled row counts as much as its class weighs, and a distribution counts once.
        shares = row_weight * (t @ class_weight)
    else:
        t = _non_negative("target", target, z.shape, z.dtype)
        shares = row_weight

    smoothing = z.dtype.type(label_smoothing)
    t = (1 - smoothing) * t + smoothing / max(n_classes, 1)
    return class_weight * t, row_weight, shares.sum(dtype=np.promote_types(z.dtype, np.float64))


def _divisor(count: Any, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return count if reduction == "mean" else 1


def _non_negative(name: str, values: ArrayLike | None, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    array = np.ones(shape, dtype) if values is None else np.asarray(values, dtype)
    if array.shape != shape or not (array >= 0).all():
        raise ValueError(f"{name} must be non-negative and have shape {shape}")
    return array
