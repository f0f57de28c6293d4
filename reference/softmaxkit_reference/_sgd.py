"""Stochastic gradient descent: W ← W − η ∂ℓ/∂W."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array
from ._linear import dense, linear_cross_entropy_grad, linear_scores
from ._loss import weighted_targets


def sgd_update(
    param: Any,
    grad: Any,
    *,
    lr: float,
    l2: float = 0.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    velocity: Any = None,
) -> None:
    """One step in place, as torch.optim.SGD takes it. Lists of arrays take one step each."""
    if isinstance(param, list | tuple):
        for own, slope, speed in zip(param, grad, velocity or [None] * len(param), strict=True):
            sgd_update(own, slope, lr=lr, l2=l2, momentum=momentum, nesterov=nesterov, velocity=speed)
        return
    if lr * l2 >= 2:
        raise ValueError("lr * l2 must be below 2")
    step = np.asarray(grad) + l2 * param if l2 else np.asarray(grad)
    if momentum:
        if velocity is None:
            raise ValueError("momentum needs a velocity array")
        velocity[...] = momentum * velocity + step
        step = step + momentum * velocity if nesterov else velocity
    param -= lr * step


def sgd_epoch(
    X: Any,
    W: Array,
    b: Array | None,
    target: ArrayLike,
    *,
    lr: float,
    batch_size: int = 1,
    order: ArrayLike | None = None,
    l2: float = 0.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    velocity: tuple[Array, Array | None] | None = None,
    weight: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
) -> Any:
    """Step on each mini-batch's mean gradient in turn. Return the mean of the losses met on the way."""
    X, target = dense(X, W.dtype), np.asarray(target)
    order = np.arange(len(X)) if order is None else np.asarray(order)
    vW, vb = velocity or (np.zeros_like(W), None if b is None else np.zeros_like(b))
    total_loss = total_count = np.longdouble(0)

    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        x, t = X[rows], target[rows]
        row_weight = None if sample_weight is None else np.asarray(sample_weight)[rows]
        *_, count = weighted_targets(linear_scores(x, W, b), t, weight, row_weight, -100, label_smoothing)
        if count == 0:
            continue
        loss, dW, db, _ = linear_cross_entropy_grad(
            x, W, b, t, weight=weight, sample_weight=row_weight, label_smoothing=label_smoothing
        )
        if not np.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}; lower lr or scale the features")
        sgd_update(W, dW, lr=lr, l2=l2, momentum=momentum, nesterov=nesterov, velocity=vW)
        if b is not None and db is not None:
            sgd_update(b, db, lr=lr, momentum=momentum, nesterov=nesterov, velocity=vb)
        total_loss += loss * count
        total_count += count

    return W.dtype.type(total_loss / total_count if total_count else np.nan)
