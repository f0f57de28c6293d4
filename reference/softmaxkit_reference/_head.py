"""A language model's head: functions of the scores z = W x + b, for features of shape (..., D).

softmaxkit has these for tensors only, where autograd gives the gradients. The `_grad` functions spell those out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, divide, floats
from ._divergence import kl_divergence, kl_divergence_grad
from ._linear import linear_scores
from ._loss import _cap, cross_entropy, cross_entropy_grad
from ._options import weights
from ._reduction import reduce_gradient, total_weight
from ._softmax import entropy, log_softmax


class HeadGradient(NamedTuple):
    dX: Array
    dW: Array
    db: Array | None


@np.errstate(all="ignore")
def linear_log_probs(
    X: ArrayLike,
    W: ArrayLike,
    b: ArrayLike | None,
    labels: ArrayLike,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
    return_entropy: bool = False,
) -> Any:
    """log p_y for each row, or that and the entropy H = −Σ_k p_k log p_k. Both are 0 in an ignored row."""
    z = linear_scores(X, W, b)
    options: dict[str, Any] = {"temperature": temperature, "softcap": softcap, "ignore_index": ignore_index}
    log_probs = 0 - cross_entropy(z, labels, reduction="none", **options)
    if not return_entropy:
        return log_probs
    return log_probs, np.where(
        np.asarray(labels) == ignore_index, 0, entropy(_cap(z, softcap), temperature=temperature)
    )


@np.errstate(all="ignore")
def linear_log_probs_grad(
    X: ArrayLike,
    W: ArrayLike,
    b: ArrayLike | None,
    labels: ArrayLike,
    upstream: ArrayLike,
    entropy_upstream: ArrayLike = 0.0,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> HeadGradient:
    """The gradients of Σ upstream · log p_y + entropy_upstream · H, from ∂H/∂z = −p (log p + H) / T."""
    z = linear_scores(X, W, b)
    options: dict[str, Any] = {"temperature": temperature, "softcap": softcap, "ignore_index": ignore_index}
    _, of_loss = cross_entropy_grad(z, labels, reduction="none", **options)
    log_p = log_softmax(_cap(z, softcap), temperature=temperature)
    of_entropy = -divide(_centred(log_p, log_p), temperature)
    if softcap is not None:
        of_entropy /= np.cosh(divide(z, softcap)) ** 2
    on_log_prob, on_entropy = (np.asarray(each, z.dtype)[..., None] for each in (upstream, entropy_upstream))
    dz = on_entropy * of_entropy - on_log_prob * of_loss
    return _through_layer(np.where(np.asarray(labels)[..., None] == ignore_index, 0, dz), X, W, b)


@np.errstate(all="ignore")
def linear_kl_divergence(
    X: ArrayLike,
    W: ArrayLike,
    b: ArrayLike | None,
    teacher_X: ArrayLike,
    teacher_W: ArrayLike,
    teacher_b: ArrayLike | None,
    *,
    temperature: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> Any:
    """KL(q ‖ p), where q comes from the teacher's scores and p from the student's."""
    z, teacher = linear_scores(X, W, b), linear_scores(teacher_X, teacher_W, teacher_b)
    return kl_divergence(z, teacher, temperature=temperature, sample_weight=sample_weight, reduction=reduction)


@np.errstate(all="ignore")
def linear_kl_divergence_grad(
    X: ArrayLike,
    W: ArrayLike,
    b: ArrayLike | None,
    teacher_X: ArrayLike,
    teacher_W: ArrayLike,
    teacher_b: ArrayLike | None,
    *,
    temperature: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: str = "mean",
) -> tuple[Any, HeadGradient, HeadGradient]:
    """The loss, the student's gradients from (p − q) / T, and the teacher's from q (log q − log p − KL) / T."""
    z, teacher = linear_scores(X, W, b), linear_scores(teacher_X, teacher_W, teacher_b)
    loss, dz = kl_divergence_grad(z, teacher, temperature=temperature, sample_weight=sample_weight, reduction=reduction)
    log_p, log_q = log_softmax(z, temperature=temperature), log_softmax(teacher, temperature=temperature)
    row_weight = weights("sample_weight", sample_weight, z.shape[:-1], z.dtype)
    of_row = divide(_centred(log_q, log_q - log_p), temperature)
    dt = reduce_gradient(of_row, row_weight, total_weight(row_weight), reduction)
    return loss, _through_layer(dz, X, W, b), _through_layer(dt, teacher_X, teacher_W, teacher_b)


def _centred(log_p: Array, u: Array) -> Array:
    """p_k (u_k − Σ_j p_j u_j), to which a masked class adds nothing."""
    p, u = np.exp(log_p), np.where(np.isneginf(log_p), 0, u)
    return p * (u - (p * u).sum(-1, keepdims=True))


def _through_layer(dz: Array, X: ArrayLike, W: ArrayLike, b: ArrayLike | None) -> HeadGradient:
    W, _ = floats(W)
    dz = dz.astype(W.dtype, copy=False)
    # A row with no gradient adds nothing, even if its features hold NaN.
    used = dz.any(-1)
    return HeadGradient(dz @ W, dz[used].T @ np.asarray(X, W.dtype)[used], None if b is None else dz[used].sum(0))
