"""Cross-entropy, the negative log-likelihood ℓ = −Σ_k t_k log p_k, and its gradient p − t."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import Array, deliver, divide, floats
from ._options import check_non_negative, check_positive, check_share, weights
from ._reduction import reduce_gradient, reduce_losses, total_weight
from ._softmax import log_softmax, logsumexp, softmax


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
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """ℓ_i = −Σ_k t_ik log p_ik + z_loss · logsumexp(z_i)², reduced over the rows."""
    z, dtype = floats(logits)
    check_non_negative("z_loss", z_loss)
    t, row_weight, count = weighted_targets(z, target, weight, sample_weight, ignore_index, label_smoothing)
    capped = _cap(z, softcap)
    log_p = log_softmax(capped, temperature=temperature)
    # 0 · log 0 = 0: a masked class costs nothing unless the target asks for it.
    losses = -np.where((t == 0) & np.isneginf(log_p), 0, t * log_p).sum(-1)
    if z_loss:
        losses = losses + z.dtype.type(z_loss) * logsumexp(capped, temperature=temperature) ** 2
    return deliver(reduce_losses(losses, row_weight, count, reduction), dtype)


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
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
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
        temperature=temperature,
        softcap=softcap,
        z_loss=z_loss,
    )
    z, dtype = floats(logits)
    t, row_weight, count = weighted_targets(z, target, weight, sample_weight, ignore_index, label_smoothing)
    capped = _cap(z, softcap)
    p, log_sum = softmax(capped, temperature=temperature, return_logsumexp=True)
    # p Σt − t, regrouped around p − 1 = expm1(log p), which does not cancel when p is near 1.
    grad = p * (t.sum(-1, keepdims=True) - t) + t * np.expm1(log_softmax(capped, temperature=temperature))
    if z_loss:
        grad += 2 * z.dtype.type(z_loss) * log_sum[..., None] * p
    grad = divide(grad, temperature)
    if softcap is not None:
        # The slope of tanh. As 1 − tanh² it would cancel for a logit far beyond the cap.
        grad /= np.cosh(divide(z, softcap)) ** 2
    return loss, deliver(reduce_gradient(grad, row_weight, count, reduction), dtype, out)


@np.errstate(all="ignore")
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
    class_weight = weights("weight", weight, (n_classes,), z.dtype)
    row_weight = weights("sample_weight", sample_weight, z.shape[:-1], z.dtype)
    check_share("label_smoothing", label_smoothing)

    if target.shape == z.shape[:-1]:
        counted = target != ignore_index
        t = np.zeros_like(z)
        t[counted] = one_hot(target[counted], n_classes)
        row_weight = np.where(counted, row_weight, 0)
        # As in PyTorch, a labelled row counts as much as its class weighs, and a distribution counts once.
        shares = _times(row_weight, _times(t, class_weight).sum(-1))
    else:
        t = weights("target", target, z.shape, z.dtype)
        shares = row_weight

    smoothing = z.dtype.type(label_smoothing)
    t = (1 - smoothing) * t + smoothing / max(n_classes, 1)
    return _times(t, class_weight), row_weight, total_weight(shares)


def _times(share: Array, weight: Array) -> Array:
    """A weight of which nothing takes a share may be infinite."""
    return np.where(share == 0, 0, share * weight)


def _cap(z: Array, softcap: float | None) -> Array:
    """softcap · tanh(z / softcap), except that a masked class stays masked."""
    if softcap is None:
        return z
    check_positive("softcap", softcap)
    cap = np.float64(softcap)
    return np.where(np.isneginf(z), z, cap * np.tanh(z / cap)).astype(z.dtype)
