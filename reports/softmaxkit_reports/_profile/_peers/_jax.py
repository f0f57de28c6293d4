"""JAX under `jit`, with the data already placed. Buffers that softmaxkit would overwrite are donated."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._arrays import Array, Call, Function
from ..._operations._workloads import Inputs
from ._forms import Forms, Table, ignores_rows, is_half, is_list, is_sparse, suited

# Peers run only in the profiler's own process, so these settings reach no user's code.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
# Handing each call to another thread costs more than a small call takes.
jax.config.update("jax_cpu_enable_async_dispatch", False)

Tensor = Any


def forms(op: str, inputs: Inputs) -> Forms:
    if is_sparse(inputs) or is_list(inputs) or ignores_rows(op, inputs):
        return
    # These place their own data, and return the call.
    for label, prepare, own in suited(_PREPARED, op, inputs):
        yield label, prepare(*own.args, **own.kwargs)
    options = {name: value for name, value in inputs.kwargs.items() if name != "out"}
    for label, function, own in suited(_FUNCTIONS, op, replace(inputs, kwargs=options)):
        function, args = partial(function, **options), own.args
        if own.differentiated:
            function = partial(_with_backward, function, own.differentiated)
            args = (np.ones((), own.args[0].dtype) if own.upstream is None else own.upstream, *args)
        yield label, _jitted(function, *args, out=inputs.kwargs.get("out"))
        if is_half(inputs):
            yield f"{label} in float32".strip(), _jitted(partial(_in_float32, function), *args)


def _in_float32(function: Function, *args: Tensor) -> Any:
    """JAX rounds each step to 16 bits, which can cost a gradient all its digits."""
    result = function(*(arg.astype(jnp.float32) if arg.itemsize == 2 else arg for arg in args))
    return jax.tree.map(lambda part: part.astype(args[0].dtype), result)


def _with_backward(function: Function, positions: tuple[int, ...], upstream: Tensor, *args: Tensor) -> Any:
    """The arguments to differentiate come first."""
    result, backward = jax.vjp(lambda *leading: function(*leading, *args[len(positions) :]), *args[: len(positions)])
    return result, *backward(upstream)


def _last(result: Any) -> Tensor:
    return result[-1] if isinstance(result, tuple) else result


def _place(*arrays: Array) -> list[Tensor]:
    return [jnp.array(array, jnp.int32 if array.dtype.kind == "i" else None) for array in arrays]


def _finished(result: Any) -> Any:
    # One computation makes all of a result's arrays, and this is quicker than jax.block_until_ready.
    _last(result).block_until_ready()
    return result


def _jitted(function: Function, *args: Any, out: Array | None = None) -> Call:
    placed = _place(*args)
    if out is None:
        compiled = jax.jit(function)
        return lambda: _finished(compiled(*placed))

    into = jax.jit(lambda out, *args: function(*args), donate_argnums=0, keep_unused=True)
    result = jnp.array(out)

    def call() -> Any:
        nonlocal result
        result = _finished(into(_last(result), *placed))
        return result

    return call


def _stepping(step: Function, state: list[Tensor], *fixed: Tensor) -> Call:
    """Repeat `step(state, *fixed) -> (result, state)` in the state's own memory. Return (result, state)."""
    compiled = jax.jit(step, donate_argnums=0)

    def call() -> Any:
        nonlocal state
        result, state = compiled(state, *fixed)
        state[0].block_until_ready()
        return result, state

    return call


def _one_hot(labels: Array, n_classes: int, dtype: np.dtype) -> Call:
    return _jitted(partial(jax.nn.one_hot, num_classes=n_classes, dtype=dtype), labels)


def _logsumexp(x: Tensor) -> Tensor:
    return jax.nn.logsumexp(x, -1)


def _picked(x: Tensor, target: Tensor) -> Tensor:
    if target.ndim == 2:
        return (target * x).sum(-1)
    return jnp.take_along_axis(x, target[:, None], -1, mode="promise_in_bounds")[:, 0]


def _scaled(x: Tensor, temperature: float, where: Array | None = None) -> Tensor:
    z = x if temperature == 1 else x * (1 / temperature)
    return z if where is None else jnp.where(where, z, -jnp.inf)


def _softmax(x: Tensor, temperature: float = 1.0, where: Array | None = None, return_logsumexp: bool = False) -> Any:
    z = _scaled(x, temperature, where)
    return (jax.nn.softmax(z), _logsumexp(z)) if return_logsumexp else jax.nn.softmax(z)


def _entropy(x: Tensor) -> Tensor:
    shifted = x - x.max(-1, keepdims=True)
    e = jnp.exp(shifted)
    return jnp.log(e.sum(-1)) - (e * shifted).sum(-1) / e.sum(-1)


