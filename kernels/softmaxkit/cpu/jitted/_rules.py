"""The compiled meaning of the few functions that the rules are built on."""

import inspect
from typing import Any

import numpy as np
from numba import types

from ..._rules import _forms, _options  # noqa: F401  (they fill RULES)
from ..._rules._memory import in_step, may_overlap, share_elements
from ..._rules._shared import RULES, as_integer, as_real, refuse
from .. import _numba
from ..runtime._pointers import address_of, data_of
from ._registration import helper, overloads

for _rule in RULES:
    helper(_rule)


def _type_refusal(*args: Any) -> Any:
    """It needs no message, since the call is then made again from Python."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _numba.emit_error(context, builder)
        return context.get_dummy_value()

    return types.none(args[0], types.StarArgTuple.from_types(args[1:])), codegen


_numba.make_callable(refuse, _type_refusal, inspect.signature(refuse))


def _overload_conversion(function: Any, accepted: Any, number: Any) -> None:
    def refused(name: str, value: Any) -> Any:
        refuse(name)
        return number(0)

    @overloads(function)
    def choose(name: Any, value: Any) -> Any:
        if getattr(value, "ndim", 0):
            raise _numba.TypingError(f"an option must be a number, got {value}")
        if isinstance(value, types.Array):
            return (lambda name, value: number(value[()])) if isinstance(value.dtype, accepted) else refused
        kind = value.type if isinstance(value, types.Optional) else value
        # The sum unwraps a value that may be None, and fails if it is.
        return (lambda name, value: number(value + 0)) if isinstance(kind, accepted) else refused


_overload_conversion(as_real, types.Integer | types.Float | types.Boolean, np.float64)
_overload_conversion(as_integer, types.Integer | types.Boolean, np.int64)


@helper
def _bounds(array: Any) -> tuple[int, int]:
    low = high = address_of(data_of(array))
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + array.itemsize if array.size else low


def _with_none(overloaded: Any) -> Any:
    """Register the function below for two arrays. With anything else the answer is False."""
    return lambda function: overloads(overloaded)(
        lambda a, b: function if getattr(a, "ndim", 0) and getattr(b, "ndim", 0) else lambda a, b: False
    )


@_with_none(may_overlap)
def _may_overlap(a: Any, b: Any) -> bool:
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    return a_low < b_high and b_low < a_high


@_with_none(in_step)
def _in_step(a: Any, b: Any) -> bool:
    return address_of(data_of(a)) == address_of(data_of(b)) and a.strides == b.strides and a.dtype == b.dtype


@_with_none(share_elements)
def _share_elements(a: Any, b: Any) -> bool:
    """For aligned arrays of one dtype."""
    low, high = _bounds(a)
    taken = np.zeros((high - low) // a.itemsize, np.bool_)
    for i in range(a.size):
        taken[(_address(a, i) - low) // a.itemsize] = True
    shared = False
    for i in range(b.size):
        shared |= low <= _address(b, i) < high and taken[(_address(b, i) - low) // a.itemsize]
    return shared


@helper
def _address(array: Any, position: int) -> int:
    address = address_of(data_of(array))
    for axis in range(array.ndim):
        position, address = position // array.shape[axis], address + position % array.shape[axis] * array.strides[axis]
    return address
