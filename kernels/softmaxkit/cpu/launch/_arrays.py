"""Convert arrays to and from what the kernels read: contiguous, and in the machine's byte order."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._calls import Form
from ..._dtypes import FLOAT16, FLOAT32, FLOAT64, compute_dtype, is_half, name_of, result_dtype
from .. import _tuning
from ..linear._matrix import transpose
from ..simd._elements import cast_kernel

Array = NDArray[Any]

BYTE = np.dtype(np.uint8)
# A product with one of these makes a NumPy number in a third of the time that its constructor takes.
_ONES = {dtype: dtype.type(1) for dtype in (FLOAT16, FLOAT32, FLOAT64)}


def is_ready(form: Form | None, dtype: np.dtype) -> bool:
    return form is None or (form.dtype == dtype and form.contiguous)


def shared_dtype(first: Form, second: Form | None) -> np.dtype:
    """In which a kernel reads both. Rounding the second to 16 bits would lose digits that count."""
    same = second is None or name_of(second.dtype) == name_of(first.dtype)
    return result_dtype(first.dtype) if same else compute_dtype(first.dtype)


def ready(array: Any, dtype: np.dtype) -> Any:
    """The array itself, or a contiguous copy in that dtype. None stays None."""
    return array if array is None or (array.dtype == dtype and array.flags.c_contiguous) else converted(array, dtype)


def converted(array: Array, dtype: np.dtype) -> Array:
    return assign(np.empty(array.shape, dtype), array)


def with_zero_row(array: Array) -> Array:
    result = np.zeros((2, *array.shape[1:]), array.dtype)
    result[1:] = array
    return result


def assign(out: Array, source: Any) -> Array:
    """`out[...] = source`, through a vector kernel where that converts 16-bit floats or transposes."""
    source = np.asarray(source)
    if name_of(out.dtype) == name_of(source.dtype) == "bfloat16":
        _bits(out)[...] = _bits(source)
    elif out.dtype != source.dtype and (is_half(out.dtype) or is_half(source.dtype)):
        _convert_halves(out, source)
    elif out.size >= _tuning.TRANSPOSE_MIN_ELEMENTS and _transposes(*(pair := (out.squeeze(), source.squeeze()))):
        rows, columns = (array.strides[axis] // out.itemsize for axis, array in enumerate(pair))
        transpose(out.dtype).entry(source, columns, out, rows, *pair[0].shape[::-1])
    else:
        out[...] = source
    return out


def _bits(array: Array) -> Array:
    return array.view(np.dtype(np.uint16).newbyteorder("=" if array.dtype.isnative else "S"))


def _convert_halves(out: Array, source: Array) -> None:
    """By way of float32, a stage at a time."""
    for index in stages(out.shape, out.ndim):
        values, place = source[index], out[index]
        if is_half(values.dtype):
            bits, values = np.asarray(_bits(values), np.uint16, order="C"), np.empty(values.shape, FLOAT32)
            cast_kernel("float32", name_of(source.dtype)).entry(values, bits, values.size)
        if is_half(place.dtype) and (values.dtype == FLOAT32 or place.dtype.kind != "f"):
            bits, values = np.empty(place.shape, np.uint16), np.asarray(values, FLOAT32, order="C")
            cast_kernel(name_of(place.dtype), "float32").entry(bits, values, values.size)
            place, values = _bits(place), bits
        place[...] = values


def _transposes(out: Array, source: Array) -> bool:
    return (
        out.ndim == 2
        and out.dtype == source.dtype in (FLOAT32, FLOAT64)
        and out.strides[1] == source.strides[0] == out.itemsize
        and len(out) >= 4
        and out.flags.aligned
        and source.flags.aligned
    )


def rounded(values: Any, dtype: np.dtype) -> Any:
    """A number or an array in the result's dtype. What is too large for it becomes inf."""
    # Within float16's normal range, no warning needs silencing.
    if type(values) is float and (1e-4 < values < 6e4 or values == 0) and (one := _ONES.get(dtype)):
        return one * values
    with np.errstate(over="ignore", under="ignore"):
        array = np.asarray(values)
        return (array if array.dtype == dtype else converted(array, dtype))[()]


def pieces(index: Any, *arrays: Any) -> list[Any]:
    return [None if array is None else array[index] for array in arrays]


def stages(shape: tuple[int, ...], n_axes: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut the first `n_axes` axes into nearly equal pieces, small enough to convert in the cache."""
    if not n_axes or math.prod(shape) <= _tuning.STAGED_ELEMENTS:
        yield (...,)
        return
    axis = next((i for i in range(n_axes) if math.prod(shape[i + 1 :]) <= _tuning.STAGED_ELEMENTS), n_axes - 1)
    count = min(shape[axis], -(-math.prod(shape[axis:]) // _tuning.STAGED_ELEMENTS))
    for outer in np.ndindex(shape[:axis]):
        for ends in pairwise(shape[axis] * i // count for i in range(count + 1)):
            yield (*(slice(i, i + 1) for i in outer), slice(*ends), ...)
