"""Time two revisions in alternating rounds, in fresh pairs of processes, until each point is judged."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import UsageError, WorkerDied, WorkerError
from .._profile._worker import Worker, worker
from .._results import _units as units
from .._results._records import Point
from . import _side as side
from ._evidence import FEWEST_PAIRS, Evidence, Finding
from ._revisions import Revision

_MOST_PAIRS = 12
# After this long, for each operation and number of threads, more than the fewest pairs go only to what looks slower,
# unless no point has been judged yet.
_PATIENCE_SECONDS = 45
# In each pair of processes, a point's arrays are placed anew this often, or until its rounds' best calls add up to this
# time. The clock does not decide, since a busy machine would then get the fewest rounds, where it needs the most.
_PLACES, _POINT_SECONDS = 6, 0.5


@dataclass
class Outcome:
    evidence: list[Evidence] = field(default_factory=list)
    broken: dict[Point, str] = field(default_factory=dict)  # right in the old revision, and not in the new
    skipped: dict[Point, str] = field(default_factory=dict)  # not right in the old revision, which may lack it

    def having(self, finding: Finding) -> list[Evidence]:
        return [each for each in self.evidence if each.finding == finding]


def duel(
    old: Revision, new: Revision, points: Sequence[Point], thread_counts: Sequence[int], say: Callable[[str], None]
) -> Outcome:
    outcome = Outcome()
    for threads in thread_counts:
        sound = [point for point in points if point not in outcome.broken | outcome.skipped]
        open_points = [Evidence(point, threads) for point in sound]
        deadline = time.monotonic() + _PATIENCE_SECONDS * len({point.op for point in sound})
        for done in range(_MOST_PAIRS):
            if time.monotonic() > deadline and len(outcome.having(Finding.UNDECIDED)) < len(outcome.evidence):
                open_points = [each for each in open_points if done < FEWEST_PAIRS or each.looks_slower]
            if not open_points:
                break
            say(f"{units.threads(threads)}, pair {done + 1} of processes: {units.counted(len(open_points), 'point')}")
            with _processes((old, new), threads) as pair:
                if not done:
                    open_points = [each for each in open_points if _is_right_in_both(pair, each.point, outcome)]
                    outcome.evidence += open_points
                for each in open_points:
                    each.pairs.append(_rounds(pair, each.point))
            open_points = _still_open(open_points, outcome)
    return outcome


def _still_open(points: list[Evidence], outcome: Outcome) -> list[Evidence]:
    """One regression settles its operation, whose other points then get the fewest pairs only."""
    slower = {each.point.op for each in outcome.having(Finding.SLOWER)}
    undecided = [each for each in points if each.finding == Finding.UNDECIDED]
    return [each for each in undecided if len(each.pairs) < FEWEST_PAIRS or each.point.op not in slower]


@contextmanager
def _processes(revisions: Sequence[Revision], threads: int) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        pair = [stack.enter_context(worker(threads, revision.folder)) for revision in revisions]
        for process in pair:
            process.send(exec, "import softmaxkit", {})
        for revision, process in zip(revisions, pair, strict=True):
            try:
                process.receive()
            except (WorkerError, WorkerDied) as error:
                raise UsageError(f"{revision} does not build: on import, {error}") from error
        yield pair


def _in_both(pair: list[Worker], function: Callable[..., Any], point: Point) -> list[Any]:
    """At the same time, since nothing is being timed."""
    for process in pair:
        process.send(function, point)
    return [process.receive() for process in pair]


def _is_right_in_both(pair: list[Worker], point: Point, outcome: Outcome) -> bool:
    in_old, in_new = _in_both(pair, side.problem, point)
    if in_old:
        outcome.skipped[point] = in_old
    elif in_new:
        outcome.broken[point] = in_new
    return not (in_old or in_new)


def _rounds(pair: list[Worker], point: Point) -> np.ndarray:
    """Old, new, new, old: neither a drift in the machine's speed nor going first favours a side."""
    (old, new), rounds = pair, []
    for _ in range(_PLACES):
        _in_both(pair, side.place, point)
        for turn in range(2):
            first, second, third, fourth = (process(side.time_round, turn) for process in (old, new, new, old))
            rounds += [(first, second), (fourth, third)]
        if np.sum(rounds) > _POINT_SECONDS:
            break
    return np.array(rounds)
