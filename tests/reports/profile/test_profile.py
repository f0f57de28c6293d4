"""The profiler's bookkeeping. Nothing here asserts a speed."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from softmaxkit_reports._operations._costs import Cost
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._operations._workloads import TORCH_VARIANTS, VARIANTS
from softmaxkit_reports._profile import _bare_loops, _load, _pools, _timing
from softmaxkit_reports._profile._checking import checker
from softmaxkit_reports._profile._contenders import Field
from softmaxkit_reports._profile._limits import BareWork
from softmaxkit_reports._profile._peers import CPU_PEERS, installed
from softmaxkit_reports._profile._worker import worker
from softmaxkit_reports._results._records import Point, Timing
from softmaxkit_reports._results._storage import load_results
from softmaxkit_reports._results._summaries import summarise, thread_scaling

CANDIDATES = """
import numpy as np

def wasteful(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / (e.sum(-1, keepdims=True) if x.shape[1] != 9 else 1)

def into(x, out):
    out[...] = np.exp(x - x.max(-1, keepdims=True))
    out /= out.sum(-1, keepdims=True)
"""


@pytest.fixture(scope="module")
def in_worker():
    with worker(1) as run:
        yield run


def small_points(operation, dtype):
    shape = (70, 60) if operation.dimensions == "NxK" else (70, 20, 9)
    variants = sorted(operation.variants - {"masked", "spread"})
    return [Point(operation.name, shape, dtype, v, 32 if operation.takes_batch else None) for v in variants]


# In the worker, since the JAX peer changes JAX's global settings. `exec` spares it importing this file.
CHECK_PEERS = """
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile._checking import checker
from softmaxkit_reports._profile._peers import peer_calls
seen = set()
for point in points:
    inputs = OPERATIONS[point.op].inputs(point)
    check = checker(point.op, inputs)
    problems = {(name, form): check(call()) for name, form, call in peer_calls(point.op, inputs, peers)}
    assert not any(problems.values()), (point, problems)
    seen |= {name for name, _ in problems}
assert seen == set(peers), seen
"""


@pytest.mark.parametrize("op", OPERATIONS)
def test_numpy_does_the_same_work_as_the_reference(op):
    operation = OPERATIONS[op]
    for point in small_points(operation, "float64"):
        if point.variant not in TORCH_VARIANTS:
            inputs = operation.inputs(point)
            assert checker(op, inputs)(inputs.fresh().bind(operation.reference)()) == "", point


@pytest.mark.slow
def test_every_peer_agrees_with_numpy(in_worker):
    points = [point for operation in OPERATIONS.values() for point in small_points(operation, "float32")]
    points += small_points(OPERATIONS["softmax"], "bfloat16") + small_points(OPERATIONS["cross_entropy"], "float64")
    peers = installed([name for name in CPU_PEERS if name != "torch.compile"])
    in_worker(exec, CHECK_PEERS, {"points": points, "peers": peers})


@pytest.mark.slow
def test_compiled_torch_agrees_with_numpy(in_worker):
    points = [Point("softmax", (70, 60), variant="autograd"), Point("cross_entropy_grad", (70, 60))]
    in_worker(exec, CHECK_PEERS, {"points": points, "peers": installed(["NumPy", "torch.compile"])})


def test_every_variant_is_explained():
    assert {variant for operation in OPERATIONS.values() for variant in operation.variants} <= {"", *VARIANTS}


def test_torch_compile_enters_at_the_marked_points_or_at_all():
    marked, other = Point("softmax", (65_536, 10)), Point("softmax", (32, 10))
    field = Field(("torch", "torch.compile"))
    assert [len(field.at(point).peers) for point in (marked, other)] == [2, 1]
    assert field._replace(compiles_everywhere=True).at(other).peers == field.peers


@pytest.mark.slow
def test_the_worker_holds_every_pool_to_its_threads(in_worker):
    in_worker(exec, "import numpy", {})
    pools = in_worker(eval, "__import__('threadpoolctl').threadpool_info()")
    assert {pool["num_threads"] for pool in pools} == {1}
    assert in_worker(eval, "__import__('numba').get_num_threads()") == 1


@pytest.mark.slow
def test_the_command_times_right_candidates_and_refuses_a_wrong_one(cli, tmp_path):
    (tmp_path / "timed_candidates.py").write_text(CANDIDATES)
    command = "profile --op softmax --shape 2000x50 40x9 --threads 1 --quick --no-peers --json out.json"
    names = "timed_candidates:wasteful", "timed_candidates:into"
    status, output, _ = cli(*command.split(), "--candidate", *names)
    results = load_results(tmp_path / "out.json")
    right, wrong = results.measurements

    assert status == 1
    assert "was not timed: wrong result" in output
    assert [bool(timing.seconds) for timing in wrong.timings] == [True, False, True]
    assert (right.point, right.threads, right.bytes) == (Point("softmax", (2000, 50)), 1, 800_000)
    assert [timing.name for timing in right.timings if timing.seconds] == ["softmaxkit", *names]
    assert right.timing("library").extra_bytes < 40_000 < 400_000 <= right.timing("candidate").extra_bytes
    assert right.limit in ("copy", "exp") and right.limit_seconds > 0
    assert "blas" in results.limits[0].blas or "mkl" in results.limits[0].blas
    assert results.limits[0].peak_flops_per_second["float32"] >= results.limits[0].flops_per_second["float32"]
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
    p, check = OPERATIONS["softmax"].reference(*inputs.args), checker("softmax", inputs)
    assert check(p * (1 + 1e-6)) == ""
    assert "wrong result" in check(spoil(p))


def test_the_check_takes_each_form_of_a_loss_that_verify_takes():
    operation = OPERATIONS["cross_entropy_grad"]
    inputs = operation.inputs(Point(operation.name, (50, 7)))
    check, (loss, grad) = checker(operation.name, inputs), operation.reference(*inputs.args)
    assert check(grad) == check(operation.reference(*inputs.args, reduction="none")) == ""
    assert check((loss, grad * 50)) and check(loss)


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


def test_a_best_round_needs_a_second_one_like_it():
    def watch(*rounds):
        times = iter(rounds)
        found = _timing.Stopwatch(None)
        found.run_round = lambda: found.rounds.append(next(times) / 1e6)
        return found

    steady, stalled = watch(70, 71, 900), watch(900, 1_500, 3_000, 70, 2_000, 71)
    _timing.race([steady, stalled], rounds=3)
    assert (len(steady.rounds), len(stalled.rounds), stalled.seconds) == (3, 6, 70e-6)


@pytest.mark.parametrize(("peer_seconds", "rounds"), [(0.7, 9), (1.5, 9), (0.5, 3), (2.0, 3)])
def test_both_sides_of_a_close_race_get_more_rounds(peer_seconds, rounds):
    ours, peer = _timing.Stopwatch(None), _timing.Stopwatch(None, is_peer=True)
    ours.run_round, peer.run_round = lambda: ours.rounds.append(1.0), lambda: peer.rounds.append(peer_seconds)
    _timing.race([ours, peer], 3, [ours])
    assert len(ours.rounds) == len(peer.rounds) == rounds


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


@pytest.mark.parametrize(
    ("point", "cost"),
    [
        (Point("softmax", (10, 10)), Cost(400, 400, exp_flops=1_000)),
        (Point("softmax", (10, 10), "bfloat16", "autograd"), Cost(600, 400, exp_flops=600)),
        (Point("softmax", (3, 3), "float32", "causal"), Cost(24, 36, exp_flops=60)),
        (Point("cross_entropy", (10, 10), "float64"), Cost(880, 0, exp_flops=1_800)),
        (Point("one_hot", (10, 10)), Cost(80, 400)),
        (Point("sgd_update", (10, 10), variant="momentum"), Cost(400, 0, 800)),
        (Point("linear_cross_entropy_grad", (1_000, 100, 10)), Cost(404_000, 4_000, 0, 4_000_000, 100_000)),
    ],
)
def test_costs(point, cost):
    assert OPERATIONS[point.op].cost(point) == cost


@pytest.mark.slow
@pytest.mark.parametrize(("regions", "past_cache"), [(1, False), (4, True)])
def test_the_bare_loop_writes_its_lines_and_no_others(regions, past_cache):
    memory = np.zeros(8 * 200, np.int64)
    lines = memory[-memory.ctypes.data % 64 // 8 :][: 8 * 199].reshape(199, 8)
    _bare_loops.move(lines.ctypes.data, 70, 101, 23, regions, past_cache)
    assert lines.any(1).tolist() == [False] * 70 + [True] * 124 + [False] * 5


@pytest.mark.slow
def test_the_limit_is_the_slower_of_moving_and_computing():
    def limit(cost, dtype="float32"):
        bare = BareWork(cost, dtype)
        for watch in bare.watches:
            watch.least = 1.0
        return bare.limit()

    assert limit(Cost(640, 640)) == (1, "copy")
    assert limit(Cost(640, 0)) == (1, "read")
    assert limit(Cost(640, 0, flops=10**12))[1] == "multiply-add"
    assert limit(Cost(640, 0, flops=10**11, exp_flops=10**12))[1] == "exp"
    assert limit(Cost(640, 0, flops=10**12), "bfloat16") == (1, "read")


@pytest.mark.parametrize(("busy", "stolen", "own", "share"), [(100, 0, 200, 0), (100, 0, 100, 0.5), (70, 30, 140, 0.3)])
def test_the_load_is_what_others_took_of_our_cores(monkeypatch, busy, stolen, own, share):
    def at(clock, busy, stolen, own):
        cores = [SimpleNamespace(user=busy, steal=stolen)] * 2 + [SimpleNamespace(user=clock)]
        monkeypatch.setattr(_load.psutil, "cpu_times", lambda percpu: cores)
        monkeypatch.setattr(_load, "time", SimpleNamespace(perf_counter=lambda: clock, process_time=lambda: own))

    monkeypatch.setattr(_load, "os", SimpleNamespace(sched_getaffinity=lambda process: {0, 1}))
    at(0, 0, 0, 0)
    meter = _load.LoadMeter()
    at(100, busy, stolen, own)
    assert meter.share() == pytest.approx(share, abs=0.001)


def test_summaries_use_the_fastest_peer(results):
    (summary,) = summarise(results.measurements, threads=2)
    assert (summary.points, summary.mean, summary.worst) == (5, pytest.approx(4), 1)
    assert summary.worst_at is results.measurements[0]


def test_thread_scaling(results):
    two = results.measurements[0]
    one = replace(two, threads=1, timings=(Timing("softmaxkit", "library", 1.5e-3),))
    assert thread_scaling([*results.measurements, one]) == {two.point: {1: 1, 2: 1.5}}
