"""The profiler's bookkeeping. Nothing here asserts a speed."""

from dataclasses import replace

import numpy as np
import pytest

from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile import _pools, _timing
from softmaxkit_reports._profile._checking import disagreement
from softmaxkit_reports._profile._limits import limit_of
from softmaxkit_reports._profile._peers import peer_calls
from softmaxkit_reports._profile._worker import worker
from softmaxkit_reports._results._records import Point, Timing
from softmaxkit_reports._results._storage import load_results
from softmaxkit_reports._results._summaries import summarise, thread_scaling

CANDIDATES = """
import numpy as np

def wasteful(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / (e.sum(-1, keepdims=True) if x.shape[1] != 9 else 1)
"""


@pytest.fixture(scope="module")
def in_worker():
    with worker(1) as run:
        yield run


def small_points(operation):
    shape = (70, 9) if operation.dimensions == "NxK" else (70, 20, 9)
    variants = sorted(operation.variants - {"masked", "spread"})
    return [Point(operation.name, shape, "float64", v, 32 if operation.takes_batch else None) for v in variants]


def test_every_peer_does_the_same_work_as_the_reference(in_worker):
    # In the worker, since the JAX peer changes JAX's global settings. `exec` spares it importing this file.
    source = """
from softmaxkit_reports._profile._checking import disagreement
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile._peers import peer_calls
for point in points:
    operation = OPERATIONS[point.op]
    inputs = operation.inputs(point)
    expected = inputs.fresh().bind(operation.reference)()
    problems = {(name, form): disagreement(call(), expected) for name, form, call in peer_calls(point.op, inputs)}
    assert ("NumPy", "") in problems and not any(problems.values()), (point, problems)
"""
    in_worker(exec, source, {"points": [point for op in OPERATIONS.values() for point in small_points(op)]})


def test_the_worker_holds_every_pool_to_its_threads(in_worker):
    pools = in_worker(eval, "__import__('threadpoolctl').threadpool_info()")
    assert {pool["num_threads"] for pool in pools} == {1}
    assert in_worker(eval, "__import__('numba').get_num_threads()") == 1


def test_the_command_times_a_right_candidate_and_refuses_a_wrong_one(cli, tmp_path):
    (tmp_path / "timed_candidates.py").write_text(CANDIDATES)
    command = "profile --op softmax --shape 2000x50 40x9 --threads 1 --quick --json out.json"
    status, output, _ = cli(*command.split(), "--candidate", "timed_candidates:wasteful")
    results = load_results(tmp_path / "out.json")
    right, wrong = results.measurements

    assert status == 1
    assert "was not timed: wrong result" in output
    assert wrong.timing("candidate").seconds is None
    assert (right.point, right.threads, right.bytes) == (Point("softmax", (2000, 50)), 1, 800_000)
    assert {"softmaxkit", "NumPy", "SciPy"} < {timing.name for timing in right.timings if timing.seconds}
    assert right.timing("library").extra_bytes < 40_000 < 400_000 <= right.timing("candidate").extra_bytes
    assert right.share_of_limit > 0
    assert "blas" in results.limits[0].blas or "mkl" in results.limits[0].blas
    errors = {a.role: a.worst_ulp for a in results.accuracy if a.logits == "ordinary"}
    assert errors["library"] <= 8 < errors["candidate"]
    assert cli("compare", "out.json", "out.json")[0] == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: p * 1.01,
        lambda p: p[:-1],
        lambda p: np.where(p == p[-1, -1], np.nan, p),
        lambda p: None,
        lambda p: (p, p),
    ],
)
def test_the_check_before_timing_can_fail(spoil):
    inputs = OPERATIONS["softmax"].inputs(Point("softmax", (500, 100)))
    p = next(peer_calls("softmax", inputs))[2]()
    assert disagreement(p * (1 + 1e-6), p) == ""
    assert "wrong result" in disagreement(spoil(p), p)


def test_contenders_take_turns_and_a_hopeless_peer_stops_early(monkeypatch):
    clock, turns = [0.0], []

    def taking(name, seconds):
        def call():
            clock[0] += seconds
            turns.append(name)

        return call

    monkeypatch.setattr(_timing, "settle", lambda: None)
    monkeypatch.setattr(_timing.time, "perf_counter", lambda: clock[0])
    watches = [_timing.Stopwatch(taking(n, s), is_peer=n != "a") for n, s in {"a": 9.0, "b": 1.0, "c": 5.0}.items()]
    _timing.race(watches, rounds=3)
    assert "".join(turns) == "abcabab"
    assert [watch.seconds for watch in watches] == [9, 1, 5]


def test_settle_waits_until_the_other_threads_sleep(monkeypatch, tmp_path):
    stat = tmp_path / "1" / "stat"
    stat.parent.mkdir()
    states = iter("RRS")
    stat.write_text("1 (a) pool) R 0")
    monkeypatch.setattr(_pools, "_THREADS", tmp_path)
    monkeypatch.setattr(_pools, "_SETTLE_SECONDS", 60)
    monkeypatch.setattr(_pools.time, "sleep", lambda seconds: stat.write_text(f"1 (a) pool) {next(states)} 0"))
    _pools.settle()
    assert next(states, None) is None


def test_the_limit_is_the_slower_of_moving_and_multiplying():
    gradient = OPERATIONS["linear_cross_entropy_grad"].cost(Point("", (1_000, 100, 10)))
    assert (gradient.bytes, gradient.flops) == (408_000, 4_000_000)
    assert limit_of(gradient, stream_seconds=1, flops_per_second=1e6) == (4, "multiply-add")
    assert limit_of(gradient, stream_seconds=5, flops_per_second=1e6) == (5, "read")
    # An update moves three arrays' worth of bytes within two arrays.
    assert limit_of(OPERATIONS["sgd_update"].cost(Point("", (10, 10))), 2, 1) == (3, "copy")


def test_summaries_use_the_fastest_peer(results):
    (summary,) = summarise(results.measurements, threads=2)
    assert (summary.points, summary.mean, summary.worst) == (5, pytest.approx(4), 1)
    assert summary.worst_at is results.measurements[0]
    assert not summary.met
    assert summarise(results.measurements[1:], threads=2)[0].met


def test_thread_scaling(results):
    two = results.measurements[0]
    one = replace(two, threads=1, timings=(Timing("softmaxkit", "library", 1.5e-3),))
    assert thread_scaling([*results.measurements, one]) == {two.point: {1: 1, 2: 1.5}}
