"""Turn users' arrays into what the CPU kernels trust: contiguous, native, and float32 or float64."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..cpu import _tuning
from ..cpu.linear._matrix import transpose
from ..cpu.simd import _half

Array = NDArray[Any]

FLOAT16, FLOAT32, FLOAT64, INT64 = map(np.dtype, (np.float16, np.float32, np.float64, np.int64))
NATIVE = frozenset({FLOAT32, FLOAT64})


def real_array(name: str, value: Any) -> Array:
    if type(value) is not np.ndarray:
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; fill it first (a logit of -inf masks its class)")
        if hasattr(value, "tocsr"):
            raise TypeError(f"{name} is a sparse matrix; convert it with .toarray()")
        value = np.asarray(value)
    if value.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {value.dtype}")
    return value


def result_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f" and dtype.itemsize <= 4:
        return FLOAT32 if dtype.itemsize == 4 else FLOAT16
    return FLOAT64


def compute_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else FLOAT64


def is_ready(array: Array, dtype: np.dtype) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous


def check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}")


def writable(name: str, array: Any) -> Array:
    """An array of floats that is to be changed in place."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} is written in place, so it must be a NumPy array, not {type(array).__name__}")
    array = real_array(name, array)
    if array.dtype.kind != "f" or array.dtype.itemsize > 8:
        raise TypeError(f"{name} is written in place, so it must be float16, float32 or float64, not {array.dtype}")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return array


def writable_like(name: str, array: Any, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    array = writable(name, array)
    check_shape(name, array, shape)
    if array.dtype.itemsize != dtype.itemsize:
        raise TypeError(f"{name} has dtype {array.dtype}; expected {dtype}")
    return array


def may_overlap(a: Array, b: Array) -> bool:
    # Two arrays that own their memory are told apart without a call into NumPy.
    return a is b or ((a.base is not None or b.base is not None) and np.may_share_memory(a, b))


def fits(out: Any, source: Array) -> bool:
    """Whether a kernel can write `out` as it stands, while it reads a ready `source` element by element."""
    return (
        type(out) is ndarray
        and out.shape == source.shape
        and out.dtype == source.dtype
        and out.flags.carray
        and (out is source or not may_overlap(out, source))
    )


def is_plain(array: Any) -> bool:
    """The common input, which needs no conversion and is worth a short cut when it is small."""
    return type(array) is ndarray and array.dtype in NATIVE and array.flags.c_contiguous and array.size > 0


def overlaps_out_of_step(a: Array, b: Array) -> bool:
    """Whether writing an element of one might change a different element of the other."""
    if a is b or not may_overlap(a, b):
        return False
    return (a.ctypes.data, a.strides, a.dtype) != (b.ctypes.data, b.strides, b.dtype)


def destination(out: Any, source: Array, dtype: np.dtype, *others: Array | None) -> Array:
    """A contiguous array for a result shaped like `source`: `out` itself, where writing to it at once is safe."""
    if out is not None:
        out = writable_like("out", out, source.shape, dtype)
        clashes = any(other is not None and may_overlap(out, other) for other in others)
        if is_ready(out, dtype) and not clashes and not overlaps_out_of_step(out, source):
            return out
    return np.empty(source.shape, dtype)


def deliver(result: Array, out: Any) -> Any:
    if out is None:
        return result if result.ndim else result[()]
    if not may_overlap(result, np.asarray(out)):
        out[...] = result
    return out


def assign(out: Array, source: Array) -> Array:
    """`out[...] = source`, through the vector kernel where that is a transposition."""
    item = out.itemsize
    transposes = out.ndim == 2 and out.dtype == source.dtype in NATIVE and out.strides[1] == source.strides[0] == item
    if (
        transposes
        and out.size >= _tuning.TRANSPOSE_MIN_ELEMENTS
        and len(out) >= 4
        and out.flags.aligned
        and source.flags.aligned
    ):
        transpose(out.dtype).entry(source, source.strides[1] // item, out, out.strides[0] // item, *source.shape[::-1])
    else:
        out[...] = source
    return out


def converted(array: Array, dtype: np.dtype) -> Array:
    """A contiguous copy in that dtype."""
    result = np.empty(array.shape, dtype)
    if is_ready(array, FLOAT16) and dtype == FLOAT32:
        _half.widen().entry(array, result, array.size)
    else:
        assign(result.squeeze(), array.squeeze())
    return result


def round_into(out: Array, values: Array) -> None:
    """Contiguous results into a contiguous array of the result's dtype."""
    if out.dtype == FLOAT16:
        _half.narrow().entry(values, out, out.size)
    else:
        out[...] = values


def stages(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut the first axis into nearly equal pieces that are small enough to convert in the cache."""
    count = min(shape[0], -(-math.prod(shape) // _tuning.STAGED_ELEMENTS)) or 1
    return (slice(*ends) for ends in pairwise(shape[0] * i // count for i in range(count + 1)))
