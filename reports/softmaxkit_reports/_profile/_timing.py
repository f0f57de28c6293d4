"""The one timer. Calls run in interleaved rounds, so that a slow spell falls on every contender alike."""

import gc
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
    rounds: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return min(self.rounds)

    @property
    def spread(self) -> float:
        return statistics.median(self.rounds) / self.seconds - 1

    def run_round(self) -> None:
        settle()
        once = self.rounds[-1] if self.rounds else 0.0
        if once < _LONG_CALL_SECONDS:
            once = self.clock(self.call, 1)
            spread_out()
        if once >= _LONG_CALL_SECONDS and not self.rounds:
            self.rounds.append(once)
            return
        calls = max(1, int(self.batch_seconds / min([once, *self.rounds])))
        deadline = time.perf_counter() + _ROUND_SECONDS
        samples = [self.clock(self.call, calls)]
        while time.perf_counter() < deadline:
            samples.append(self.clock(self.call, calls))
        self.rounds.append(statistics.median(samples))


def race(watches: Sequence[Stopwatch], rounds: int) -> None:
    """Run the rounds. Each call must have run once already, so that nothing compiles."""
    gc.disable()
    try:
        for done in range(rounds):
            best_peer = min((watch.seconds for watch in watches if watch.is_peer and watch.rounds), default=0.0)
            for watch in watches:
                if not (done and watch.is_peer and _is_hopeless(watch, best_peer)):
                    watch.run_round()
    finally:
        gc.enable()


def _is_hopeless(watch: Stopwatch, best_peer: float) -> bool:
    # One short round may just have been unlucky.
    sure = len(watch.rounds) > 1 or watch.seconds > _LONG_CALL_SECONDS
    return sure and watch.seconds > _HOPELESS * best_peer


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
