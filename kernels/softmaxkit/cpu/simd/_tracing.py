"""The border between jitted and traced code.

A function under `@traced` runs once, while Numba compiles its caller, and what it does to its values
becomes the machine code. Python's own `for` and `if` therefore unroll and specialise; `loop` and `when`
(in _flow.py) are the ones that run later. Numba has no types to infer in it, so it also compiles far sooner.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from .._numba import as_dtype, call_address, cgutils
from ..runtime._pointers import RoutineType
from ..runtime._threads import TEAM, emit_parts
from ._values import Pointer, Value, broadcast, builder, emitting, minimum


def traced(returns: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make a function of `Value`s, `Pointer`s, `Routine`s and tuples of them callable from jitted code.

    `returns` is a Numba type, or a function from the arguments' types to one.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        def codegen(context: Any, ir_builder: Any, signature: Any, args: Any) -> Any:
            with emitting(ir_builder):
                result = function(*_wrap(context, signature.args[0], args[0]))
                return context.get_dummy_value() if result is None else _unwrap(context, signature.return_type, result)

        def typer(typing_context: Any, *args: Any) -> Any:
            kind = returns if isinstance(returns, types.Type) else returns(*args)
            return kind(types.StarArgTuple.from_types(args)), codegen

        typer.__name__ = function.__name__
        return intrinsic(typer)

    return decorate


class Routine:
    """The address of a compiled function."""

    def __init__(self, context: Any, kind: RoutineType, address: Any) -> None:
        self.context, self.kind, self.address = context, kind, address

    def present(self) -> Value:
        return Pointer(self.address).present()

    def __call__(self, *args: Any) -> Any:
        signature = self.kind.signature
        values = [_unwrap(self.context, kind, arg) for kind, arg in zip(signature.args, args, strict=True)]
        result = call_address(self.context, builder(), signature, self.address, values)
        return _wrap(self.context, signature.return_type, result)


def in_parts(team: Any, body: Callable[..., None], *shared: tuple[Any, Any]) -> None:
    """`run_parts` for traced code. The body sees only what is `shared`, which are pairs of a Numba type and a value."""
    context, (kinds, values) = team[0].context, zip(*shared, strict=True)
    kind = types.Tuple(kinds)

    def emit_part(part_builder: Any, packed: Any, part: Any, parts: Any) -> None:
        with emitting(part_builder):
            body(*_wrap(context, kind, packed), Value([part]), Value([parts]))

    emit_parts(context, builder(), _unwrap(context, TEAM, team), _unwrap(context, kind, values), emit_part)


def traced_parts(body: Callable[..., None]) -> Any:
    """For jitted code: a function of `(team, *args)` that runs the traced `body(*args, part, parts)` for each part."""

    def codegen(context: Any, ir_builder: Any, signature: Any, args: Any) -> Any:
        with emitting(ir_builder):
            team, *values = _wrap(context, signature.args[0], args[0])
            in_parts(team, body, *zip(signature.args[0][1:], values, strict=True))
        return context.get_dummy_value()

    return intrinsic(lambda typing_context, *args: (types.void(types.StarArgTuple.from_types(args)), codegen))


def share_of(count: Value, grain: Any, part: Value, parts: Value) -> tuple[Value, Value]:
    """The range of one part of `count` items, cut at multiples of `grain`."""
    grains = (count + grain - 1) // grain
    return minimum(grains * part // parts * grain, count), minimum(grains * (part + 1) // parts * grain, count)


share = traced(types.UniTuple(types.int64, 2))(share_of)


def _wrap(context: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        fields = [_wrap(context, field, builder().extract_value(value, i)) for i, field in enumerate(kind)]
        return kind.instance_class(*fields) if isinstance(kind, types.BaseNamedTuple) else fields
    if kind == types.none:
        return None
    if isinstance(kind, RoutineType):
        return Routine(context, kind, value)
    return Pointer(value) if isinstance(kind, types.CPointer) else Value([value])


def _unwrap(context: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        fields = [_unwrap(context, field, each) for field, each in zip(kind, value, strict=True)]
        return cgutils.make_anonymous_struct(builder(), fields, context.get_value_type(kind))
    if kind == types.none:
        return context.get_dummy_value()
    return value.address if isinstance(value, Pointer | Routine) else broadcast(value, as_dtype(kind)).parts[0]
