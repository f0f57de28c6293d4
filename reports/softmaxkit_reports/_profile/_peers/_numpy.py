"""NumPy as a careful user writes it: in place, with as few passes as it allows. Every result is checked against it."""

from functools import partial
from typing import Any

import numpy as np

from ..._arrays import Array, Function, arrays, cast
from ..._operations._workloads import Inputs
from ._forms import Forms, Table, is_half, suited


def forms(op: str, inputs: Inputs) -> Forms:
    for label, function, own in suited(_WITH_BACKWARD if inputs.differentiated else _FUNCTIONS, op, inputs):
        if inputs.upstream is not None:
            function = partial(function, upstream=cast(inputs.upstream, "float32") if is_half(own) else own.upstream)
        yield label, own.bind(partial(_in_float32, function) if is_half(own) and not own.updated else function)


def _in_float32(function: Function, *args: Any, out: Array | None = None, **options: Any) -> list[Array]:
    """NumPy's own 16-bit arithmetic is slower than this, and rounds too often."""
    options = {name: cast(value, "float32") for name, value in options.items()}
    results = arrays(function(*(cast(arg, "float32") for arg in args), **options))
    return [cast(result, args[0].dtype) for result in results]


def _shifted(x: Array, out: Array | None = None, temperature: float = 1.0, where: Any = None) -> tuple[Array, Array]:
    """z − max z, and max z."""
    if where is not None:
        x = out = np.add(x, np.where(where, 0, -np.inf).astype(x.dtype), out=out)
    top = x.max(-1, keepdims=True)
    shifted = np.subtract(x, top, out=out)
    if temperature != 1:
        shifted *= 1 / temperature
    return shifted, top[..., 0] / temperature


def softmax(
    x: Array, out: Array | None = None, temperature: float = 1.0, where: Any = None, return_logsumexp: bool = False
) -> Any:
    p, top = _shifted(x, out, temperature, where)
    total = np.exp(p, out=p).sum(-1, keepdims=True)
    p /= total
    return (p, top + np.log(total[..., 0])) if return_logsumexp else p


def log_softmax(x: Array, out: Array | None = None, temperature: float = 1.0, where: Any = None) -> Array:
    shifted, _ = _shifted(x, out, temperature, where)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def logsumexp(x: Array) -> Array:
    shifted, top = _shifted(x)
    return top + np.log(np.exp(shifted, out=shifted).sum(-1))


def entropy(x: Array) -> Array:
    shifted, _ = _shifted(x)
    e = np.exp(shifted)
    total = e.sum(-1)
    return np.log(total) - np.vecdot(e, shifted) / total


def softmax_backward(p: Array, upstream: Array, out: Array | None = None) -> Array:
    grad = np.subtract(upstream, np.vecdot(p, upstream)[:, None], out=out)
    grad *= p
    return grad


def log_softmax_backward(log_p: Array, upstream: Array, out: Array | None = None) -> Array:
    grad = np.exp(log_p, out=out)
    grad *= -upstream.sum(-1, keepdims=True)
    grad += upstream
    return grad


def one_hot(labels: Array, n_classes: int, dtype: np.dtype) -> Array:
    t = np.zeros((len(labels), n_classes), dtype)
    t[np.arange(len(labels)), labels] = 1
    return t


def cross_entropy(x: Array, target: Array, softcap: float | None = None, z_loss: float = 0.0) -> Any:
    if target.ndim == 2:
        return -(target * log_softmax(x)).sum(-1).mean()
    z = softcap * np.tanh(x / softcap) if softcap else x
    log_sum = logsumexp(z)
    return (log_sum - z[np.arange(len(z)), target]).mean() + (z_loss and z_loss * np.square(log_sum).mean())


