"""A GPU that the kernels cannot run on gets torch's own operations. A CPU tensor plays the part."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import softmaxkit.torch as adapter
from softmaxkit.torch import _routes
from support.tensors import every_function


class OnGpu(torch.Tensor):
    """No kernel could read it, since it has no CUDA array interface."""

    is_cpu, is_cuda = False, True

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.fixture
def pretend(monkeypatch):
    def gpu(capability, hip):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.version, "hip", hip)
        _routes._ask_of_gpu.cache_clear()

    yield gpu
    _routes._ask_of_gpu.cache_clear()


@pytest.mark.parametrize(
    ("capability", "hip", "dtype"),
    [((7, 5), None, torch.float16), ((7, 0), None, torch.float16), ((9, 4), "7.0", torch.float32)],
    ids=["T4", "V100", "ROCm"],
)
def test_the_results_are_those_of_the_kernels(capability, hip, dtype, pretend, rng):
    pretend(capability, hip)
    inputs = [torch.tensor(rng.normal(size=shape), dtype=dtype, requires_grad=True) for shape in [(7, 4), (3, 4), 3]]

    def results(kind):
        X, W, b, target = (tensor.as_subclass(kind) for tensor in (*inputs, torch.arange(7) % 3))
        values = [value.as_subclass(torch.Tensor) for value in every_function(X, W, b, target)]
        gradients = torch.autograd.grad(sum(value.float().square().sum() for value in values), inputs)
        return values, gradients, adapter.sample(X, np.random.default_rng(5)).as_subclass(torch.Tensor)

    tolerance = 30 * torch.finfo(dtype).eps
    assert_close(results(OnGpu), results(torch.Tensor), rtol=tolerance, atol=tolerance)


def test_bad_labels_are_refused_as_by_the_kernels(pretend):
    pretend((9, 4), "7.0")
    with pytest.raises(ValueError, match=r"target\[1\] is 3"):
        adapter.cross_entropy(torch.zeros(2, 3).as_subclass(OnGpu), torch.tensor([0, 3]).as_subclass(OnGpu))
