"""NumPy as a careful user writes it: in place, with as few passes as it allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._operations._workloads import Array, Call


def softmax(x: Array, out: Array | None = None) -> Array:
    p = np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(p, out=p)
    p /= p.sum(-1, keepdims=True)
    return p


def log_softmax(x: Array, out: Array | None = None) -> Array:
    shifted = np.subtract(x, x.max(-1, keepdims=True), out=out)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def logsumexp(x: Array) -> Array:
    top = x.max(-1)
    shifted = x - top[:, None]
    return top + np.log(np.exp(shifted, out=shifted).sum(-1))


def one_hot(labels: Array, n_classes: int, dtype: np.dtype) -> Array:
    t = np.zeros((len(labels), n_classes), dtype)
    t[np.arange(len(labels)), labels] = 1
    return t


def cross_entropy(x: Array, target: Array) -> Any:
    if target.ndim == 2:
        return -(target * log_softmax(x)).sum(-1).mean()
    return (logsumexp(x) - x[np.arange(len(x)), target]).mean()


def cross_entropy_grad(x: Array, target: Array, out: Array | None = None) -> tuple[Any, Array]:
    rows = np.arange(len(x))
    shifted = np.subtract(x, x.max(-1, keepdims=True), out=out)
    picked = (target * shifted).sum(-1) if target.ndim == 2 else shifted[rows, target]
    grad = np.exp(shifted, out=shifted)
    total = grad.sum(-1)
    grad /= total[:, None] * len(x)
    if target.ndim == 2:
        grad -= target / len(x)
    else:
        grad[rows, target] -= 1 / len(x)
    return (np.log(total) - picked).mean(), grad


def sgd_update(param: Array, grad: Array, lr: float, momentum: float = 0.0, velocity: Array | None = None) -> Array:
    if velocity is not None:
        velocity *= momentum
        grad = np.add(velocity, grad, out=velocity)
    param -= lr * grad
    return param


def linear_scores(X: Any, W: Array, b: Array) -> Array:
    z = X @ W.T
    z += b
    return z


def predict(X: Any, W: Array, b: Array) -> Array:
    return linear_scores(X, W, b).argmax(-1)


def predict_proba(X: Any, W: Array, b: Array) -> Array:
    z = linear_scores(X, W, b)
    return softmax(z, out=z)


def linear_cross_entropy(X: Any, W: Array, b: Array, target: Array) -> Any:
    return cross_entropy(linear_scores(X, W, b), target)


def linear_cross_entropy_grad(X: Any, W: Array, b: Array, target: Array) -> tuple[Any, Array, Array]:
    z = linear_scores(X, W, b)
    loss, dz = cross_entropy_grad(z, target, out=z)
    return loss, dz.T @ X, dz.sum(0)


def sgd_epoch(X: Any, W: Array, b: Array, target: Array, lr: float, batch_size: int, order: Array) -> tuple[Any, ...]:
    total = 0.0
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        loss, dW, db = linear_cross_entropy_grad(X[rows], W, b, target[rows])
        W -= lr * dW
        b -= lr * db
        total += float(loss) * len(rows)
    return W.dtype.type(total / len(order)), W, b


def _plain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
    return partial(function, *args, **kwargs)


FORMS = {
    function.__name__: {"": partial(_plain, function)}
    for function in (
        softmax,
        log_softmax,
        logsumexp,
        one_hot,
        cross_entropy,
        cross_entropy_grad,
        sgd_update,
        linear_scores,
        predict,
        predict_proba,
        linear_cross_entropy,
        linear_cross_entropy_grad,
        sgd_epoch,
    )
}
