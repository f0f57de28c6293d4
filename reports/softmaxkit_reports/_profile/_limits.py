"""The hardware's limits: how fast bare loops move bytes, and how fast BLAS multiplies."""

from functools import partial

import numba
import numpy as np
import psutil
from threadpoolctl import threadpool_info

from .._operations._table import DTYPES
from .._operations._workloads import Array, Call, Cost
from .._results._records import Limits
from ._pools import settle
from ._timing import Stopwatch, race

# From the first level of cache to well past the last.
_WORKING_SETS = (2**15, 2**19, 2**23, 2**26, 2**29)
_MATRIX_SIDE = 1_024
PRODUCT_FLOPS = 2 * _MATRIX_SIDE**3
_CACHE_LINE = 64
_ROUNDS = 4
_PRODUCT_ROUNDS = 6


@numba.njit(nogil=True, fastmath=False)
def _stream(source: Array, destination: Array) -> int:
    """Copy the words, or only read them if the destination is empty."""
    seen = 0
    if len(destination):
        for i in range(len(source)):
            destination[i] = source[i]
    else:
        for i in range(len(source)):
            seen ^= source[i]
    return seen


@numba.njit(nogil=True, fastmath=False, parallel=True)
def _stream_in_parallel(source: Array, destination: Array, results: Array) -> None:
    part = -(-len(source) // (8 * len(results))) * 8
    for i in numba.prange(len(results)):
        results[i] = _stream(source[i * part : (i + 1) * part], destination[i * part : (i + 1) * part])


def stream_watches(working_set: int, *, write: bool) -> list[Stopwatch]:
    """Ways to copy, or only to read, within `working_set` bytes. The fastest of them is the limit."""
    words = max(1, working_set // (16 if write else 8))
    source, destination = _aligned(words), _aligned(words * write)
    calls: list[Call] = [partial(_stream, source, destination)]
    if write:
        calls.append(partial(np.copyto, destination, source))
    if (threads := numba.get_num_threads()) > 1:
        calls.append(partial(_stream_in_parallel, source, destination, np.empty(threads, np.int64)))
    for call in calls:
        call()
    return [Stopwatch(call) for call in calls]


def limit_of(cost: Cost, stream_seconds: float, flops_per_second: float) -> tuple[float, str]:
    """The least time for this work and what sets it, given the time to stream through its working set."""
    moving = stream_seconds * cost.bytes / cost.working_set
    return max((moving, "copy" if is_copy(cost) else "read"), (cost.flops / flops_per_second, "multiply-add"))


def is_copy(cost: Cost) -> bool:
    """Whether the traffic is more like a copy than like a read."""
    return cost.written > cost.read / 4


def measure_limits() -> Limits:
    def rates(write: bool) -> tuple[float, ...]:
        return tuple(size / _fastest(stream_watches(size, write=write)) for size in _WORKING_SETS)

    settle()
    load = psutil.cpu_percent(interval=0.25) / 100
    flops = {dtype: PRODUCT_FLOPS / _fastest([product_watch(dtype)], _PRODUCT_ROUNDS) for dtype in DTYPES}
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'kernel unknown')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    threads = numba.get_num_threads()
    return Limits(threads, _WORKING_SETS, rates(True), rates(False), flops, ", ".join(sorted(blas)), load)


def _fastest(watches: list[Stopwatch], rounds: int = _ROUNDS) -> float:
    race(watches, rounds)
    return min(watch.seconds for watch in watches)


def product_watch(dtype: str) -> Stopwatch:
    a = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE)).astype(dtype)
    return Stopwatch(partial(np.matmul, a, a.copy(), out=a.copy()))


def _aligned(words: int) -> Array:
    buffer = np.ones(words + _CACHE_LINE // 8, np.int64)
    start = -buffer.ctypes.data % _CACHE_LINE // 8
    return buffer[start : start + words]
