"""Arrays in jitted code: their forms while Numba types a call, and their conversions when it runs."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..._calls import Form
from ..._dtypes import compute_dtype
from ..._rules._forms import check_real, check_shape, check_unbroadcast, check_writable
from ..._rules._memory import writes_safely
from ..._rules._shared import refuse
from .._numba import TypingError, as_dtype, cgutils, data_pointer, impl_ret_borrowed, scalar_on_stack
from ..runtime._pointers import BYTES, PointerType, address_of, data_of
from ._registration import by_types, helper


def form_of(name: str, kind: Any) -> Form | None:
    """All that a type tells: each axis has length 1."""
    if kind == types.none:
        return None
    if not (isinstance(kind, types.Array) and kind.ndim):
        raise TypeError(f"{name} must be an array of real numbers with at least one axis, got {kind}")
    return Form((1,) * kind.ndim, (0,) * kind.ndim, as_dtype(kind.dtype), kind.mutable)


def dtype_of(name: str, kind: Any) -> np.dtype:
    """The dtype that an array is computed in."""
    form = form_of(name, kind)
    if form is None:
        raise TypeError(f"{name} must be an array of real numbers, got None")
    check_real(**{name: form})
    return compute_dtype(form.dtype)


def check_output(name: str, kind: Any, dtype: np.dtype, ndim: int) -> None:
    form = form_of(name, kind)
    check_writable(name, form, dtype)
    if form and len(form.shape) != ndim:
        raise TypeError(f"{name} must be a writable {ndim}-D array, got {kind}")


def is_one_row(dtype: np.dtype, *kinds: Any) -> bool:
    """Whether each of these is None, or a row that a kernel can take as it lies."""
    return all(
        kind == types.none
        or (isinstance(kind, types.Array) and (kind.ndim, kind.layout, as_dtype(kind.dtype)) == (1, "C", dtype))
        for kind in kinds
    )


@helper
def check_short(row: Any, out: Any, other: Any, most: int) -> None:
    """For a row, and two arrays like it or None."""
    check_shape("out", out, row.shape)
    check_shape("other", other, row.shape)
    if not 0 < len(row) <= most:
        refuse("the row is not short")
    if out is not None and not writes_safely(out, row, other, None, None):
        refuse("the result needs an array of its own")


def constant(constants: dict[str, Any], name: str) -> Any:
    if name not in constants:
        raise TypeError(f"{name} must be a constant in jitted code, since it decides the result's type")
    return constants[name]


@intrinsic
def as_array(typing_context: Any, values: Any) -> Any:
    """None stays None. A number becomes a 0-d array on the caller's stack, which saves an allocation."""
    if isinstance(values, types.Array | types.NoneType):
        return values(values), lambda context, builder, _, args: impl_ret_borrowed(context, builder, values, args[0])
    if not isinstance(values, types.Number | types.Boolean):
        if not isinstance(values, types.BaseTuple | types.List | types.ListType):
            raise TypingError(f"expected an array, a sequence, a number or None, got {values}")
        element = typing_context.unify_types(*values) if isinstance(values, types.BaseTuple) else values.dtype
        signature = types.Array(element, 1, "C")(values)
        return signature, lambda context, builder, _, args: context.compile_internal(
            builder, _from_sequence, signature, args
        )
    kind = types.Array(values, 0, "C")
    return kind(values), lambda context, builder, _, args: scalar_on_stack(context, builder, kind, args[0])


def _from_sequence(values: Any) -> Any:
    return np.asarray(values)


@by_types
def ready(array: Any, dtype: Any) -> Any:
    """A contiguous array of that dtype, copied only if need be. None stays None."""
    if array == types.none or (array.dtype == dtype.dtype and array.layout == "C"):
        return lambda array, dtype: array
    if array.dtype == dtype.dtype:
        return lambda array, dtype: np.ascontiguousarray(array)

    def converted(array: Any, dtype: Any) -> Any:
        result = np.empty(array.shape, dtype)
        for i, value in enumerate(array.flat):
            data_of(result)[i] = value
        return result

    return converted


def _data(context: Any, builder: Any, kind: Any, array: Any, pointer: Any) -> Any:
    data = cgutils.voidptr_t(None) if kind == types.none else data_pointer(context, builder, kind, array)
    return builder.bitcast(data, context.get_value_type(pointer))


@intrinsic
def pointer_to(typing_context: Any, array: Any, dtype: Any) -> Any:
    """To the data as that dtype, or null for None. `keep` the array for as long as the pointer is in use."""
    pointer = PointerType(dtype.dtype)
    return pointer(array, dtype), lambda context, builder, _, args: _data(context, builder, array, args[0], pointer)


@intrinsic
def addresses(typing_context: Any, *arrays: Any) -> Any:
    """The same for each of several arrays, as bytes."""
    result = types.UniTuple(BYTES, len(arrays))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        each = zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True)
        return context.make_tuple(builder, result, [_data(context, builder, *array, BYTES) for array in each])

    return result(types.StarArgTuple.from_types(arrays)), codegen


@intrinsic
def keep(typing_context: Any, arrays: Any) -> Any:
    """Numba frees an array after its last use, which a pointer to its data is not."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


@by_types
def destination(out: Any, source: Any, first: Any, second: Any, third: Any) -> Any:
    """Where the kernel writes a result like `source`, while it reads the others too. `deliver` then fills `out`."""
    if out == types.none:
        return lambda out, source, first, second, third: np.empty(source.shape, source.dtype)
    contiguous = out.layout == "C"

    def own_or_new(out: Any, source: Any, first: Any, second: Any, third: Any) -> Any:
        check_shape("out", out, source.shape)
        if not contiguous and out.size:
            check_unbroadcast("out", out)
        if not writes_safely(out, source, first, second, third):
            return np.empty(source.shape, source.dtype)
        return ready(out, source.dtype)

    return own_or_new


@by_types
def deliver(result: Any, out: Any) -> Any:
    """`out`, filled from `result` unless they are one array; `result` if there is no `out`."""

    def fill(result: Any, out: Any) -> Any:
        if address_of(data_of(out)) != address_of(data_of(result)):
            for i, index in enumerate(np.ndindex(out.shape)):
                out[index] = data_of(result)[i]
            keep(result)
        return out

    return (lambda result, out: result) if out == types.none else fill


@helper
def rows_of(array: Any) -> int:
    count = 1
    for axis in range(array.ndim - 1):
        count *= array.shape[axis]
    return count
