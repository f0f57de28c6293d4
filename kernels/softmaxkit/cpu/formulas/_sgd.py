"""The SGD update, as torch.optim.SGD takes it."""

from typing import Any

from numba import types

from ..._calls import StepOptions
from .. import _tuning
from ..runtime._compile import jit, kernel
from ..runtime._pointers import PointerType, record_type
from ..runtime._threads import TEAM, run_parts
from ..simd._flow import cases, either, spans
from ..simd._tracing import share, traced
from ..simd._values import Pointer, Value, fma, lanes_of, select

STEP = record_type(StepOptions)
# Parts meet at whole cache lines.
GRAIN = 64
_PLAIN, _MOMENTUM, _NESTEROV = _RULES = range(3)


@traced()
def _update_span(param: Pointer, grad: Pointer, velocity: Pointer, step: Any, start: Value, stop: Value) -> None:
    """g = grad + l2 · p;  v ← μ v + g;  p ← p − lr · (g, v, or g + μ v)."""
    lr, l2, momentum = (number.to(param.dtype) for number in (step.lr, step.l2, step.momentum))
    width = lanes_of(param.dtype)
    for rule in cases(select(momentum == 0, _PLAIN, step.nesterov.to("i8") + _MOMENTUM), _RULES):
        # Without a penalty an infinite parameter stays infinite, where 0 · inf would make it NaN.
        for penalised in either(l2 != 0):
            for i, registers, mask in spans(start, stop, width, _tuning.UPDATE_REGISTERS):
                p, g = (param + i).load(width, registers, mask), (grad + i).load(width, registers, mask)
                if penalised:
                    g = fma(l2, p, g)
                if rule != _PLAIN:
                    v = fma(momentum, (velocity + i).load(width, registers, mask), g)
                    (velocity + i).store(v, mask)
                    g = fma(momentum, v, g) if rule == _NESTEROV else v
                (param + i).store(fma(-lr, g, p), mask)


@kernel(lambda real: types.void(TEAM, *[PointerType(real)] * 3, STEP, types.int64))
def update(team: Any, param: Any, grad: Any, velocity: Any, step: Any, size: int) -> None:
    run_parts(team, update_part, (param, grad, velocity, step, size))


@jit
def update_part(param: Any, grad: Any, velocity: Any, step: Any, size: int, part: int, parts: int) -> None:
    start, stop = share(size, GRAIN, part, parts)
    _update_span(param, grad, velocity, step, start, stop)
