"""The plain loops that a Numba user would write."""

from functools import partial
from typing import Any

import numba
import numpy as np

from ..._arrays import Array, Call, Function
from ..._operations._workloads import Inputs
from ._forms import Forms, Table, is_half, is_list, suited

_loop = numba.njit(fastmath=True, parallel=True)


def forms(op: str, inputs: Inputs) -> Forms:
    has_soft_targets = op.startswith("cross_entropy") and inputs.args[1].ndim == 2
    if inputs.differentiated or is_half(inputs) or is_list(inputs) or has_soft_targets:
        return
    yield from ((label, own.bind(function)) for label, function, own in suited(_FUNCTIONS, op, inputs))
    yield from ((label, prepare(*own.args, **own.kwargs)) for label, prepare, own in suited(_PREPARED, op, inputs))


@numba.njit(fastmath=True)
def _maximum(row: Array) -> Any:
    top = row[0]
    for value in row:
        top = max(top, value)
    return top


@numba.njit(fastmath=True)
def _log_sum(row: Array) -> Any:
    top, total = _maximum(row), 0.0
    for value in row:
        total += np.exp(value - top)
    return top + np.log(total)


@numba.njit(fastmath=True)
def _scaled_softmax(row: Array, out: Array, scale: float) -> Any:
    """Returns the row's logsumexp."""
    top, total = _maximum(row), 0.0
    for k in range(len(row)):
        out[k] = np.exp(row[k] - top)
        total += out[k]
    factor = row.dtype.type(scale / total)
    for k in range(len(row)):
        out[k] *= factor
    return top + np.log(total)


@_loop
def _softmax(x: Array, out: Array) -> Array:
    for i in numba.prange(len(x)):
        _scaled_softmax(x[i], out[i], 1.0)
    return out


@_loop
def _log_softmax(x: Array, out: Array) -> Array:
    for i in numba.prange(len(x)):
        log_sum = x.dtype.type(_log_sum(x[i]))
        for k in range(x.shape[1]):
            out[i, k] = x[i, k] - log_sum
    return out


@_loop
def _logsumexp(x: Array) -> Array:
    out = np.empty(len(x), x.dtype)
    for i in numba.prange(len(x)):
        out[i] = _log_sum(x[i])
    return out


@_loop
def _cross_entropy(x: Array, labels: Array) -> float:
    total = 0.0
    for i in numba.prange(len(x)):
        total += _log_sum(x[i]) - x[i, labels[i]]
    return total / len(x)


@_loop
def _cross_entropy_grad(x: Array, labels: Array, out: Array) -> tuple[float, Array]:
    total = 0.0
    for i in numba.prange(len(x)):
        total += _scaled_softmax(x[i], out[i], 1 / len(x)) - x[i, labels[i]]
        out[i, labels[i]] -= 1 / len(x)
    return total / len(x), out


def _step(param: Array, grad: Array, lr: float) -> None:
    step = param.dtype.type(lr)
    for i in numba.prange(len(param)):
        param[i] -= step * grad[i]


def _momentum_step(param: Array, grad: Array, lr: float, momentum: float, velocity: Array) -> None:
    step, kept = param.dtype.type(lr), param.dtype.type(momentum)
    for i in numba.prange(len(param)):
        moving = kept * velocity[i] + grad[i]
        velocity[i] = moving
        param[i] -= step * moving


def _updates(jit: Function) -> Function:
    plain, with_momentum = jit(_step), jit(_momentum_step)

    def prepare(param: Array, grad: Array, lr: float, momentum: float = 0.0, velocity: Array | None = None) -> Call:
        """Flat arrays, by position, which is the quickest call that Numba has."""
        args = param.ravel(), grad.ravel(), lr
        step = partial(plain, *args) if velocity is None else partial(with_momentum, *args, momentum, velocity.ravel())
        return lambda: (step(), param)

    return prepare


def _result(x: Array, out: Array | None) -> Array:
    return np.empty_like(x) if out is None else out


_FUNCTIONS: Table = {
    "softmax": lambda x, out=None: _softmax(x, _result(x, out)),
    "log_softmax": lambda x, out=None: _log_softmax(x, _result(x, out)),
    "logsumexp": _logsumexp,
    "cross_entropy": _cross_entropy,
    "cross_entropy_grad": lambda x, labels, out=None: _cross_entropy_grad(x, labels, _result(x, out)),
}

# These return the call. Threads cost a small update more than they save.
_PREPARED: Table = {"sgd_update": {"serial": _updates(numba.njit(fastmath=True)), "parallel": _updates(_loop)}}
