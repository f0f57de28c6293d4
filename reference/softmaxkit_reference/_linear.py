"""The linear model z = W x + b, and its loss and gradient by the chain rule."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, floats
from ._loss import cross_entropy, cross_entropy_grad
from ._softmax import softmax


class LinearGradient(NamedTuple):
    loss: Any
    dW: Array
    db: Array | None
    dX: Array | None


def linear_scores(X: Any, W: ArrayLike, b: ArrayLike | None = None) -> Array:
    """z = W x + b for each row x of X."""
    W, _ = floats(W)
    z = dense(X, W.dtype) @ W.T
    return z if b is None else z + np.asarray(b, W.dtype)


def predict(X: Any, W: ArrayLike, b: ArrayLike | None = None) -> Array:
    """argmax_k z_k; the first on a tie."""
    z = _class_scores(X, W, b)
    if (rows := np.flatnonzero(np.isnan(z).any(-1))).size:
        raise ValueError(f"the scores of X[{rows[0]}] hold NaN, so it has no class")
    return z.argmax(-1).astype(np.int64)


def predict_proba(X: Any, W: ArrayLike, b: ArrayLike | None = None) -> Array:
    """p = softmax(W x + b)."""
    return softmax(_class_scores(X, W, b))


def _class_scores(X: Any, W: ArrayLike, b: ArrayLike | None) -> Array:
    """A W of one row gives the log-odds of class 1, which is its score where class 0 scores 0."""
    z = linear_scores(X, W, b)
    return np.hstack([np.zeros_like(z), z]) if z.shape[-1] == 1 else z


def linear_cross_entropy(
    X: Any,
    W: ArrayLike,
    b: ArrayLike | None,
    target: ArrayLike,
    *,
    l2: float = 0.0,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """The cross-entropy of the scores, plus l2/2 · ‖W‖²."""
    W, _ = floats(W)
    check_row_for_each_class(W)
    loss = cross_entropy(
        linear_scores(X, W, b),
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
    return loss + _penalty(W, l2, reduction)


def linear_cross_entropy_grad(
    X: Any,
    W: ArrayLike,
    b: ArrayLike | None,
    target: ArrayLike,
    *,
    l2: float = 0.0,
    input_grad: bool = False,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> LinearGradient:
    """The loss, ∂ℓ/∂W = (p − t) xᵀ + l2 W, ∂ℓ/∂b = p − t, and ∂ℓ/∂x = Wᵀ (p − t)."""
    W, _ = floats(W)
    check_row_for_each_class(W)
    X = dense(X, W.dtype)
    loss, dz = cross_entropy_grad(
        linear_scores(X, W, b),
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
    # A row with no gradient adds nothing, even if its features hold NaN.
    used = dz.any(-1)
    return LinearGradient(
        loss=loss + _penalty(W, l2, reduction),
        dW=dz[used].T @ X[used] + W.dtype.type(l2) * W,
        db=None if b is None else dz.sum(0),
        dX=dz @ W if input_grad else None,
    )


def check_row_for_each_class(W: Array) -> None:
    if len(W) == 1:
        raise ValueError("W has one row, but a loss needs a row for each class")


def dense(X: Any, dtype: np.dtype) -> Array:
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype)


def _penalty(W: Array, l2: float, reduction: str) -> Any:
    if l2 and reduction == "none":
        raise ValueError("l2 must be 0 with reduction='none'")
    return W.dtype.type(l2 / 2 * np.sum(W**2) if l2 else 0)
