"""Loops that only move cache lines, or only multiply and add.

They are written in LLVM's instructions, since a compiler would delete or reshape work that has no result.
"""

from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._arrays import Array

LINE = 64
# The longest array advances this many lines at a time, and the others in proportion.
_STEP_LINES = 16
# Enough independent sums to fill two pipelines, and few enough for sixteen registers.
_SUMS = 12
# A vector wider than the registers is split and spills, so each width is tried: a number's bytes, and a vector's.
VECTORS = tuple((number, vector) for number in (4, 8) for vector in (16, 32, 64))


@intrinsic
def _read_line(context: Any, address: Any) -> Any:
    """One word brings its whole line. An atomic load is never dropped or gathered."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], ir.IntType(64).as_pointer()), "monotonic", 8)

    return types.int64(types.intp), build


@intrinsic(prefer_literal=True)
def _write_line(context: Any, address: Any, word: Any, past_cache: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = ir.VectorType(ir.IntType(64), LINE // 8)
        value = builder.insert_element(line([1] * line.count), args[1], ir.IntType(32)(0))
        store = builder.store(value, builder.inttoptr(args[0], line.as_pointer()), align=LINE)
        if past_cache.literal_value:
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.intp, types.int64, past_cache), build


@numba.njit(nogil=True, fastmath=False)
def move(start: int, read: int, written: int, updated: int, regions: int, past_cache: bool) -> None:
    """Read, write and update so many lines, which follow each other from the address `start`.

    Several regions of each are walked in turn, since a core fetches faster from several places at once.
    """
    steps = max(read, written, updated) // (_STEP_LINES * regions) + 1
    share = 1 / (steps * regions)
    for turn in range(steps):
        for region in range(regions):
            step = region * steps + turn
            low, high = step * share, (step + 1) * share
            for line in range(int(low * read), int(high * read)):
                _read_line(start + line * LINE)
            for line in range(read + int(low * updated), read + int(high * updated)):
                _write_line(start + line * LINE, _read_line(start + line * LINE), False)
            for line in range(read + updated + int(low * written), read + updated + int(high * written)):
                if past_cache:
                    _write_line(start + line * LINE, 0, True)
                else:
                    _write_line(start + line * LINE, 0, False)


@numba.njit(nogil=True, fastmath=False, parallel=True)
def move_on_threads(threads: int, start: int, read: int, written: int, updated: int, regions: int, past: bool) -> None:
    read, written, updated = read // threads, written // threads, updated // threads
    for thread in numba.prange(threads):
        move(start + thread * (read + written + updated) * LINE, read, written, updated, regions, past)


@intrinsic
def _multiply_add(context: Any, vector: Any, count: Any, address: Any) -> Any:
    """`count` multiply-adds of each of the sums, in the kind of vector that has this position in VECTORS."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for position, (number_bytes, vector_bytes) in enumerate(VECTORS):
            with builder.if_then(builder.icmp_signed("==", args[0], args[0].type(position))):
                number, lanes = ir.FloatType() if number_bytes == 4 else ir.DoubleType(), vector_bytes // number_bytes
                kind = ir.VectorType(number, lanes)
                name = f"llvm.fmuladd.v{lanes}f{8 * number_bytes}"
                fused = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
                factor = builder.load(builder.inttoptr(args[2], kind.as_pointer()), align=4)
                sums = [cgutils.alloca_once_value(builder, kind([i + 1.0] * lanes)) for i in range(_SUMS)]
                with cgutils.for_range(builder, args[1]):
                    for total in sums:
                        builder.store(builder.call(fused, [factor, factor, builder.load(total)]), total)
                whole = reduce(builder.fadd, map(builder.load, sums))
                builder.store(builder.fmul(whole, factor), builder.inttoptr(args[2], kind.as_pointer()), align=4)

    return types.void(types.intp, types.intp, types.intp), build


@numba.njit(nogil=True, fastmath=False, parallel=True)
def multiply_add_on_threads(vector: int, count: int, zeros: Array) -> None:
    """Each thread takes its factors from its row of `zeros`, and leaves zeros there."""
    for thread in numba.prange(len(zeros)):
        _multiply_add(vector, count, zeros[thread].ctypes.data)


def flops_of(vector: int, count: int) -> int:
    number_bytes, vector_bytes = VECTORS[vector]
    return 2 * _SUMS * count * vector_bytes // number_bytes
