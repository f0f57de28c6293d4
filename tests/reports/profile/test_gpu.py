"""The GPU profile's own logic, with the CPU standing in for the device and a fixed clock."""

import pytest

from softmaxkit_reports._errors import UsageError
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile import _gpu
from softmaxkit_reports._results._records import Effort, Point

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(_gpu, "DEVICE", "cpu")
    monkeypatch.setattr(_gpu, "ARRAY_BYTES", 2**16)
    monkeypatch.setattr(_gpu, "_seconds", lambda call, repeats: 0.01)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2**30, 2**30))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)


def measure(*points):
    return list(_gpu.profile(list(points), operations=[], dtypes=[], effort=Effort.QUICK))


def serve_with(monkeypatch, function):
    monkeypatch.setattr(type(OPERATIONS["softmax"]), "kernel", property(function))


@pytest.mark.parametrize("op", OPERATIONS)
def test_every_peer_agrees_with_the_reference(monkeypatch, op):
    def reference_on_tensors(operation):
        def as_numpy(value):
            return value.numpy() if torch.is_tensor(value) else value

        return lambda *args, **kwargs: operation.reference(
            *map(as_numpy, args), **{k: as_numpy(v) for k, v in kwargs.items()}
        )

    serve_with(monkeypatch, reference_on_tensors)
    shape = (50, 7, 3) if OPERATIONS[op].dimensions == "NxDxK" else (50, 7)
    (measurement,) = measure(Point(op, shape, batch=8 if op == "sgd_epoch" else None))
    assert {t.name: t.problem for t in measurement.timings} == {"softmaxkit": "", "torch": "", "torch.compile": ""}


def test_a_wrong_result_gets_no_time(monkeypatch):
    serve_with(monkeypatch, lambda operation: lambda x: x.softmax(0))
    (measurement,) = measure(Point("softmax", (50, 7)))
    assert not measurement.ok
    assert measurement.seconds is None


def test_a_shape_too_large_for_the_gpu_is_refused():
    with pytest.raises(UsageError, match="more than the GPU has"):
        measure(Point("softmax", (10**6, 10**6)))
