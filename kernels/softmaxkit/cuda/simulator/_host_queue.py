"""The queue for Numba's simulator, whose device memory is host memory."""

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .. import _tuning
from ..runtime._arrays import ITEMSIZE, DeviceArray
from ..runtime._queue import Algebra, Grid, Kernel, Launch, Queue, storage_dtype
from ..runtime._toolkit import simulated_array
from . import _stand_ins


def host_memory(array: DeviceArray) -> Any:
    """Every element between the array's lowest and highest address, as a flat NumPy array."""
    start, stop = array.extent()
    return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), storage_dtype(array.dtype))


class HostQueue(Queue):
    """Memory and algebra for kernels that run on the host. NumPy stands in for cuBLAS."""

    tuning = _tuning.SIMULATOR
    multiplies_bfloat16 = True

    def __init__(self) -> None:
        self._mailbox = self.empty((), "float64")

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        memory = np.empty(shape, dtype)
        # All ones read as NaN, so an element that is never written shows.
        memory.reshape(-1).view(np.uint8).fill(0xFF)
        return DeviceArray(memory.ctypes.data, shape, dtype, self.disguise(memory))

    @abstractmethod
    def disguise(self, memory: Any) -> Any:
        """The NumPy array as the caller's kind of device array."""

    def zero(self, array: DeviceArray) -> None:
        host_memory(array).fill(0)

    def upload(self, host: Any) -> DeviceArray:
        array = self.empty(host.shape, host.dtype.name)
        self.view(array)[...] = host
        return array

    def download(self, array: DeviceArray) -> Any:
        return self.view(array).copy()

    def mailbox(self) -> DeviceArray:
        return self._mailbox

    def post(self) -> Callable[[], float]:
        return lambda: float(self.view(self._mailbox))

    def algebra(self) -> AbstractContextManager[Algebra]:
        return nullcontext(self)

    def view(self, array: DeviceArray) -> Any:
        return host_memory(array).reshape(array.shape)

    @np.errstate(all="ignore")
    def matmul(self, a: Any, b: Any, out: Any, add: bool = False) -> None:
        if a.dtype == storage_dtype("bfloat16"):
            a, b = ((bits.astype(np.uint32) << 16).view(np.float32) for bits in (a, b))
        out[...] = out + a @ b if add else a @ b


class SimulatorQueue(HostQueue):
    def disguise(self, memory: Any) -> Any:
        return simulated_array(memory)

    def prepare(self, kernel: Kernel, grid: Grid, *arguments: Any) -> Launch:
        def launch(first_argument: int | None = None) -> None:
            given = arguments if first_argument is None else (first_argument, *arguments[1:])
            _simulate(kernel, grid, _as_kernel_argument(given))

        return launch


def _as_kernel_argument(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple.__new__(type(argument), map(_as_kernel_argument, argument))
    if isinstance(argument, DeviceArray):
        offset = (argument.address - argument.extent()[0]) // ITEMSIZE[argument.dtype]
        return _stand_ins.pointer_to(host_memory(argument) if argument.present else None, argument.dtype, offset)
    return np.float64(argument) if isinstance(argument, float) else argument


def _simulate(kernel: Kernel, grid: Grid, arguments: tuple[Any, ...]) -> None:
    """A Python thread for each thread of a block. Numba's own launcher polls its threads, which slows them down."""
    blocks = [_stand_ins.Block(*grid) for _ in range(grid.blocks)]
    failures: list[BaseException] = []

    @np.errstate(all="ignore")
    def run_thread(index: int) -> None:
        thread = _stand_ins.this_thread
        thread.index = index
        try:
            for block_index, block in enumerate(blocks):
                thread.block_index, thread.block = block_index, block
                kernel.function(*arguments)
        except BaseException as failure:
            failures.append(failure)
            for block in blocks:
                block.abort()

    threads = [threading.Thread(target=run_thread, args=(index,), daemon=True) for index in range(grid.threads)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    if failures:
        # The others only found their barrier broken.
        raise failures[0]
