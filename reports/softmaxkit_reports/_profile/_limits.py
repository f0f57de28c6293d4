"""The hardware's limits: how fast bare loops move bytes, and how fast the vector units multiply and add."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numba
import numpy as np
from threadpoolctl import threadpool_info

from .._arrays import DTYPES, HALVES, Call
from .._operations._costs import Cost
from .._results._records import Limits
from . import _bare_loops as loops
from ._load import LoadMeter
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

# By dtype, the best rate of the bare loop or of BLAS in this process. A slow spell can only lower a rate.
_peaks = dict.fromkeys(DTYPES, 0.0)


class BareWork:
    """An operation's traffic and its multiply-adds, each done alone. Race `watches`, then ask for the `limit`."""

    def __init__(self, cost: Cost, dtype: str) -> None:
        # A processor may have faster instructions for products of 16-bit numbers than the bare loop's.
        self._cost = cost._replace(flops=0) if dtype in HALVES else cost
        self._dtype = "float64" if dtype == "float64" else "float32"
        self.watches = [Stopwatch(call, is_limit=True) for call in (_traffic(cost), _arithmetic(self._dtype)[0])]

    def limit(self) -> tuple[float, str]:
        """The least time, as if the two overlapped fully, and what sets it. No contender's time enters."""
        cost, (traffic, arithmetic) = self._cost, self.watches
        _raise_peak(self._dtype, _arithmetic(self._dtype)[1] / arithmetic.least)
        computing = (cost.flops + cost.exp_flops) / _peaks[self._dtype]
        moving = "copy" if cost.written + cost.updated > cost.read / 4 else "read"
        return max((traffic.least, moving), (computing, "multiply-add" if cost.flops > cost.exp_flops else "exp"))


def measure_limits() -> Limits:
    def rates(written_share: float) -> tuple[float, ...]:
        costs = (Cost(int(size * (1 - written_share)), int(size * written_share)) for size in _WORKING_SETS)
        return tuple(cost.bytes / _least_seconds(_traffic(cost))[0] for cost in costs)

    load, products = LoadMeter(), {}
    for dtype in DTYPES:
        loop, flops = _arithmetic(dtype)
        of_blas, of_loop = _least_seconds(_product(dtype), loop)
        products[dtype] = 2 * _MATRIX_SIDE**3 / of_blas
        _raise_peak(dtype, max(products[dtype], flops / of_loop))
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'kernel unknown')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    copy, read, names = rates(0.5), rates(0), ", ".join(sorted(blas))
    return Limits(numba.get_num_threads(), _WORKING_SETS, copy, read, products, names, load.share(), peaks())


def peaks() -> dict[str, float]:
    """They may rise, since the bare loop runs again beside every point."""
    return dict(_peaks)


def _raise_peak(dtype: str, rate: float) -> None:
    _peaks[dtype] = max(_peaks[dtype], rate)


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


def _least_seconds(*calls: Call) -> list[float]:
    for call in calls:
        call()
    race(watches := [Stopwatch(call) for call in calls], _ROUNDS)
    return [watch.least for watch in watches]