def cross_entropy_grad(
    x: Array, target: Array, out: Array | None = None, softcap: float | None = None, z_loss: float = 0.0
) -> tuple[Any, Array]:
    rows = np.arange(len(x))
    if softcap:
        tanh = np.tanh(x / softcap)
        x = out = np.multiply(tanh, softcap, out=out)
    shifted, top = _shifted(x, out)
    picked = (target * shifted).sum(-1) if target.ndim == 2 else shifted[rows, target]
    grad = np.exp(shifted, out=shifted)
    total = grad.sum(-1)
    loss = np.log(total) - picked
    if z_loss:
        log_sum = top + np.log(total)
        loss, total = loss + z_loss * log_sum**2, total / (1 + 2 * z_loss * log_sum)
    grad /= total[:, None] * len(x)
    if target.ndim == 2:
        grad -= target / len(x)
    else:
        grad[rows, target] -= 1 / len(x)
    if softcap:
        grad *= np.subtract(1, np.square(tanh, out=tanh), out=tanh)
    return loss.mean(), grad


def _divergence(x: Array, teacher: Array, temperature: float) -> tuple[Any, Array, Array, Array, Array]:
    """The loss, and for the student and the teacher the exponentials and their sums."""
    z, t = (_shifted(logits, temperature=temperature)[0] for logits in (x, teacher))
    gap = t - z
    z_sum, t_sum = (np.exp(shifted, out=shifted).sum(-1) for shifted in (z, t))
    return (np.vecdot(t, gap) / t_sum + np.log(z_sum / t_sum)).mean(), z, z_sum, t, t_sum


def kl_divergence(x: Array, teacher: Array, temperature: float = 1.0) -> Any:
    return _divergence(x, teacher, temperature)[0]


def kl_divergence_grad(x: Array, teacher: Array, temperature: float = 1.0) -> tuple[Any, Array]:
    loss, p, p_sum, q, q_sum = _divergence(x, teacher, temperature)
    p /= p_sum[:, None] * (temperature * len(x))
    q /= q_sum[:, None] * (temperature * len(x))
    return loss, np.subtract(p, q, out=p)


def sample(
    x: Array,
    rng: Any,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    return_log_prob: bool = False,
) -> Any:
    if isinstance(top_k, np.ndarray):
        by_row = zip(x[:, None], temperature, top_k, top_p, min_p, strict=True)
        return np.concatenate([sample(row, rng, *options) for row, *options in by_row])
    rows, kept = np.arange(len(x)), None
    if top_k and top_k < x.shape[1]:
        kept = np.argpartition(x, -top_k)[:, -top_k:]
        x = np.take_along_axis(x, kept, 1)
    e, _ = _shifted(x, temperature=temperature)
    np.exp(e, out=e)
    if top_p < 1:
        ranked = np.sort(e)[:, ::-1]
        running = ranked.cumsum(-1)
        e *= e >= np.take_along_axis(ranked, (running >= top_p * running[:, -1:]).argmax(-1, keepdims=True), 1)
    if min_p:
        e *= e >= min_p
    running = e.cumsum(-1, out=None if return_log_prob else e)
    drawn = (running > rng.random((len(x), 1), x.dtype) * running[:, -1:]).argmax(-1)
    classes = drawn if kept is None else kept[rows, drawn]
    return (classes, np.log(e[rows, drawn] / running[:, -1])) if return_log_prob else classes


def sgd_update(param: Any, grad: Any, lr: float, momentum: float = 0.0, velocity: Any = None) -> None:
    if isinstance(param, list):
        for one_param, one_grad, one_velocity in zip(param, grad, velocity, strict=True):
            sgd_update(one_param, one_grad, lr, momentum, one_velocity)
        return
    if velocity is not None:
        velocity *= momentum
        grad = np.add(velocity, grad, out=velocity)
    param -= lr * grad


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


def linear_cross_entropy_grad(
    X: Any, W: Array, b: Array, target: Array, softcap: float | None = None, z_loss: float = 0.0
) -> tuple[Any, Array, Array]:
    z = linear_scores(X, W, b)
    loss, dz = cross_entropy_grad(z, target, z, softcap, z_loss)
    return loss, dz.T @ X, dz.sum(0)


def _head_step(X: Array, W: Array, b: Array, target: Array) -> tuple[Any, ...]:
    if (counted := target >= 0).all():
        z = linear_scores(X, W, b)
        loss, dz = cross_entropy_grad(z, target, out=z)
        return loss, *_through_head(dz, X, W)
    dX = np.zeros_like(X)
    loss, dX[counted], dW, db = _head_step(X[counted], W, b, target[counted])
    return loss, dX, dW, db


