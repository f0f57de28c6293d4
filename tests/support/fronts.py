"""Every way into the library, each made to take and return NumPy arrays.

Arguments keep their memory on the way in, so overlaps, strides and writes in place mean the same in all of them.
"""

import functools

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import softmaxkit

_RETURNS = "return_logsumexp", "return_log_prob"


class Front:
    """NumPy arrays, few enough to stay on the calling thread."""

    rows = 6
    type_error = (TypeError,)

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def call(self, name, *args, **options):
        return getattr(softmaxkit, name)(*args, **options)


class Threads(Front):
    rows = 60_000


class Jitted(Front):
    # Numba reports an array of the wrong type while it compiles the caller.
    type_error = (TypeError, TypingError)

    def call(self, name, *args, **options):
        constants = {key: options.pop(key) for key in ("reduction", "keepdims", *_RETURNS) if key in options}
        return _jitted_caller(name, len(args), tuple(options), tuple(constants.items()))(*args, *options.values())


@functools.cache
def _jitted_caller(name, n_args, keywords, constants):
    positional = [f"arg{i}" for i in range(n_args)]
    passed = [*positional, *(f"{key}={key}" for key in keywords), *(f"{key}={value!r}" for key, value in constants)]
    return numba.njit(eval(f"lambda {', '.join([*positional, *keywords])}: softmaxkit.{name}({', '.join(passed)})"))


class Simulator(Front):
    def call(self, name, *args, **options):
        options = {key: self._send(value) for key, value in options.items()}
        return self._fetch(super().call(name, *map(self._send, args), **options))

    def _send(self, value):
        from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

        if type(value) is tuple or (type(value) is list and value and isinstance(value[0], np.ndarray)):
            return tuple(map(self._send, value))
        return FakeCUDAArray(value) if isinstance(value, np.ndarray) else value

    def _fetch(self, value):
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._fetch, value))
        return None if value is None else value._ary[()]


class Torch(Front):
    """A gradient comes from a backward pass."""

    def __init__(self):
        pytest.importorskip("torch")

    def call(self, name, *args, **options):
        import torch

        import softmaxkit.torch

        if name.startswith(("cross_entropy", "kl_divergence")):
            options["dim"] = -1

        def send(value):
            return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

        args, options = list(map(send, args)), {key: send(value) for key, value in options.items()}
        if not name.endswith("_grad"):
            return getattr(softmaxkit.torch, name)(*args, **options).numpy()[()]
        leaves = (
            [args[1], args[2], args[0] if options.pop("input_grad", False) else None] if "linear" in name else args[:1]
        )
        for leaf in leaves:
            if leaf is not None:
                leaf.requires_grad_()
        loss = getattr(softmaxkit.torch, name.removesuffix("_grad"))(*args, **options)
        loss.sum().backward()
        return loss.detach().numpy()[()], *(None if leaf is None else leaf.grad.numpy() for leaf in leaves)
