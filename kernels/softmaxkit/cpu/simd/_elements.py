"""Read and convert elements of any real dtype, including those that Numba does not know."""

import functools
import sys
from typing import Any

import numpy as np
from numba import types

from ..._dtypes import is_half, name_of
from ..runtime._compile import Kernel
from ..runtime._pointers import BYTES
from ._flow import spans
from ._half import floats_at, widened
from ._tracing import traced
from ._values import Pointer, Value, call_llvm, lanes_of, maximum, minimum, select


def element(start: Pointer, index: Any, stored: np.dtype, dtype: np.dtype) -> Value:
    """start[index], for elements of `stored`, as a float of `dtype`."""
    address = start + index * stored.itemsize
    if stored.itemsize > 8:
        return _long_double(address, stored).to(dtype)
    bits = _word(address, stored.itemsize, stored.isnative)
    if is_half(stored):
        return widened(bits, name_of(stored)).to(dtype)
    if stored.kind == "f":
        return bits.view(f"f{stored.itemsize}").to(dtype)
    return bits.to(dtype) if stored.kind == "i" else bits.unsigned(dtype)


def _word(address: Pointer, size: int, native: bool) -> Value:
    word = Pointer.at(address.number(), f"i{size}")[0].parts[0]
    return Value([word if native else call_llvm(f"llvm.bswap.i{8 * size}", word.type, word)])


def _long_double(address: Pointer, stored: np.dtype) -> Value:
    """Rounded to float64, from x86's 80 bits, IEEE's 128, or POWER's pair of doubles."""
    digits = np.finfo(np.longdouble).nmant
    if digits not in (63, 112):
        return _word(address, 8, stored.isnative).view(np.float64)
    low, high = (_word(address + offset, 8, stored.isnative) for offset in (0, 8))
    if stored.isnative != (sys.byteorder == "little"):
        low, high = high, low
    head, fraction = high, low | -(2**63)
    if digits == 112:
        # The lowest bit remembers any that were dropped, so that rounding to 53 bits breaks ties rightly.
        head, fraction = high >> 48, high << 15 | low >> 49 & 0x7FFF | (low << 15 != 0).to(np.int64) | -(2**63)
    exponent = minimum(maximum((head & 0x7FFF) - 16383 - 63, -2000), 2000)
    value = fraction.unsigned(np.float64)
    for piece in (exponent >> 1, exponent - (exponent >> 1)):
        value = value * (piece + 1023 << 52).view(np.float64)
    value = select((head & 0x7FFF == 0x7FFF) & (fraction << 1 != 0), np.nan, value)
    return select(head & 0x8000 != 0, -value, value)


def copy_floats(target: Pointer, source: Pointer, count: Value) -> None:
    """Either may hold 16-bit floats."""
    width = lanes_of(source.dtype)
    for i, registers, mask in spans(0, count, width, 1):
        (target + i).store((source + i).load(width, registers, mask), mask)


@functools.cache
def cast_kernel(target_name: str, source_name: str) -> Kernel:
    """`(target, source, size)`, between float32 and a 16-bit float. NumPy's casts take longer than a softmax."""

    @traced()
    def apply(target: Pointer, source: Pointer, size: Value) -> None:
        copy_floats(floats_at(target, target_name, may_flush=False), floats_at(source, source_name), size)

    def cast(target: Any, source: Any, size: int) -> None:
        apply(target, source, size)

    return Kernel(cast, types.void(BYTES, BYTES, types.int64), f"{target_name}_{source_name}")


def add_floats(target: Pointer, source: Pointer, count: Value) -> None:
    """target += source, in the wider of their dtypes."""
    dtype = np.promote_types(target.dtype, source.dtype)
    width = lanes_of(dtype)
    for i, _, mask in spans(0, count, width, 1):
        first, second = ((array + i).load(width, mask=mask).to(dtype) for array in (target, source))
        (target + i).store((first + second).to(target.dtype), mask)