def _divergence(x: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    log_p, log_q = (jax.nn.log_softmax(_scaled(z, temperature)) for z in (x, teacher))
    return (jnp.exp(log_q) * (log_q - log_p)).sum(-1).mean()


def _sample(x: Array, rng: Any, top_k: int | None = None) -> Call:
    def draw(x: Tensor) -> Tensor:
        key = jax.random.key(0)
        if top_k is None:
            return jax.random.categorical(key, x.astype(jnp.float32))
        top, classes = jax.lax.top_k(x.astype(jnp.float32), min(top_k, x.shape[1]))
        return _picked(classes, jax.random.categorical(key, top))

    return _jitted(draw, x)


def _loss(x: Tensor, target: Tensor, softcap: float | None = None, z_loss: float = 0.0) -> Tensor:
    z = softcap * jnp.tanh(x / softcap) if softcap else x
    log_sum = _logsumexp(z)
    return (log_sum - _picked(z, target) + (z_loss and z_loss * log_sum**2)).mean()


def _loss_by_hand(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    top = x.max(-1)
    e = jnp.exp(x - top[:, None])
    total = e.sum(-1)
    t = target if target.ndim == 2 else jax.nn.one_hot(target, x.shape[-1], dtype=x.dtype)
    return (jnp.log(total) + top - _picked(x, target)).mean(), (e / total[:, None] - t) / len(x)


def _update(param: Array, grad: Array, lr: float, momentum: float = 0.0, velocity: Array | None = None) -> Call:
    def step(state: list[Tensor], grad: Tensor) -> tuple[None, list[Tensor]]:
        velocities = [momentum * v + grad for v in state[1:]]
        return None, [state[0] - lr * (velocities[0] if velocities else grad), *velocities]

    call = _stepping(step, _place(param) if velocity is None else _place(param, velocity), *_place(grad))
    return lambda: call()[1][0]


def _scores(X: Tensor, W: Tensor, b: Tensor) -> Tensor:
    return X @ W.T + b


def _linear_by_autodiff(
    X: Tensor, W: Tensor, b: Tensor, target: Tensor, softcap: float | None = None, z_loss: float = 0.0
) -> tuple[Tensor, ...]:
    loss, gradients = jax.value_and_grad(lambda W, b: _loss(_scores(X, W, b), target, softcap, z_loss), (0, 1))(W, b)
    return loss, *gradients


def _linear_by_hand(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    loss, dz = _loss_by_hand(_scores(X, W, b), target)
    return loss, dz.T @ X, dz.sum(0)


def _epoch(
    gradient: Function, X: Any, W: Array, b: Array, target: Array, lr: float, batch_size: int, order: Array
) -> Call:
    whole = len(order) - len(order) % batch_size

    def epoch(model: list[Tensor], X: Tensor, target: Tensor, order: Tensor) -> tuple[Tensor, list[Tensor]]:
        def step(model: list[Tensor], rows: Tensor) -> tuple[list[Tensor], Tensor]:
            x, t = (array.at[rows].get(mode="promise_in_bounds") for array in (X, target))
            loss, dW, db = gradient(x, *model, t)
            return [model[0] - lr * dW, model[1] - lr * db], loss * len(rows)

        model, losses = jax.lax.scan(step, model, order[:whole].reshape(-1, batch_size))
        model, last_loss = step(model, order[whole:]) if whole < len(order) else (model, 0)
        return (losses.sum() + last_loss) / len(order), model

    return _stepping(epoch, _place(W, b), *_place(X, target, order))


_GRADIENTS: dict[str, Function] = {"autodiff": _linear_by_autodiff, "by hand": _linear_by_hand}

_FUNCTIONS: Table = {
    "softmax": _softmax,
    "log_softmax": lambda x, temperature=1.0, where=None: jax.nn.log_softmax(_scaled(x, temperature, where)),
    "logsumexp": _logsumexp,
    "entropy": _entropy,
    "softmax_backward": lambda p, upstream: p * (upstream - (p * upstream).sum(-1, keepdims=True)),
    "log_softmax_backward": lambda log_p, upstream: upstream - jnp.exp(log_p) * upstream.sum(-1, keepdims=True),
    "cross_entropy": _loss,
    "cross_entropy_grad": {"autodiff": jax.value_and_grad(_loss), "by hand": _loss_by_hand},
    "kl_divergence": _divergence,
    "kl_divergence_grad": {"autodiff": jax.value_and_grad(_divergence)},
    "linear_scores": _scores,
    "predict": lambda X, W, b: _scores(X, W, b).argmax(-1),
    "predict_proba": lambda X, W, b: jax.nn.softmax(_scores(X, W, b)),
    "linear_cross_entropy": lambda X, W, b, target: _loss(_scores(X, W, b), target),
    "linear_cross_entropy_grad": _GRADIENTS,
}

_PREPARED: Table = {
    "one_hot": _one_hot,
    "sample": _sample,
    "sgd_update": _update,
    "sgd_epoch": {f"lax.scan, {label}": partial(_epoch, gradient) for label, gradient in _GRADIENTS.items()},
}
