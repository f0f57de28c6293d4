"""The real queue's launches, parameters and mailbox, against a stand-in for the driver."""

import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda.runtime import _driver, _libraries, _pool
from support.gpu.backends import Backend
from support.gpu.checks import check_epoch, check_loss
from support.gpu.driver import HostDriver
from support.gpu.offline import ptx_of
from support.linear import linear_problem

STREAM, OTHER_STREAM = 77, 78


class ForeignArrays(Backend):
    """Arrays of some other library, known only by their interface, on a stream of their own."""

    array_type = SimpleNamespace

    def __init__(self, driver):
        self.driver = driver

    def put(self, host, stream=STREAM):
        placed = self.driver.allocate(host.shape, host.dtype, stream)
        placed.array[...] = host
        return placed

    def get(self, placed):
        return placed.array


@pytest.fixture
def foreign(monkeypatch):
    driver = HostDriver()
    numba = SimpleNamespace(
        device_array=driver.allocate, from_cuda_array_interface=driver.adopt, external_stream=int, gpus=[nullcontext()]
    )
    monkeypatch.setattr(_driver, "driver", driver)
    monkeypatch.setattr(_driver, "start_driver", lambda: None)
    monkeypatch.setattr(_driver, "cached_ptx", lambda kernel, arguments, capability: ptx_of(kernel, arguments))
    for module in _driver, _libraries, _pool:
        monkeypatch.setattr(module, "cuda", numba)
    only_device = _driver.Device(0)
    monkeypatch.setattr(_driver, "device", lambda index: only_device)
    yield ForeignArrays(driver)
    _pool._pool.cache_clear()
    assert {entry[1] for entry in driver.log if entry[0] == "launch"} <= {STREAM}
    assert not driver.contexts


def test_a_loss_with_float_and_array_parameters(foreign, rng):
    x = rng.normal(0, 3, (5, 10)).astype(np.float32)
    check_loss(foreign, x, "labels+weight+sample_weight+ignored+smoothing", rng, "mean")


def test_the_verdict_reaches_the_host(foreign):
    with pytest.raises(ValueError, match=r"target\[1\] is 10"):
        foreign.cross_entropy(np.zeros((2, 10), np.float32), np.array([0, 10]))


@pytest.mark.slow
def test_an_epoch_reuses_its_launches(foreign, rng):
    X, W, b = linear_problem(rng, 7, 5, 10, np.float32)
    check_epoch(foreign, X, W, b, rng.integers(10, size=7), lr=0.125, batch_size=3, order=[6, 0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize("label", [0, 10], ids=["good", "bad"])
def test_another_stream_is_ordered_both_ways(foreign, label):
    x, labels = foreign.put(np.zeros((1, 10), np.float32)), foreign.put(np.array([label]), OTHER_STREAM)
    with pytest.raises(ValueError, match="is 10") if label else nullcontext():
        softmaxkit.cross_entropy(x, labels)
    first, *between, last = foreign.driver.log
    assert first == ("wait", STREAM, OTHER_STREAM)
    assert set(between) == {("launch", STREAM)}
    assert last == ("wait", OTHER_STREAM, STREAM)


def test_a_repeated_call_allocates_nothing(foreign, rng):
    x, labels = foreign.put(rng.normal(size=(5, 10)).astype(np.float32)), foreign.put(np.arange(5))
    losses, allocations = [], []
    for _ in range(3):
        losses.append(softmaxkit.cross_entropy_grad(x, labels, out=x)[0])
        allocations.append(len(foreign.driver.memory))
    assert allocations == allocations[:1] * 3
    assert len({float(loss.array) for loss in losses}) == 3


def test_scratch_that_dies_in_a_reference_cycle_is_not_freed(foreign):
    pool = _pool.pool_for(0, STREAM)
    allocate, freed = foreign.driver.allocate, []

    class Owner:
        """As Numba's, whose finaliser frees the memory."""

        def __init__(self, *arguments):
            vars(self).update(vars(allocate(*arguments)))
            weakref.finalize(self, freed.append, True)

    _pool.cuda.device_array = Owner
    cycle = [pool.scratch((4,), "float32")]
    cycle.append(cycle)
    address = cycle[0].address
    del cycle
    gc.collect()
    assert not freed
    assert pool.scratch((4,), "float32").address == address


def test_scratch_is_reused_only_once_it_is_free_and_only_on_its_stream(foreign):
    pool = _pool.pool_for(0, STREAM)
    view = pool.scratch((4, 4), "float32").rows(0, 1)
    address, neighbour = view.address, pool.scratch((16,), "float32")
    assert neighbour.address != address
    del view
    assert _pool.pool_for(0, OTHER_STREAM).scratch((16,), "float32").address != address
    assert pool.scratch((8,), "int64").address == address
