"""The real queue's launches, parameters and mailbox, against a stand-in for the driver."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from softmaxkit.cuda.runtime import _driver, _libraries
from softmaxkit.cuda.runtime._arrays import DeviceArray
from support.gpu.backends import Backend
from support.gpu.checks import check_epoch, check_loss
from support.gpu.driver import HostDriver
from support.gpu.offline import ptx_of
from support.linear import linear_problem

STREAM = 77


class ForeignArrays(Backend):
    """Arrays of some other library, known only by their interface, on a stream of their own."""

    array_type = SimpleNamespace

    def __init__(self, driver):
        self.driver = driver

    def put(self, host):
        placed = self.driver.allocate(host.shape, host.dtype, STREAM)
        placed.array[...] = host
        return placed

    def get(self, placed):
        return placed.array


@pytest.fixture
def foreign(monkeypatch):
    driver = HostDriver()
    numba = SimpleNamespace(device_array=driver.allocate, external_stream=int, gpus=[nullcontext()])
    monkeypatch.setattr(_driver, "driver", driver)
    monkeypatch.setattr(_driver, "start_driver", lambda: None)
    monkeypatch.setattr(_driver, "cached_ptx", lambda kernel, arguments, capability: ptx_of(kernel, arguments))
    for module in _driver, _libraries:
        monkeypatch.setattr(module, "cuda", numba)
    only_device = _driver.Device(0)
    monkeypatch.setattr(_driver, "device", lambda index: only_device)
    yield ForeignArrays(driver)
    assert driver.streams == {STREAM}
    assert not driver.contexts


def test_a_loss_with_float_and_array_parameters(foreign, rng):
    x = rng.normal(0, 3, (5, 10)).astype(np.float32)
    check_loss(foreign, x, "labels+weight+sample_weight+ignored+smoothing", rng, "mean")


def test_the_verdict_reaches_the_host(foreign):
    with pytest.raises(ValueError, match=r"target\[1\] is 10"):
        foreign.cross_entropy(np.zeros((2, 10), np.float32), np.array([0, 10]))


def test_an_epoch_reuses_its_launches(foreign, rng):
    X, W, b = linear_problem(rng, 7, 5, 10, np.float32)
    check_epoch(foreign, X, W, b, rng.integers(10, size=7), lr=0.125, batch_size=3, order=[6, 0, 1, 2, 3, 4, 5])


def test_an_empty_array_has_rows_though_it_has_no_address():
    assert DeviceArray(0, (300, 0), "float32").rows(256, 512).shape == (44, 0)
