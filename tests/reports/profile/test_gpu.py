"""The GPU profile's own logic, with the CPU standing in for the device and a fixed clock."""

import sys
from importlib.machinery import ModuleSpec
from itertools import count
from types import ModuleType, SimpleNamespace

import pytest

from softmaxkit_reports._cli import _commands
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile import _gpu, _timing
from softmaxkit_reports._results._records import Effort
from softmaxkit_reports._results._storage import load_results

torch = pytest.importorskip("torch")

GIB = 2**30


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    def as_numpy(value):
        return value.numpy() if torch.is_tensor(value) else value

    def reference_on_tensors(operation):
        return lambda *args, **kwargs: operation.reference(
            *map(as_numpy, args), **{name: as_numpy(value) for name, value in kwargs.items()}
        )

    serve_with(monkeypatch, reference_on_tensors)
    monkeypatch.setattr(_commands, "gpu_name", lambda: "a stand-in")
    monkeypatch.setattr(_gpu, "DEVICE", "cpu")
    monkeypatch.setattr(_gpu, "ARRAY_BYTES", 2**16)
    monkeypatch.setattr(_gpu, "_SEEDED", 100)
    monkeypatch.setattr(_gpu, "_device_seconds", lambda call, repeats: 1.0)
    monkeypatch.setattr(_timing, "_ROUND_SECONDS", 0)
    monkeypatch.setattr(_timing, "settle", lambda: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (GIB, GIB))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)


def serve_with(monkeypatch, function):
    monkeypatch.setattr(type(OPERATIONS["softmax"]), "kernel", property(function))


@pytest.fixture
def profile(cli, tmp_path):
    def run(words):
        status, _, errors = cli("profile", "--backend", "cuda", "--json", "out.json", *words.split())
        assert status < 2, errors
        return load_results(tmp_path / "out.json")

    return run


def problems(measurement):
    return {timing.name: timing.problem for timing in measurement.timings}


@pytest.mark.parametrize("op", [name for name, operation in OPERATIONS.items() if operation.on_gpu])
def test_every_peer_agrees_with_the_reference(profile, op):
    shape = "50x7x3" if OPERATIONS[op].dimensions == "NxDxK" else "50x7"
    (measurement,) = profile(f"--op {op} --shape {shape}").measurements
    assert problems(measurement) == {"softmaxkit": "", "torch": "", "torch.compile": ""}


@pytest.mark.slow
def test_liger_meets_the_torch_adapter_on_logits_of_its_own(profile, monkeypatch):
    def overwriting(x, target):
        loss = torch.nn.functional.cross_entropy(x, target)
        x.data.zero_()
        return loss

    for name in ("liger_kernel", "liger_kernel.transformers"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        sys.modules[name].__spec__ = ModuleSpec(name, None)
    sys.modules[name].functional = SimpleNamespace(liger_cross_entropy=overwriting)
    monkeypatch.setattr(_gpu, "_device_seconds", lambda call, repeats: (call(), 1.0)[1])
    (measurement,) = profile("--op cross_entropy --shape 50x7 --dtype bfloat16 --variant autograd").measurements
    assert problems(measurement) == {"softmaxkit": "", "torch": "", "torch.compile": "", "Liger": ""}


def test_a_wrong_result_gets_no_time(profile, monkeypatch):
    serve_with(monkeypatch, lambda operation: lambda x: x.softmax(0))
    (measurement,) = profile("--op softmax --shape 50x7").measurements
    assert not measurement.ok
    assert measurement.seconds is None


def test_a_point_that_fails_whole_does_not_end_the_run(profile, monkeypatch):
    inputs = _gpu._inputs
    monkeypatch.setattr(_gpu, "_inputs", lambda point: inputs(point) if point.shape[1] == 8 else 1 / 0)
    assert [m.ok for m in profile("--op softmax --shape 50x7 50x8").measurements] == [False, True]


def test_results_are_saved_as_they_come(cli, monkeypatch, tmp_path):
    def interrupted_at_8(x):
        if x.shape[1] == 8:
            raise KeyboardInterrupt
        return x.softmax(-1)

    serve_with(monkeypatch, lambda operation: interrupted_at_8)
    assert cli("profile", "--backend=cuda", "--op=softmax", "--shape", "5x7", "5x8", "--json=out.json")[0] == 130
    assert [m.point.shape for m in load_results(tmp_path / "out.json").measurements] == [(5, 7)]


def test_the_run_stops_before_its_time_is_up(profile, monkeypatch):
    monkeypatch.setattr(_gpu, "time", SimpleNamespace(monotonic=count(0, 10).__next__))
    results = profile("--op softmax --shape 5x2 5x3 5x4 5x5 5x6 --minutes 1")
    assert len(results.measurements) == 3
    assert "last 2 points" in results.skipped[0]


def test_a_shape_that_does_not_fit_is_left_out(profile, refused):
    results = profile("--op softmax --shape 1000000x1000000 50x7")
    assert [m.point.shape for m in results.measurements] == [(50, 7)]
    assert "1000000x1000000" in results.skipped[0]
    assert "more than the GPU has" in refused("profile", "--backend", "cuda", "--shape", "1000000x1000000")


def test_16_bits_are_left_out_on_an_old_card(profile, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    results = profile("--op softmax --shape 50x7 --dtype bfloat16 float16 float32")
    assert [m.point.dtype for m in results.measurements] == ["float32"]
    assert "compute capability 8.0" in results.skipped[0]


@pytest.mark.parametrize(("memory", "left_out"), [(80, []), (6, ["linear_cross_entropy"])])
def test_the_sweep_suits_the_card_and_begins_with_what_tells_most(monkeypatch, memory, left_out):
    monkeypatch.setattr(_gpu, "ARRAY_BYTES", GIB)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (memory * GIB, memory * GIB))
    points = _gpu.sweep([], [], Effort.USUAL)
    assert [point.op for point in points if _gpu._why_not(point)] == left_out
    assert ("bfloat16", "autograd") in {(point.dtype, point.variant) for point in points[:3]}
    assert {point.op for point in points} == {name for name, operation in OPERATIONS.items() if operation.on_gpu}
