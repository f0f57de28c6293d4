"""Give a public function a compiled form, whose signature is its own."""

import functools
import inspect
import itertools
import sys
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import overload

from ...cpu.runtime import _numba
from ...cpu.runtime._compile import jit, named

# The types of a call's arguments by name, and the values of those that are omitted or constant.
Specialiser = Callable[[dict[str, Any], dict[str, Any]], Callable[..., Any]]

_variants = itertools.count()


def overloads(function: Callable[..., Any]) -> Any:
    # Stated, or the first caller's fastmath=True would delete the checks for NaN, for every later caller too.
    options = {"fastmath": False, "error_model": "numpy", "forceinline": True, **_numba.linked_only_options()}
    return overload(function, jit_options=options, strict=False)


def helper(function: Callable[..., Any]) -> Any:
    """Let jitted code call a function that Python can still call."""
    overloads(function)(lambda *args, **keywords: function)
    return function


class Replay(Exception):
    """Raising this makes the call again from Python, and raises what that does."""

    def __new__(cls, description: str, values: tuple[Any, ...]) -> Any:
        module, function, *names = description.split()
        getattr(sys.modules[module], function)(**dict(zip(names, values, strict=True)))
        return MemoryError(f"{function} could not allocate its arrays")


@functools.cache
def _replayer(description: str) -> Any:
    def replay(values: Any) -> None:
        raise Replay(description, values)

    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _numba.dispatcher(named(replay, description.replace(" ", "_")), options, linked_only=False)


@functools.cache
def record_of(*fields: str) -> Any:
    return namedtuple("Arguments", fields)


def implement(function: Callable[..., Any], specialise: Specialiser, absent: dict[str, Any], **renamed: str) -> None:
    """`specialise` returns a function of one named tuple, which holds the arguments, `renamed`, and those `absent`."""
    parameters = [
        parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD)
        for parameter in inspect.signature(function).parameters.values()
    ]
    signature = inspect.Signature(parameters)

    @functools.cache
    def compiled(given: tuple[tuple[str, Any], ...]) -> tuple[Any, dict[str, Any]]:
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
            body = jit(specialise(kinds, constants), f"{function.__name__}_{next(_variants)}", forceinline=True)
        except (TypeError, ValueError) as error:
            raise _numba.TypingError(str(error)) from None
        fields = {name: kind for name, kind in kinds.items() if kind != types.unicode_type}
        record = types.NamedTuple(list(fields.values()), record_of(*fields))
        body.compile((record,))
        return body.overloads[record,], constants

    def typer(*args: Any, **keywords: Any) -> Any:
        bound = signature.bind(*args, **keywords).arguments
        given = {name: kind for name, kind in bound.items() if not isinstance(kind, types.Omitted)}
        # A number that is not an axis would only compile one more copy for each of its values.
        given = {
            name: kind if name == "axis" or not isinstance(kind, types.IntegerLiteral) else kind.literal_type
            for name, kind in given.items()
        }
        body, constants = compiled(tuple(given.items()))
        replay = _replayer(" ".join([function.__module__, function.__name__, *given]))
        given_tuple = types.Tuple([types.unliteral(kind) for kind in given.values()])
        replay.compile((given_tuple,))

        def codegen(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
            passed = {
                name: context.cast(builder, value, given[name], types.unliteral(given[name]))
                for name, value in zip(signature.parameters, values, strict=True)
                if name in given
            }
            own, (record,) = {renamed.get(name, name): value for name, value in passed.items()}, body.signature.args
            fields = [
                _borrowed(context, builder, kind, own[name], name)
                if name in own
                else context.get_constant_generic(builder, kind, constants[name])
                for name, kind in zip(record.fields, record, strict=True)
            ]
            replayed = replay.overloads[given_tuple,]
            context.add_linking_libs([body.library, replayed.library])
            arguments = [context.make_tuple(builder, record, fields)]
            status, result = context.call_internal_no_propagate(builder, body.fndesc, body.signature, arguments)
            with builder.if_then(status.is_error, likely=False):
                arguments = [context.make_tuple(builder, given_tuple, [passed[name] for name in given])]
                context.call_internal(builder, replayed.fndesc, replayed.signature, arguments)
            return result

        kinds = [given.get(each.name, types.Omitted(each.default)) for each in parameters]
        return body.signature.return_type(*kinds), codegen

    _numba.make_callable(function, typer, signature)


def _borrowed(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    """An array with no reference count, whose atomic updates would outlast a short row. Only `out` is returned."""
    if name == "out" or not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()
