"""Give a public function a compiled form, whose signature is its own."""

import functools
import inspect
import sys
import uuid
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from numba import types
from numba.extending import intrinsic, overload

from .. import _numba
from ..runtime._compile import jit, named
from ..runtime._pointers import narrow_stores

# From the types of a call's arguments by name, and the values of those that are omitted or constant, to two functions
# of a named tuple of the arguments. The second, or None, is for one short row, where a call would cost more than the
# arithmetic, so it is inlined. For it to `refuse` is to leave the call to the first.
Specialiser = Callable[[dict[str, Any], dict[str, Any]], tuple[Any, Any]]
Public = TypeVar("Public", bound=Callable[..., Any])
_TOO_MANY = (
    "{} takes at most {} arguments by position. Directly inside `try:` Numba may drop the names of keywords, "
    "so make such a call through a small jitted function"
)


def closure(function: Callable[..., Any], forceinline: bool = True) -> Any:
    """Jit it under a name that no other has, here or in a caller's cache. Two with one name would be linked as one."""
    return jit(function, uuid.uuid4().hex, forceinline=forceinline)


def overloads(function: Callable[..., Any]) -> Any:
    # Stated, or the first caller's fastmath=True would delete the checks for NaN, for every later caller too.
    options = {"fastmath": False, "error_model": "numpy", "forceinline": True, **_numba.linked_only_options()}
    return overload(function, jit_options=options, strict=False)


def by_types(choose: Callable[..., Any]) -> Any:
    """Let jitted code call a function that gets the types of its arguments, and returns the body for those."""
    return overloads(choose)(choose)


def helper(function: Callable[..., Any]) -> Any:
    """Let jitted code call a function that Python can still call."""
    overloads(function)(lambda *args, **keywords: function)
    return function


class Replay(Exception):
    """Raising this makes the call again from Python, and raises what that does."""

    def __new__(cls, description: str, values: tuple[Any, ...]) -> Any:
        module, function, *names = description.split()
        getattr(sys.modules[module], function)(**dict(zip(names, values, strict=True)))
        raise MemoryError(f"{function} could not allocate its arrays")


@functools.cache
def _replayer(description: str) -> Any:
    def replay(values: Any) -> None:
        raise Replay(description, values)

    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _numba.dispatcher(named(replay, description.replace(" ", "_")), options, linked_only=False)


@functools.cache
def record_of(*fields: str) -> Any:
    return namedtuple("Arguments", fields)


