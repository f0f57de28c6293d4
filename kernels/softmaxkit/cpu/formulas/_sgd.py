"""The SGD update, as torch.optim.SGD takes it."""

from typing import Any

from numba import types

from ..._rules._options import StepOptions
from .. import _tuning
from ..runtime._compile import kernel
from ..runtime._pointers import PointerType, record_type
from ..runtime._threads import TEAM
from ..simd._flow import cases, either, spans
from ..simd._tracing import share_of, traced_parts
from ..simd._values import Pointer, Value, fma, lanes_of, select

STEP = record_type(StepOptions)
# Parts meet at whole cache lines.
GRAIN = 64
_PLAIN, _MOMENTUM, _NESTEROV = _RULES = range(3)


def update_part(
    param: Pointer, grad: Pointer, velocity: Pointer, step: Any, size: Value, part: Any, parts: Any
) -> None:
    """g = grad + l2 · p;  v ← μ v + g;  p ← p − lr · (g, v, or g + μ v)."""
    lr, l2, momentum = (number.to(param.dtype) for number in (step.lr, step.l2, step.momentum))
    width, (start, stop) = lanes_of(param.dtype), share_of(size, GRAIN, part, parts)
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


_update = traced_parts(update_part)


@kernel(lambda real: types.void(TEAM, *[PointerType(real)] * 3, STEP, types.int64))
def update(team: Any, param: Any, grad: Any, velocity: Any, step: Any, size: int) -> None:
    _update(team, param, grad, velocity, step, size)
