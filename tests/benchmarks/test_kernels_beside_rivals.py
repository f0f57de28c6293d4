"""Time the points that the table marks, each beside its rival and its yardstick. Plain `pytest` only checks ours."""

from functools import lru_cache

import pytest

from softmaxkit_reports._operations._table import OPERATIONS, tracked_points
from softmaxkit_reports._profile._checking import checker
from softmaxkit_reports._profile._contenders import library_call
from softmaxkit_reports._profile._peers import installed, peer_calls
from softmaxkit_reports._profile._pools import settle
from softmaxkit_reports._profile._timing import Stopwatch, race
from softmaxkit_reports._profile._yardsticks import yardstick_call, yardstick_name
from softmaxkit_reports._results._records import LIBRARY


def entrants():
    for point, rival in tracked_points().items():
        if installed([rival]) and OPERATIONS[point.op].can_run(point.variant):
            for name in filter(None, (LIBRARY, rival, yardstick_name(point))):
                yield pytest.param(point, name, id=f"{point}-{name}".replace(" ", "-"))


@lru_cache(1)
def work(point):
    inputs = OPERATIONS[point.op].inputs(point)
    return inputs, checker(point.op, inputs)


def fastest(calls):
    watches = [Stopwatch(call) for call in calls]
    race(watches, 2)
    return min(watches, key=lambda watch: watch.seconds).call


@pytest.mark.slow
@pytest.mark.benchmark(max_time=0.2, min_rounds=3)
@pytest.mark.parametrize(("point", "name"), list(entrants()))
def test_speed(benchmark, point, name):
    if name != LIBRARY and benchmark.disabled:
        pytest.skip("only there to be timed")
    if name == yardstick_name(point):
        calls = [yardstick_call(point)]
    else:
        inputs, check = work(point)
        calls = (
            [library_call(point, inputs)] if name == LIBRARY else [c for *_, c in peer_calls(point.op, inputs, [name])]
        )
        # This also compiles each, before any timing.
        assert {check(call()) for call in calls} == {""}
    call = fastest(calls) if len(calls) > 1 else calls[0]
    benchmark.group = str(point)
    settle()
    benchmark(call)
