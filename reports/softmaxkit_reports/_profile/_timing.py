"""The one timer. Calls run in interleaved rounds, so that a slow spell falls on every contender alike."""

import gc
import math
import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._arrays import Call
from ._pools import settle, spread_out

_ROUND_SECONDS = 0.008
# Short calls are timed in batches this long, which hides the cost of reading the clock.
_BATCH_SECONDS = 0.0002
# A longer call does not notice a cold cache or a sleeping thread pool, so it needs no warm-up.
_LONG_CALL_SECONDS = 0.06
# A peer this many times slower than the fastest one cannot catch up, and sits out the later rounds.
_HOPELESS = 2.0
# A virtual machine's host can stall a thread for milliseconds, round after round. So a shorter time than this is
# trusted only once a second round has come within this share of it, and a call gets a few more rounds for that.
_STALL_SECONDS, _AGREEMENT, _EXTRA_ROUNDS = 0.02, 0.15, 6
# A neighbour on the same core changes its speed by up to this factor for seconds, so one lucky round could decide.
_CLOSE = 1.7


def host_seconds(call: Call, repeats: int = 1) -> float:
    """The time of one call, as the mean of several in a row."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return max(time.perf_counter() - start, 1e-9) / repeats


@dataclass
class Stopwatch:
    """A call, and its median time in each round so far."""

    call: Call
    is_peer: bool = False
    clock: Callable[[Call, int], float] = host_seconds
    batch_seconds: float = _BATCH_SECONDS
    is_limit: bool = False
    rounds: list[float] = field(default_factory=list)
    least: float = math.inf  # of any sample in any round, which is what a limit needs

    @property
    def seconds(self) -> float:
        return min(self.rounds)

    @property
    def spread(self) -> float:
        return statistics.median(self.rounds) / self.seconds - 1

    @property
    def is_trusted(self) -> bool:
        agreeing = sum(seconds <= (1 + _AGREEMENT) * self.seconds for seconds in self.rounds)
        return agreeing > 1 or self.seconds > _STALL_SECONDS

    def run_round(self) -> None:
        settle()
        once = self.rounds[-1] if self.rounds else 0.0
        if once < _LONG_CALL_SECONDS:
            once = self.clock(self.call, 1)
            spread_out()
        if once >= _LONG_CALL_SECONDS and not self.rounds:
            self.rounds.append(once)
            self.least = once
            return
        calls = max(1, int(self.batch_seconds / min([once, *self.rounds])))
        deadline = time.perf_counter() + _ROUND_SECONDS
        samples = [self.clock(self.call, calls)]
        while time.perf_counter() < deadline:
            samples.append(self.clock(self.call, calls))
        self.rounds.append(statistics.median(samples))
        self.least = min(self.least, *samples)


def race(watches: Sequence[Stopwatch], rounds: int, ours: Sequence[Stopwatch] = ()) -> None:
    """Run the rounds. Each call must have run once already, so that nothing compiles.

    If the first of `ours` is close to the best peer, or to another of `ours`, all but the limits get the extra rounds.
    """
    usual_rounds = rounds
    gc.disable()
    try:
        for done in range(rounds + _EXTRA_ROUNDS):
            best_peer = min((watch.seconds for watch in watches if watch.is_peer and watch.rounds), default=0.0)
            if done == rounds and ours:
                rivals = [best_peer, *(watch.seconds for watch in ours[1:])]
                rounds += _EXTRA_ROUNDS * any(1 / _CLOSE < seconds / ours[0].seconds < _CLOSE for seconds in rivals)
            for watch in watches:
                is_hopeless = done and watch.is_peer and watch.seconds > _HOPELESS * best_peer
                may_stop = is_hopeless or done >= (usual_rounds if watch.is_limit else rounds)
                if not (may_stop and watch.is_trusted):
                    watch.run_round()
    finally:
        gc.enable()


def extra_bytes(call: Call) -> int:
    """The peak of NumPy's and Numba's allocations during a call, beyond the result that it returns."""
    tracemalloc.start()
    try:
        result = call()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    del result
    return peak - kept
