"""The hardware's limits: how fast bare loops move bytes, and how fast the vector units multiply and add."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product

import numba
import numpy as np
import psutil
from threadpoolctl import threadpool_info

from .._arrays import DTYPES, Call
from .._operations._costs import Cost
from .._results._records import BEST_SEEN, Limits, Timing
from . import _bare_loops as loops
from ._pools import settle, spread_out
from ._timing import Stopwatch, host_seconds, race

# From the first level of cache to well past the last.
_WORKING_SETS = (2**15, 2**19, 2**23, 2**26, 2**29)
_MATRIX_SIDE = 1_024
_ROUNDS = 4
# The width of vector is chosen once for the whole run, so its trial is the longer.
_TRIAL_SECONDS, _WIDTH_TRIAL_SECONDS = 0.003, 0.1
# About a millisecond's worth, beside which the start of the threads is nothing.
_MULTIPLY_ADDS = 400_000


class BareWork:
    """An operation's traffic and its multiply-adds, each done alone. Race `watches`, then ask for the `limit`."""

    def __init__(self, cost: Cost, dtype: str) -> None:
        self._cost = cost
        arithmetic, self._flops = _arithmetic("float64" if dtype == "float64" else "float32")
        self.watches = [Stopwatch(_traffic(cost)), Stopwatch(arithmetic)]

    def limit(self) -> tuple[float, str]:
        """The least time, as if the two overlapped fully, and what sets it."""
        cost, (traffic, arithmetic) = self._cost, self.watches
        computing = arithmetic.seconds * (cost.flops + cost.exp_flops) / self._flops
        moving = "copy" if cost.written + cost.updated > cost.read / 4 else "read"
        return max((traffic.seconds, moving), (computing, "multiply-add" if cost.flops > cost.exp_flops else "exp"))


def unpassed(seconds: float, cause: str, timings: Sequence[Timing]) -> tuple[float, str]:
    """A right result in less time proves that the hardware allows it. That time is then the limit, and is named so."""
    return min([(seconds, cause), *((timing.seconds, BEST_SEEN) for timing in timings if timing.seconds)])


def measure_limits() -> Limits:
    def rates(written_share: float) -> tuple[float, ...]:
        costs = (Cost(int(size * (1 - written_share)), int(size * written_share)) for size in _WORKING_SETS)
        return tuple(cost.bytes / _seconds(_traffic(cost)) for cost in costs)

    settle()
    load, before = psutil.cpu_percent(interval=0.25) / 100, psutil.cpu_times()
    products = {dtype: 2 * _MATRIX_SIDE**3 / _seconds(_product(dtype)) for dtype in DTYPES}
    peak = {dtype: _arithmetic(dtype)[1] / _seconds(_arithmetic(dtype)[0]) for dtype in DTYPES}
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'kernel unknown')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    names = ", ".join(sorted(blas))
    copy, read, after = rates(0.5), rates(0), psutil.cpu_times()
    # The time that a virtual machine's host gave to others, which Linux counts.
    stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)
    load = max(load, stolen / (sum(after) - sum(before) - (after.idle - before.idle)))
    return Limits(numba.get_num_threads(), _WORKING_SETS, copy, read, products, names, load, peak)


def _traffic(cost: Cost) -> Call:
    """The fastest way to move these bytes. It uses as much memory as the operation, so the same cache holds it."""
    lines = [size // loops.LINE for size in (cost.read, cost.written, cost.updated)]
    memory = np.ones((sum(lines) + 1) * loops.LINE, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % loops.LINE
    movers: list[Callable[..., None]] = [loops.move]
    if (threads := numba.get_num_threads()) > 1:
        movers.append(partial(loops.move_on_threads, threads))
    ways = product(movers, (1, 4), (False, True)[: 1 + bool(cost.written)])
    calls = [partial(mover, start, *lines, regions, past_cache) for mover, regions, past_cache in ways]
    for call in calls:
        call.memory = memory  # type: ignore[attr-defined]  # which must live as long as its address is used
    settle()
    return min(calls, key=_trial)


@cache
def _arithmetic(dtype: str) -> tuple[Call, int]:
    """A call that keeps every thread's vector units busy, and its floating-point operations."""
    zeros = np.zeros((numba.get_num_threads(), 2 * loops.LINE), np.uint8)
    options = [
        (
            partial(loops.multiply_add_on_threads, i, _MULTIPLY_ADDS, zeros),
            len(zeros) * loops.flops_of(i, _MULTIPLY_ADDS),
        )
        for i, (number_bytes, _) in enumerate(loops.VECTORS)
        if number_bytes == np.dtype(dtype).itemsize
    ]
    return max(options, key=lambda option: option[1] / _trial(option[0], _WIDTH_TRIAL_SECONDS))


def _product(dtype: str) -> Call:
    a = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE)).astype(dtype)
    return partial(np.matmul, a, a.copy(), out=a.copy())


def _trial(call: Call, seconds: float = _TRIAL_SECONDS) -> float:
    """The least time of a few calls. The first one compiles, wakes the threads and fills the cache."""
    call()
    spread_out()
    times = [host_seconds(call), host_seconds(call)]
    while sum(times) < seconds:
        times.append(host_seconds(call))
    return min(times)


def _seconds(call: Call) -> float:
    call()
    race([watch := Stopwatch(call)], _ROUNDS)
    return watch.seconds
