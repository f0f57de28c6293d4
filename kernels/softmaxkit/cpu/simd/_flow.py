"""Run-time loops, branches and variables for traced code."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .._numba import cgutils
from ._values import Value, broadcast, builder, constant, first_lanes, join, tree


class Variable:
    """A value that loops and branches may change. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self._shape = initial.dtype, initial.width, len(initial.parts)
        self._slots = [cgutils.alloca_once_value(builder(), part) for part in initial.parts]

    @property
    def value(self) -> Value:
        return Value([builder().load(slot) for slot in self._slots])

    @value.setter
    def value(self, value: Any) -> None:
        for slot, part in zip(self._slots, broadcast(value, *self._shape).parts, strict=True):
            builder().store(part, slot)


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """`range` at run time, with a positive step."""
    bounds = [broadcast(bound, np.int64).parts[0] for bound in (start, stop, step)]
    with cgutils.for_range_slice(builder(), *bounds) as (index, _):
        yield Value([index])
        last_block = builder().block
    # The kernels unroll by hand. LLVM's own unrolling would only add set-up cost and compile time.
    last_block.terminator.set_metadata("llvm.loop", _keep_rolled(builder().module))


def loop_while(condition: Callable[[], Value]) -> Iterator[None]:
    """`while` at run time."""
    test, body, end = (builder().append_basic_block(name) for name in ("while", "while.body", "while.end"))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().parts[0], body, end)
    builder().position_at_end(body)
    yield
    builder().branch(test).set_metadata("llvm.loop", _keep_rolled(builder().module))
    builder().position_at_end(end)


def each_true_lane(flags: Value) -> Iterator[Value]:
    """The numbers of the true lanes, in order, of at most 64. It is quick where they are few."""
    word = ir.IntType(64)
    masks = [builder().zext(builder().bitcast(part, ir.IntType(flags.width)), word) for part in flags.parts]
    left = Variable(tree(operator.or_, [Value([mask]) << i * flags.width for i, mask in enumerate(masks)]))
    for _ in loop_while(lambda: left.value != 0):
        yield Value([builder().cttz(left.value.parts[0], ir.IntType(1)(1))])
        left.value = left.value & left.value - 1


def _keep_rolled(module: Any) -> Any:
    hints = [module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")]
    # A loop's metadata must name itself first, which add_metadata cannot express.
    node = ir.values.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *hints)
    return node


class Span(NamedTuple):
    """Some registers' worth of a range. Only the last register can be partly masked."""

    start: Value
    registers: int
    mask: Value | None


def spans(start: Any, stop: Value, width: int, registers: int) -> Iterator[Span]:
    """Cover a range in steps of several whole registers, then one step of as many as the rest needs."""
    rest = (stop - start) % (width * registers)
    for offset in loop(start, stop - rest, width * registers):
        yield Span(offset, registers, None)
    yield from short_span(stop - rest, rest, width, registers)


def short_span(start: Any, length: Value, width: int, registers: int) -> Iterator[Span]:
    """Specialise the body for each number of registers that a range of at most `registers` may need."""
    last = first_lanes(((length - 1) & (width - 1)) + 1, width)
    for needed in cases((length + (width - 1)) // width, range(1, registers + 1)):
        yield Span(start, needed, join([constant(True, np.bool_, width)] * (needed - 1) + [last]))


def when(condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
    return builder().if_then(condition.parts[0], likely)


def cases(value: Value, options: Iterable[int]) -> Iterator[int]:
    """Specialise the body for each number that `value` may hold."""
    for option in options:
        with when(value == option):
            yield option


def either(condition: Value) -> Iterator[bool]:
    """Specialise the body for a true and for a false condition."""
    with builder().if_else(condition.parts[0]) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def position() -> Any:
    """The current place in the code, for `back_at`."""
    return builder().block


def back_at(place: Any) -> AbstractContextManager[None]:
    """Emit at the end of an earlier place, such as just before a loop."""
    return builder().goto_block(place)
