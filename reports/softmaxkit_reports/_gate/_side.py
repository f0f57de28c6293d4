"""What runs in each revision's process. There, `softmaxkit` is that revision's, and the suite is this one."""

import time
from typing import Any

import numpy as np

from .._operations._table import OPERATIONS
from .._profile._checking import checker
from .._profile._contenders import Contender, library_call
from .._profile._pools import on_core, settle
from .._profile._timing import host_seconds
from .._results._records import Point

_ROUND_SECONDS = 0.004
# Short calls are timed in batches this long, which hides the cost of reading the clock.
_BATCH_SECONDS = 0.0001
# Blocks of random sizes, from 16 bytes to 4 MB, move whatever is allocated after them.
_PADS, _PAD_EXPONENTS = 32, (4, 22)

_placed: dict[str, Any] = {}


@np.errstate(all="ignore")
def problem(point: Point) -> str:
    """Why this revision cannot be timed at the point, or "". The call also compiles what it needs."""
    inputs = OPERATIONS[point.op].inputs(point)
    return Contender("", "", "", lambda: library_call(point, inputs)()).problem(checker(point.op, inputs))


@np.errstate(all="ignore")
def place(point: Point) -> None:
    """Make the point's arrays anew, at other addresses. Their alignment and their pages change the time."""
    _placed.clear()
    sizes = 2 ** np.random.default_rng().uniform(*_PAD_EXPONENTS, _PADS)
    _placed["pads"] = [np.empty(int(size), np.uint8) for size in sizes]
    _placed["call"] = library_call(point, OPERATIONS[point.op].inputs(point))
    _placed["call"]()
    settle()


@np.errstate(all="ignore")
def time_round(turn: int) -> float:
    """The least time of a call in a few milliseconds. Other programs can only add to a time."""
    call = _placed["call"]
    with on_core(turn):
        deadline, times = time.perf_counter() + _ROUND_SECONDS, [host_seconds(call)]
        while time.perf_counter() < deadline or len(times) < 2:
            times.append(host_seconds(call, max(1, int(_BATCH_SECONDS / times[-1]))))
    # Spinning threads would slow the other revision's round.
    settle()
    return min(times)
