"""float16 and bfloat16, converted in registers. Numba has neither type, so they travel as their bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from .._instruction_set import FEATURES, IS_ARM
from ._values import Pointer, Value, builder, call_llvm, minimum, select

_BIAS_GAP = 127 - 15
# Without the instructions LLVM would call a library that Numba does not link.
_CONVERTS_FLOAT16 = "+f16c" in FEATURES or IS_ARM


class _BFloatType(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def _shaped(element: Any, like: Value) -> Any:
    return ir.VectorType(element, like.width) if like.width else element


def widened(bits: Value, name: str) -> Value:
    if name == "bfloat16":
        return (bits.unsigned(np.int32) << 16).view(np.float32)
    if _CONVERTS_FLOAT16:
        halves = (builder().bitcast(part, _shaped(ir.HalfType(), bits)) for part in bits.parts)
        return Value([builder().fpext(part, _shaped(ir.FloatType(), bits)) for part in halves])
    signed = bits.to(np.int32)
    size = signed & 0x7FFF
    # Infinity and NaN take the gap twice, which brings them to the top exponent.
    normal = (size << 13) + (_BIAS_GAP << 23)
    normal = select(size >= 0x7C00, normal + (_BIAS_GAP << 23), normal)
    subnormal = (size.to(np.float32) * 2.0**-24).view(np.int32)
    return (select(size < 0x400, subnormal, normal) | signed & -(2**31)).view(np.float32)


def narrowed(values: Value, name: str, may_flush: bool = False) -> Value:
    """Rounds to the nearest, and to even on a tie. If it `may_flush`, a subnormal bfloat16 may become 0."""
    bits, shorts = values.view(np.int32), _shaped(ir.IntType(16), values)
    if name == "bfloat16" and may_flush and "+avx512bf16" in FEATURES and values.width == 16:
        instruction, returns = "llvm.x86.avx512bf16.cvtneps2bf16.512", _shaped(_BFloatType(), values)
        return Value([builder().bitcast(call_llvm(instruction, returns, part), shorts) for part in values.parts])
    if name == "bfloat16":
        return select(values != values, 0x7FC0, bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(np.int16)
    if _CONVERTS_FLOAT16:
        halves = (builder().fptrunc(part, _shaped(ir.HalfType(), values)) for part in values.parts)
        return Value([builder().bitcast(part, shorts) for part in halves])
    size = bits & 0x7FFFFFFF
    # Next to 0.5, float32's last place is float16's smallest step, so the addition does the rounding.
    subnormal = (abs(values) + 0.5).view(np.int32) & 0x7FF
    normal = minimum(size - (_BIAS_GAP << 23) + 0xFFF + (size >> 13 & 1) >> 13, 0x7C00)
    result = select(values != values, 0x7E00, select(abs(values) < 2.0**-14, subnormal, normal))
    return (result | bits >> 16 & 0x8000).to(np.int16)


class HalfPointer(Pointer):
    """16-bit floats that load and store as float32."""

    def __init__(self, bits: Pointer, name: str, may_flush: bool) -> None:
        self.address, self.dtype = bits.address, np.dtype(np.float32)
        self._bits, self._name, self._may_flush = bits, name, may_flush

    def __add__(self, count: Any) -> Pointer:
        return HalfPointer(self._bits + count, self._name, self._may_flush)

    def __getitem__(self, index: Any) -> Value:
        return widened(self._bits[index], self._name)

    def load(self, width: int, registers: int = 1, mask: Value | None = None, fill: float = 0) -> Value:
        values = widened(self._bits.load(width, registers, mask), self._name)
        return select(mask, values, fill) if mask is not None and fill else values

    def store(self, vector: Value, mask: Value | None = None) -> None:
        self._bits.store(narrowed(vector, self._name, self._may_flush), mask)

    def prefetch(self, count: int = 1, level: int = 1) -> None:
        self._bits.prefetch(count, level)


def floats_at(address: Pointer, name: str, may_flush: bool = True) -> Pointer:
    """The address as one of floats, of the dtype with that name."""
    if name in ("float16", "bfloat16"):
        return HalfPointer(Pointer.at(address.number(), np.int16), name, may_flush)
    return Pointer.at(address.number(), name)