def implement(
    function: Public, specialise: Specialiser, absent: dict[str, Any], out_at: int = 0, /, **renamed: str
) -> Public:
    """The bodies see the arguments as `renamed`, and those that are `absent` from this function too."""
    parameters = [
        parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD)
        for parameter in inspect.signature(function).parameters.values()
    ]
    signature, n_positional = inspect.Signature(parameters), function.__code__.co_argcount

    @functools.cache
    def compiled(given: tuple[tuple[str, Any], ...]) -> tuple[Any, Any, dict[str, Any]]:
        constants = absent | {renamed.get(each.name, each.name): each.default for each in parameters}
        kinds = {name: numba.typeof(value) for name, value in constants.items() if value is not inspect.Parameter.empty}
        for name, kind in given:
            name = renamed.get(name, name)
            kinds[name] = types.unliteral(kind)
            if isinstance(kind, types.Literal | types.NoneType):
                constants[name] = getattr(kind, "literal_value", None)
            else:
                del constants[name]
        try:
            general, short = specialise(kinds, constants)
        except (TypeError, ValueError) as error:
            raise _numba.TypingError(str(error)) from None
        fields = {name: kind for name, kind in kinds.items() if kind != types.unicode_type}
        record = types.NamedTuple(list(fields.values()), record_of(*fields))
        return _compiled(general, record), short and _compiled(short, record, forceinline=True), constants

    def typer(*args: Any, **keywords: Any) -> Any:
        # Numba also types a call again with every parameter in its place.
        if n_positional < len(args) < len(parameters):
            raise _numba.TypingError(_TOO_MANY.format(function.__name__, n_positional))
        bound = signature.bind(*args, **keywords).arguments
        given = {name: kind for name, kind in bound.items() if not isinstance(kind, types.Omitted)}
        # A number that is not an axis would only compile one more copy for each of its values.
        given = {
            name: kind if name == "axis" or not isinstance(kind, types.IntegerLiteral) else kind.literal_type
            for name, kind in given.items()
        }
        body, short, constants = compiled(tuple(given.items()))
        given_tuple = types.Tuple([types.unliteral(kind) for kind in given.values()])
        replay = _numba.compiled_for(_replayer(" ".join([function.__module__, function.__name__, *given])), given_tuple)

        def codegen(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
            passed = {
                name: context.cast(builder, value, given[name], types.unliteral(given[name]))
                for name, value in zip(signature.parameters, values, strict=True)
                if name in given
            }
            own, (record,) = {renamed.get(name, name): value for name, value in passed.items()}, body.signature.args
            fields = [
                own[name] if name in own else context.get_constant_generic(builder, kind, constants[name])
                for name, kind in zip(record.fields, record, strict=True)
            ]
            packed, returns = context.make_tuple(builder, record, fields), body.signature.return_type
            slot = _numba.cgutils.alloca_once(builder, context.get_value_type(returns))
            with _unless_short(context, builder, short, packed, slot):
                # Inlined code would keep Numba from cancelling the caller's own reference counts.
                status, result = _numba.call_compiled(context, builder, body, [packed], "noinline")
                with builder.if_then(status.is_error, likely=False):
                    arguments = context.make_tuple(builder, given_tuple, [passed[name] for name in given])
                    raised, _ = _numba.call_compiled(context, builder, replay, [arguments], "noinline")
                    _numba.emit_raise(context, builder, raised)
                builder.store(result, slot)
            result = builder.load(slot)
            if given.get("out", types.none) == types.none:
                return result
            # The function returned the borrowed `out`, alone or at its place in a pair.
            out = _numba.impl_ret_borrowed(context, builder, given["out"], passed["out"])
            return (
                builder.insert_value(result, out, out_at)
                if isinstance(call_signature.return_type, types.BaseTuple)
                else out
            )

        kinds = [given.get(each.name, types.Omitted(each.default)) for each in parameters]
        return body.signature.return_type(*kinds), codegen

    _numba.make_callable(function, typer, signature)
    return function


@contextmanager
def _unless_short(context: Any, builder: Any, short: Any, argument: Any, slot: Any) -> Iterator[None]:
    """Emit what follows for when there is no short body, or it refuses. Otherwise its result goes to the slot."""
    if not short:
        yield
        return
    status, result = _numba.call_compiled(context, builder, short, [argument])
    with builder.if_else(status.is_error, likely=False) as (refused, done):
        with refused:
            yield
        with done:
            builder.store(result, slot)


def _compiled(function: Callable[..., Any], record: Any, forceinline: bool = False) -> Any:
    body = closure(function)

    def borrowing(arguments: Any) -> Any:
        if not forceinline:
            narrow_stores()
        return body(_borrowed(arguments))

    return _numba.compiled_for(closure(borrowing, forceinline), record)


@intrinsic
def _borrowed(typing_context: Any, record: Any) -> Any:
    """Its arrays have no reference counts, whose atomic updates would outlast a short row's arithmetic."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = []
        for kind, value in zip(record, _numba.cgutils.unpack_tuple(builder, args[0]), strict=True):
            value = _numba.without_owner(context, builder, kind, value) if isinstance(kind, types.Array) else value
            fields.append(_numba.impl_ret_borrowed(context, builder, kind, value))
        return context.make_tuple(builder, record, fields)

    return record(record), codegen
