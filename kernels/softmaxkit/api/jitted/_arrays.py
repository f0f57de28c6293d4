"""Check arguments while Numba types a call, and make them ready when it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype

from ...cpu.runtime._pointers import address_of, data_of, pointer_at
from .._arrays import compute_dtype

# Stated, or the first caller's fastmath=True would delete the checks for NaN, for every later caller too.
# Inlining lets Numba cancel reference counts, which would cost more than a short row does.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "forceinline": True}
helper = register_jitable(**_OPTIONS)


def overloads(function: Callable[..., Any]) -> Any:
    return overload(function, jit_options=_OPTIONS, prefer_literal=True)


def is_none(argument: Any) -> bool:
    return literal(argument) is None or isinstance(argument, types.NoneType)


def literal(argument: Any) -> Any:
    """The value of an omitted or constant argument; otherwise its type."""
    if isinstance(argument, types.Omitted):
        return argument.value
    return argument.literal_value if isinstance(argument, types.Literal) else argument


def real_type(name: str, array: Any) -> Any:
    """The NumPy scalar type that an array is computed in."""
    if not isinstance(array, types.Array) or array.ndim == 0 or isinstance(array.dtype, types.Complex):
        raise TypingError(f"{name} must be an array of real numbers with at least one axis, got {array}")
    return compute_dtype(as_dtype(array.dtype)).type


def check_writable(name: str, array: Any, real: Any, ndim: int) -> None:
    if not (isinstance(array, types.Array) and array.mutable and (as_dtype(array.dtype), array.ndim) == (real, ndim)):
        raise TypingError(f"{name} must be a writable {ndim}-D array of {real.__name__}, got {array}")


@intrinsic
def borrowed(typing_context: Any, argument: Any) -> Any:
    """An array argument with no reference count, whose atomic updates would outlast a short row's arithmetic.

    The caller keeps the data alive, so the result must not be returned to it. Other values pass through.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not isinstance(argument, types.Array):
            return impl_ret_borrowed(context, builder, argument, args[0])
        array = context.make_array(argument)(context, builder, args[0])
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()

    return argument(argument), codegen


def ready(values: Any, dtype: Any) -> Any:
    """A contiguous array of that dtype, copied only if need be; None stays None."""


@overloads(ready)
def _ready_jitted(values: Any, dtype: Any) -> Any:
    def absent(values: Any, dtype: Any) -> Any:
        return None

    def laid_out(values: Any, dtype: Any) -> Any:
        return np.ascontiguousarray(values)

    def converted(values: Any, dtype: Any) -> Any:
        return np.ascontiguousarray(np.asarray(values).astype(dtype))

    if is_none(values):
        return absent
    return laid_out if isinstance(values, types.Array) and values.dtype == dtype.dtype else converted


@helper
def pointer_or_null(array: Any, dtype: Any) -> Any:
    if array is None:
        return pointer_at(0, dtype)
    return data_of(array)


@helper
def overlap(a: Any, b: Any) -> bool:
    """Whether two contiguous arrays share memory."""
    if b is None:
        return False
    distance = address_of(data_of(b)) - address_of(data_of(a))
    return -b.size * b.itemsize < distance < a.size * a.itemsize


@helper
def out_of_step(a: Any, b: Any) -> bool:
    return overlap(a, b) and address_of(data_of(a)) != address_of(data_of(b))


@helper
def destination(out: Any, source: Any) -> Any:
    """Where the kernel writes; `deliver` then fills `out`."""
    if out is None:
        return np.empty(source.shape, source.dtype)
    if out.shape != source.shape:
        raise ValueError("out must have the shape of the input")
    result = np.ascontiguousarray(out)
    return result.copy() if out_of_step(result, source) else result


def deliver(result: Any, out: Any) -> Any:
    """`out`, filled from `result` unless they are one array; `result` if there is no `out`."""


@overloads(deliver)
def _deliver_jitted(result: Any, out: Any) -> Any:
    def keep(result: Any, out: Any) -> Any:
        return result

    def fill(result: Any, out: Any) -> Any:
        place = borrowed(out)
        if not (place.flags.c_contiguous and address_of(data_of(place)) == address_of(data_of(result))):
            for index in np.ndindex(place.shape):
                place[index] = result[index]
        return out

    return keep if is_none(out) else fill


@helper
def check_shape(values: Any, shape: Any, message: str) -> None:
    if values is not None and np.shape(values) != shape:
        raise ValueError(message)
