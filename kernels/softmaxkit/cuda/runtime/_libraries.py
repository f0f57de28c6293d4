"""A queue for each array library: it works on that library's current stream and takes memory from its allocator."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ._algebra import CupyAlgebra, TorchAlgebra, borrowed_algebra, exported
from ._arrays import DeviceArray
from ._driver import DriverQueue, device_holding
from ._pool import pool_for
from ._queue import Algebra
from ._toolkit import cuda, is_numba_array
from ._user_arrays import is_tensor

# The array interface calls the default stream 1, and the libraries call it 0.
LEGACY_STREAM = 1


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
        return contextlib.nullcontext(TorchAlgebra(self.device))


class CupyQueue(DriverQueue):
    @staticmethod
    def locate(array: Any) -> tuple[int, int]:
        index = array.device.id
        return index, sys.modules["cupy"].cuda.get_current_stream(index).ptr

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        array = sys.modules["cupy"].empty(shape, dtype)
        return DeviceArray(array.data.ptr, shape, dtype, array)

    def algebra(self) -> contextlib.AbstractContextManager[Algebra]:
        return contextlib.nullcontext(CupyAlgebra())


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
        self.numba_stream = array.stream if is_numba_array(array) else cuda.external_stream(stream) if stream else 0
        self.pool = pool_for(device_index, stream)

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        if shape or dtype == "bfloat16":
            array = cuda.device_array(shape, dtype, stream=self.numba_stream)
        else:
            place = self.pool.scalar(dtype)
            array = cuda.from_cuda_array_interface(exported(place).__cuda_array_interface__, place.owner)
            array = array.bind(self.numba_stream)
        return DeviceArray(array.__cuda_array_interface__["data"][0], shape, dtype, array)

    def scratch(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        return self.pool.scratch(shape, dtype)

    def algebra(self) -> contextlib.AbstractContextManager[Algebra]:
        return borrowed_algebra(self.device, self.stream)


def _queue_type(array: Any) -> Any:
    if is_tensor(array):
        return TorchQueue
    return CupyQueue if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())) else NumbaQueue


@contextlib.contextmanager
def queue_for(arrays: dict[str, Any]) -> Iterator[DriverQueue]:
    """The queue of the first array, ordered both ways with the streams of the others.

    Its work comes after what they hold now, and before what they get later, which may overwrite or free an argument.
    """
    (first_name, first), *others = arrays.items()
    kind = _queue_type(first)
    index, stream = kind.locate(first)
    other_streams = set()
    for name, array in others:
        if kind is TorchQueue and getattr(array, "device", None) == first.device:
            continue
        other_index, other_stream = _queue_type(array).locate(array)
        if other_index != index:
            raise ValueError(f"{name} is on GPU {other_index}, but {first_name} is on GPU {index}")
        other_streams |= {other_stream} - {stream}
    with kind(index, stream, first) if kind is NumbaQueue else kind(index, stream) as queue:
        for other_stream in other_streams:
            queue.order(other_stream, stream)
        try:
            yield queue
        finally:
            for other_stream in other_streams:
                queue.order(stream, other_stream)
