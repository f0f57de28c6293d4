"""Matrix products on the device, by the cuBLAS that torch or CuPy brings."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._tuning import PTX_CAPABILITY
from ._arrays import DeviceArray
from ._driver import Device
from ._queue import Algebra


def exported(array: DeviceArray) -> Any:
    """A contiguous array for other libraries. The array interface has no bfloat16, so that goes as integers."""
    interface = {
        "shape": array.shape,
        "typestr": np.dtype("int16" if array.dtype == "bfloat16" else array.dtype).str,
        "data": (array.address, False),
        "version": 2,
    }
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array.owner)


class TorchAlgebra:
    def __init__(self, device: Device) -> None:
        self.torch = importlib.import_module("torch")
        self.device = self.torch.device("cuda", device.index)
        # torch 2.8 brought `out_dtype`.
        self.multiplies_bfloat16 = self.torch.__version__ >= "2.8" and device.capability >= PTX_CAPABILITY

    def view(self, array: DeviceArray) -> Any:
        dtype = getattr(self.torch, array.dtype)
        if not array.size:
            return self.torch.empty(array.shape, dtype=dtype, device=self.device)
        return self.torch.as_tensor(exported(array), device=self.device).view(dtype)

    def matmul(self, a: Any, b: Any, out: Any, add: bool = False) -> None:
        widening = {} if a.dtype == out.dtype else {"out_dtype": out.dtype}
        if not add:
            self.torch.mm(a, b, **widening, out=out)
        elif widening:
            # Some releases of addmm refuse an addend that is wider than the factors.
            out += self.torch.mm(a, b, **widening)
        else:
            out.addmm_(a, b)


class CupyAlgebra:
    multiplies_bfloat16 = False

    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")

    def view(self, array: DeviceArray) -> Any:
        return self.cupy.asarray(exported(array)) if array.size else self.cupy.empty(array.shape, array.dtype)

    def matmul(self, a: Any, b: Any, out: Any, add: bool = False) -> None:
        if add:
            out += self.cupy.dot(a, b)
        else:
            self.cupy.dot(a, b, out=out)


@contextlib.contextmanager
def borrowed_algebra(device: Device, stream: int) -> Iterator[Algebra]:
    """Whichever library is installed, working on that stream."""
    if importlib.util.find_spec("cupy"):
        streams = importlib.import_module("cupy").cuda
        if hasattr(streams.Stream, "from_external"):
            borrowed = streams.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        else:
            # Before CuPy 14.
            borrowed = streams.ExternalStream(stream, device.index)
        with borrowed:
            yield CupyAlgebra()
    elif importlib.util.find_spec("torch") and (streams := importlib.import_module("torch").cuda).is_available():
        with streams.stream(
            streams.ExternalStream(stream, device.index) if stream else streams.default_stream(device.index)
        ):
            yield TorchAlgebra(device)
    else:
        raise ModuleNotFoundError(
            f"a model of more than {device.tuning.few_classes} classes or {device.tuning.fused_weights} weights needs "
            "cuBLAS; install CuPy (pip install cupy-cuda13x, or cupy-cuda12x) or a CUDA build of torch",
            name="cupy",
        )
