"""float16, as its bits. Numba has no such type, and NumPy's casts take far longer than a softmax."""

from typing import Any

import numpy as np
from numba import types

from ..runtime._compile import inlined, kernel
from ..runtime._pointers import PointerType

_BIAS_GAP = 127 - 15
_HALVES, _FLOATS = PointerType(types.uint16), PointerType(types.float32)


@inlined
def from_half(bits: Any) -> Any:
    magnitude = bits & 0x7FFF
    # Infinity and NaN take the gap twice, which brings them to the top exponent.
    exponent_gap = 2 * _BIAS_GAP if magnitude >= 0x7C00 else _BIAS_GAP
    normal = np.uint32((magnitude << 13) + (exponent_gap << 23)).view(np.float32)
    value = np.float32(np.int32(magnitude)) * np.float32(2.0**-24) if magnitude < 0x400 else normal
    return -value if bits & 0x8000 else value


@inlined
def _to_half(value: Any) -> Any:
    """Rounds to the nearest, and to even on a tie."""
    size = abs(value)
    magnitude = np.float32(size).view(np.uint32)
    # Next to 0.5, float32's last place is float16's smallest step, so the addition does the rounding.
    subnormal = np.float32(size + np.float32(0.5)).view(np.uint32) & 0x7FF
    normal: Any = min((magnitude - (_BIAS_GAP << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
    bits = 0x7E00 if np.isnan(size) else subnormal if size < np.float32(2.0**-14) else normal
    return np.uint16(bits | np.float32(value).view(np.uint32) >> 16 & 0x8000)


@kernel(lambda: types.void(_HALVES, _FLOATS, types.int64))
def widen(halves: Any, out: Any, size: int) -> None:
    for i in range(size):
        out[i] = from_half(halves[i])


@kernel(lambda: types.void(_FLOATS, _HALVES, types.int64))
def narrow(floats: Any, out: Any, size: int) -> None:
    for i in range(size):
        out[i] = _to_half(floats[i])
