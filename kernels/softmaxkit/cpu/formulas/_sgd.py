"""The SGD update, as torch.optim.SGD takes it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types

from ..._rules._options import StepOptions
from .. import _tuning
from .._instruction_set import VECTOR_BYTES
from ..runtime._compile import kernel
from ..runtime._pointers import INDICES, PackedType, PointerType, record_type
from ..runtime._threads import TEAM
from ..simd._flow import Span, cases, loop, short_span, spans
from ..simd._tracing import share_of, traced_parts
from ..simd._values import Pointer, Value, fma, lanes_of, maximum, minimum, select

STEP = record_type(StepOptions)
# Parts meet at whole cache lines.
GRAIN = 64
_PLAIN, _MOMENTUM, _NESTEROV = _RULES = range(3)


class Gains(NamedTuple):
    """What torch's `maximize` and `dampening` multiply the gradient by, and then its share of the velocity."""

    sign: float
    undamped: float


def _update_range(arrays: Any, step: Any, gains: Any, start: Value, stop: Value) -> None:
    """g = grad + l2 · p;  v ← μ v + g;  p ← p − lr · (g, v, or g + μ v)."""
    param, grad, velocity = arrays
    lr, l2, momentum = (number.to(param.dtype) for number in (step.lr, step.l2, step.momentum))
    width = lanes_of(param.dtype)
    for rule in cases(select(momentum == 0, _PLAIN, step.nesterov.to("i8") + _MOMENTUM), _RULES):
        for i, registers, mask in _aligned_spans(param, start, stop):
            p, g = (param + i).load(width, registers, mask), (grad + i).load(width, registers, mask)
            g = g * gains.sign.to(g.dtype) if gains else g
            # Without a penalty an infinite parameter stays infinite, where 0 · inf would make it NaN.
            g = select(l2 != 0, fma(l2, p, g), g)
            if rule != _PLAIN:
                push = g * gains.undamped.to(g.dtype) if gains else g
                v = fma(momentum, (velocity + i).load(width, registers, mask), push)
                (velocity + i).store(v, mask)
                g = fma(momentum, v, g) if rule == _NESTEROV else v
            (param + i).store(fma(-lr, g, p), mask)


def _aligned_spans(array: Pointer, start: Value, stop: Value) -> Iterator[Span]:
    """A store that straddles two cache lines costs twice as much."""
    width = lanes_of(array.dtype)
    head = minimum((-(array + start).number() & VECTOR_BYTES - 1) // array.dtype.itemsize, stop - start)
    yield from short_span(start, head, width, 1)
    yield from spans(start + head, stop, width, _tuning.UPDATE_REGISTERS)


def update_part(
    param: Pointer, grad: Pointer, velocity: Pointer, step: Any, size: Value, part: Any, parts: Any
) -> None:
    _update_range((param, grad, velocity), step, None, *share_of(size, GRAIN, part, parts))


_update = traced_parts(update_part)


class Work(NamedTuple):
    team: Any
    size: int


@kernel(lambda real: types.void(PackedType(record_type(Work, team=TEAM)), types.UniTuple(PointerType(real), 3), STEP))
def update(work: Work, arrays: Any, step: Any) -> None:
    param, grad, velocity = arrays
    _update(work.team, param, grad, velocity, step, work.size)


@kernel(lambda real: types.void(TEAM, PointerType(real), INDICES, types.int64, STEP, record_type(Gains)))
def update_table(team: Any, null: Any, table: Any, count: int, step: Any, gains: Gains) -> None:
    """The table has four rows of `count`: the arrays' sizes summed so far, and their three addresses."""
    _update_table(team, null, table, count, step, gains)


@traced_parts
def _update_table(
    null: Pointer, table: Pointer, count: Value, step: Any, gains: Any, part: Value, parts: Value
) -> None:
    start, stop = share_of(table[count - 1], GRAIN, part, parts)
    for i in loop(0, count):
        first = select(i > 0, table[maximum(i - 1, 0)], 0)
        arrays = [Pointer.at(table[row * count + i], null.dtype) for row in (1, 2, 3)]
        own = maximum(start - first, 0)
        _update_range(arrays, step, gains, own, maximum(minimum(stop, table[i]) - first, own))