def _through_head(dz: Array, X: Array, W: Array) -> tuple[Array, Array, Array]:
    return dz @ W, dz.T @ X, dz.sum(0)


def _head_log_softmax(X: Array, W: Array, b: Array) -> Array:
    z = linear_scores(X, W, b)
    return log_softmax(z, out=z)


def linear_log_probs(X: Array, W: Array, b: Array, labels: Array, return_entropy: bool = False) -> Any:
    log_p = _head_log_softmax(X, W, b)
    picked = log_p[np.arange(len(X)), labels]
    return (picked, -np.vecdot(np.exp(log_p), log_p)) if return_entropy else picked


def linear_log_probs_grad(
    X: Array, W: Array, b: Array, labels: Array, upstream: Array, entropy_upstream: Array | None = None
) -> tuple[Array, ...]:
    log_p = _head_log_softmax(X, W, b)
    dz, factor = np.exp(log_p), -upstream[:, None]
    if entropy_upstream is not None:
        log_p -= np.vecdot(dz, log_p)[:, None]
        log_p *= entropy_upstream[:, None]
        factor = np.subtract(factor, log_p, out=log_p)
    dz *= factor
    dz[np.arange(len(X)), labels] += upstream
    return _through_head(dz, X, W)


def linear_kl_divergence(X: Array, W: Array, b: Array, *teacher: Array) -> Any:
    return kl_divergence(linear_scores(X, W, b), linear_scores(*teacher))


def _distillation_step(X: Array, W: Array, b: Array, *teacher: Array) -> tuple[Any, ...]:
    loss, dz = kl_divergence_grad(linear_scores(X, W, b), linear_scores(*teacher))
    return loss, *_through_head(dz, X, W)


def linear_kl_divergence_grad(X: Array, W: Array, b: Array, *teacher: Array) -> tuple[Any, ...]:
    log_p, log_q = _head_log_softmax(X, W, b), _head_log_softmax(*teacher)
    gap, q = log_q - log_p, np.exp(log_q, out=log_q)
    losses = np.vecdot(q, gap)
    dz, dt = (np.exp(log_p, out=log_p) - q) / len(X), (gap - losses[:, None]) * q / len(X)
    return losses.mean(), *_through_head(dz, X, W), *_through_head(dt, *teacher[:2])


def _loss_step(x: Array, target: Array, dim: int | None = None) -> tuple[Any, Array]:
    if dim is None:
        return cross_entropy_grad(x, target)
    rows = np.moveaxis(x, dim, -1)
    loss, grad = cross_entropy_grad(rows.reshape(target.size, -1), target.ravel())
    return loss, np.moveaxis(grad.reshape(rows.shape), -1, dim)


def sgd_epoch(X: Any, W: Array, b: Array, target: Array, lr: float, batch_size: int, order: Array) -> Any:
    total = 0.0
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        loss, dW, db = linear_cross_entropy_grad(X[rows], W, b, target[rows])
        W -= lr * dW
        b -= lr * db
        total += float(loss) * len(rows)
    return W.dtype.type(total / len(order))


_FUNCTIONS: Table = {
    function.__name__: function
    for function in (
        *(softmax, log_softmax, logsumexp, entropy, softmax_backward, log_softmax_backward, sample),
        *(one_hot, cross_entropy, cross_entropy_grad, kl_divergence, kl_divergence_grad, sgd_update, sgd_epoch),
        *(linear_scores, predict, predict_proba, linear_cross_entropy, linear_cross_entropy_grad),
        *(linear_log_probs, linear_log_probs_grad, linear_kl_divergence, linear_kl_divergence_grad),
    )
}

_WITH_BACKWARD: Table = {
    "softmax": lambda x, upstream: (p := softmax(x), softmax_backward(p, upstream)),
    "log_softmax": lambda x, upstream: (log_p := log_softmax(x), log_softmax_backward(log_p, upstream)),
    "cross_entropy": _loss_step,
    "linear_cross_entropy": _head_step,
    "linear_kl_divergence": _distillation_step,
}
