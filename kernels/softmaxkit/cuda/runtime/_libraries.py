"""A queue for each array library: it works on that library's current stream and takes memory from its allocator."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._arrays import DeviceArray
from ._driver import DriverQueue, device_holding
from ._queue import Algebra
from ._toolkit import cuda

# The array interface calls the default stream 1, and the libraries call it 0.
LEGACY_STREAM = 1


def _exported(array: DeviceArray) -> Any:
    interface = {
        "shape": array.shape,
        "typestr": np.dtype(array.dtype).str,
        "data": (array.address, False),
        "version": 2,
    }
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array.owner)


class _TorchAlgebra:
    def __init__(self, device_index: int) -> None:
        self.torch = importlib.import_module("torch")
        self.device = self.torch.device("cuda", device_index)

    def view(self, array: DeviceArray) -> Any:
        if not array.size:
            return self.torch.empty(array.shape, dtype=getattr(self.torch, array.dtype), device=self.device)
        return self.torch.as_tensor(_exported(array), device=self.device)

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        self.torch.mm(a, b, out=out)


class _CupyAlgebra:
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")

    def view(self, array: DeviceArray) -> Any:
        return self.cupy.asarray(_exported(array)) if array.size else self.cupy.empty(array.shape, array.dtype)

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        self.cupy.dot(a, b, out=out)


class TorchQueue(DriverQueue):
    @staticmethod
    def locate(tensor: Any) -> tuple[int, int]:
        index = tensor.get_device()
        return index, sys.modules["torch"].cuda.current_stream(index).cuda_stream

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        torch = sys.modules["torch"]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device.index)
        return DeviceArray(tensor.data_ptr(), shape, dtype, tensor)

    def algebra(self) -> contextlib.AbstractContextManager[Algebra]:
        return contextlib.nullcontext(_TorchAlgebra(self.device.index))


class CupyQueue(DriverQueue):
    @staticmethod
    def locate(array: Any) -> tuple[int, int]:
        index = array.device.id
        return index, sys.modules["cupy"].cuda.get_current_stream(index).ptr

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        array = sys.modules["cupy"].empty(shape, dtype)
        return DeviceArray(array.data.ptr, shape, dtype, array)

    def algebra(self) -> contextlib.AbstractContextManager[Algebra]:
        return contextlib.nullcontext(_CupyAlgebra())


class NumbaQueue(DriverQueue):
    """Also serves any other array that has the CUDA array interface."""

    @staticmethod
    def locate(array: Any) -> tuple[int, int]:
        interface = array.__cuda_array_interface__
        stream = interface.get("stream") or 0
        return device_holding(interface["data"][0]), 0 if stream == LEGACY_STREAM else stream

    def __init__(self, device_index: int, stream: int, array: Any) -> None:
        super().__init__(device_index, stream)
        # Results hold on to Numba's own stream object, which keeps the stream alive.
        own = getattr(array, "__cuda_ndarray__", False)
        self.numba_stream = array.stream if own else cuda.external_stream(stream) if stream else 0

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        array = cuda.device_array(shape, dtype, stream=self.numba_stream)
        return DeviceArray(array.__cuda_array_interface__["data"][0], shape, dtype, array)

    @contextlib.contextmanager
    def algebra(self) -> Iterator[Algebra]:
        if importlib.util.find_spec("cupy"):
            with importlib.import_module("cupy").cuda.ExternalStream(self.stream, self.device.index):
                yield _CupyAlgebra()
        elif importlib.util.find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
            index = self.device.index
            stream = torch.cuda.ExternalStream(self.stream, index) if self.stream else torch.cuda.default_stream(index)
            with torch.cuda.stream(stream):
                yield _TorchAlgebra(index)
        else:
            raise ImportError(
                f"a model of more than {self.tuning.few_classes} classes or {self.tuning.fused_weights} weights needs "
                "cuBLAS; install CuPy (pip install cupy-cuda13x) or a CUDA build of torch"
            )


def _queue_type(array: Any) -> Any:
    if getattr(array, "is_cuda", False) is True:
        return TorchQueue
    return CupyQueue if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())) else NumbaQueue


@contextlib.contextmanager
def queue_for(arrays: dict[str, Any]) -> Iterator[DriverQueue]:
    """The queue of the first array. Work that other libraries or streams still owe the others comes before it."""
    (first_name, first), *others = arrays.items()
    kind = _queue_type(first)
    index, stream = kind.locate(first)
    with kind(index, stream, first) if kind is NumbaQueue else kind(index, stream) as queue:
        for name, array in others:
            if kind is TorchQueue and getattr(array, "device", None) == first.device:
                continue
            other_index, other_stream = _queue_type(array).locate(array)
            if other_index != index:
                raise ValueError(f"{name} is on GPU {other_index}, but {first_name} is on GPU {index}")
            if other_stream != stream:
                queue.follow(other_stream)
        yield queue
