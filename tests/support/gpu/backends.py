"""The public functions on NumPy arrays, computed on a device: arguments travel there and results come back."""

from contextlib import ExitStack

import numpy as np
import pytest
from numba import config

import softmaxkit


class Backend:
    """Subclasses give `put(host array)`, `get(device array)` and `array_type`."""

    # Whether this is real hardware, which has the real tuning and can afford large arrays.
    real = not config.ENABLE_CUDASIM

    def __getattr__(self, name):
        function = getattr(softmaxkit, name)

        def call(*args, **options):
            options = {key: self.send(value) for key, value in options.items()}
            return self.fetch(function(*map(self.send, args), **options))

        return call

    def send(self, value):
        if type(value) is tuple:
            return tuple(map(self.send, value))
        return self.put(value) if isinstance(value, np.ndarray) else value

    def fetch(self, value):
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self.fetch, value))
        if value is None:
            return None
        assert isinstance(value, self.array_type), f"the result is a {type(value)}"
        return self.get(value)


class NumbaArrays(Backend):
    def __init__(self):
        from softmaxkit import api

        self.put, self.get = api.to_device, api.to_host
        self.array_type = type(self.put(np.zeros(1)))


class CupyArrays(Backend):
    def __init__(self):
        cupy = pytest.importorskip("cupy")
        self.put, self.get, self.array_type = cupy.asarray, cupy.asnumpy, cupy.ndarray


class TorchArrays(Backend):
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("needs a CUDA build of torch")
        self.array_type = self.torch.Tensor

    def put(self, array):
        return self.torch.tensor(array.copy(), device="cuda")

    def get(self, tensor):
        assert tensor.is_cuda
        return tensor.cpu().numpy()


class Interpreter(Backend, ExitStack):
    """Runs the kernels' PTX on the host, while it is entered."""

    real = False

    def __init__(self):
        from .interpreter import InterpreterQueue
        from .offline import HostArray, launching_on

        super().__init__()
        self.queue, self.array_type = self.enter_context(launching_on(InterpreterQueue())), HostArray

    def put(self, array):
        return self.array_type(array.copy())

    def get(self, posing):
        return posing.array
