"""The primitives for Numba's simulator, which has no pointers, shuffles or intrinsics.

They check what hardware would punish: bounds, alignment, and a collective that not every lane joins.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .._tuning import WARP, WARP_ROWS
from ..runtime._arrays import ITEMSIZE, PACK_BYTES
from ..runtime._queue import storage_dtype

int32 = int64 = int
float32, float64 = np.float32, np.float64
log1p = np.log1p
stepping = range
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
# A wait this long, in seconds, means that some thread will never arrive.
PATIENCE = 600


def device(function: Callable[..., Any]) -> Any:
    return function


inlined = device


class DevicePointer:
    __slots__ = ("memory", "offset")

    def __init__(self, memory: Any, offset: int = 0) -> None:
        self.memory, self.offset = memory, offset

    def __add__(self, count: int) -> "DevicePointer":
        return type(self)(self.memory, self.offset + int(count))

    def __getitem__(self, index: int) -> Any:
        index += self.offset
        if index < 0:
            raise IndexError("load before the start of an array")
        return self.memory[index]

    def __setitem__(self, index: int, value: Any) -> None:
        index += self.offset
        if index < 0:
            raise IndexError("store before the start of an array")
        self.memory[index] = value


class IntegerPointer(DevicePointer):
    """Numba widens integers before it computes with them, and NumPy does not."""

    def __getitem__(self, index: int) -> Any:
        return int(super().__getitem__(index))


class Float16Pointer(DevicePointer):
    def __getitem__(self, index: int) -> Any:
        return float32(super().__getitem__(index))


class BFloat16Pointer(DevicePointer):
    def __getitem__(self, index: int) -> Any:
        return np.uint32(int(super().__getitem__(index)) << 16).view(float32)

    def __setitem__(self, index: int, value: Any) -> None:
        bits = int(float32(value).view(np.uint32))
        to_nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        super().__setitem__(index, to_nearest_even if value == value else 0x7FFF)


def pointer_to(memory: Any, dtype: str, offset: int = 0) -> DevicePointer:
    kinds = {"float16": Float16Pointer, "bfloat16": BFloat16Pointer, "float32": DevicePointer, "float64": DevicePointer}
    return kinds.get(dtype, IntegerPointer)(memory, offset)


class Block:
    """What the threads of one simulated block share."""

    def __init__(self, blocks: int, threads: int, shared_bytes: int) -> None:
        self.blocks, self.threads = blocks, threads
        # All ones read as NaN, so a load before the store shows.
        self.memory = np.full(shared_bytes, 0xFF, np.uint8)
        self.barrier = threading.Barrier(threads, timeout=PATIENCE)
        self.warps = [Warp() for _ in range(threads // WARP)]

    def abort(self) -> None:
        for meeting in (self.barrier, *(warp.barrier for warp in self.warps)):
            meeting.abort()


class Warp:
    def __init__(self) -> None:
        self.offered: list[Any] = [None] * WARP
        self.barrier = threading.Barrier(WARP, self._collect, PATIENCE)

    def _collect(self) -> None:
        self.collected = np.array(self.offered)

    def gather(self, lane: int, value: Any) -> Any:
        self.offered[lane] = value
        self.barrier.wait()
        return self.collected


# The simulator's launcher sets `block`, `block_index` and `index` for each thread.
this_thread = threading.local()


def thread_index() -> int:
    return this_thread.index


def block_index() -> int:
    return this_thread.block_index


def block_size() -> int:
    return this_thread.block.threads


def grid_size() -> int:
    return this_thread.block.blocks


def barrier() -> None:
    this_thread.block.barrier.wait()


def present(pointer: DevicePointer) -> bool:
    return pointer.memory is not None


def pinned(pointer: DevicePointer) -> DevicePointer:
    return pointer


def prefetch(pointer: DevicePointer) -> None:
    pointer[0]


def registers(dtype: str, count: int) -> Callable[[], DevicePointer]:
    return lambda: pointer_to(np.full(count * ITEMSIZE[dtype], 0xFF, np.uint8).view(storage_dtype(dtype)), dtype)


def shared(dtype: str) -> Callable[[int], DevicePointer]:
    return lambda offset: pointer_to(this_thread.block.memory[offset:].view(storage_dtype(dtype)), dtype)


def pack_mover(
    width: int, aligned_target: bool, aligned_source: bool
) -> Callable[[DevicePointer, DevicePointer], None]:
    def move(target: DevicePointer, source: DevicePointer) -> None:
        for pointer, aligned in (target, aligned_target), (source, aligned_source):
            if aligned and pointer.offset * pointer.memory.itemsize % PACK_BYTES:
                raise ValueError("misaligned 16-byte access")
        for i in range(width):
            target[i] = source[i]

    return move


def chunk_picker(values: int, chunks: int) -> Callable[[DevicePointer, DevicePointer, int], None]:
    def pick(target: DevicePointer, source: DevicePointer, chunk: int) -> None:
        for i in range(values):
            target[i] = source[chunk * values + i]

    return pick


def fmax(a: Any, b: Any) -> Any:
    return b if b > a or a != a else a


def fmin(a: Any, b: Any) -> Any:
    return b if b < a or a != a else a


def fma(a: Any, b: Any, c: Any) -> Any:
    """The product is exact for float32, and for float64 as good as the platform's long double."""
    return float32(float(a) * float(b) + float(c)) if type(a) is float32 else float64(np.longdouble(a) * b + c)


def exp2(a: Any) -> Any:
    result = np.exp2(a)
    return float32(0) if result < SMALLEST_NORMAL else result


def reciprocal(a: Any) -> Any:
    return 1 / a


def low_bits_as_exponent(value: Any) -> Any:
    return (value.view(np.uint64) << np.uint64(52)).view(float64)


def without_fraction(value: Any) -> Any:
    return np.ldexp(0.5, np.frexp(value)[1])


def _group(value: Any, lanes: int) -> Any:
    """The values of this thread's group of lanes."""
    warp, lane = divmod(this_thread.index, WARP)
    first = lane - lane % lanes
    return this_thread.block.warps[warp].gather(lane, value)[first : first + lanes]


def warp_barrier() -> None:
    _group(0, WARP)


def _butterfly_sum(values: Any) -> Any:
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return values[0]


def warp_max(value: Any, lanes: int) -> Any:
    return np.fmax.reduce(_group(value, lanes)) if lanes > 1 else value


def warp_sums(a: Any, b: Any, lanes: int) -> tuple[Any, Any]:
    return tuple(_butterfly_sum(_group((a, b), lanes))) if lanes > 1 else (a, b)


@functools.cache
def warp_row_summer(width: int) -> Callable[[DevicePointer], None]:
    def sum_rows(values: DevicePointer) -> None:
        totals = _butterfly_sum(_group(values.memory, WARP)).reshape(WARP_ROWS, width)
        values.memory[:width] = totals[this_thread.index % WARP * WARP_ROWS // WARP]

    return sum_rows
