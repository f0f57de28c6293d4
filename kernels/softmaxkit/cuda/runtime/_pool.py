"""Device memory that is kept between calls. torch and CuPy have pools of their own.

Numba asks the driver each time, which is slow, and freeing waits for the whole device. Each stream has its own pool, so
whatever reuses a buffer is queued after the work that used it before.
"""

import contextlib
import functools
import math
import threading
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from .._tuning import power_of_two_above
from ._arrays import ITEMSIZE, DeviceArray
from ._toolkit import cuda, is_freed

# A larger buffer goes back to the driver: its kernels take far longer than that does, and the memory would be missed.
SMALLEST_BUFFER, LARGEST_BUFFER = 2**12, 2**27
# This handle names another stream in each thread.
PER_THREAD_STREAM = 2
SCALAR_BYTES = 8


def _allocate(size: int) -> DeviceArray:
    memory = cuda.device_array(size, np.uint8)
    return DeviceArray(memory.__cuda_array_interface__["data"][0], (size,), "uint8", memory)


def _take(shelf: list[DeviceArray]) -> DeviceArray | None:
    """A reset of Numba's context frees all its memory, even what is on a shelf."""
    with contextlib.suppress(IndexError):
        while is_freed((buffer := shelf.pop()).owner):
            pass
        return buffer
    return None


class _Loan:
    """Puts a buffer back on its shelf when the last array in it has gone.

    The loan must not be what holds the buffer. In a reference cycle both would be garbage, and Numba would free it.
    """

    def __init__(self, buffer: DeviceArray, shelf: list[DeviceArray]) -> None:
        weakref.finalize(self, shelf.append, buffer)


class Pool:
    def __init__(self) -> None:
        self._shelves: dict[int, list[DeviceArray]] = defaultdict(list)
        self._scalars: list[DeviceArray] = []

    def scratch(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        size = math.prod(shape) * ITEMSIZE[dtype]
        if not size:
            return DeviceArray(0, shape, dtype)
        if size > LARGEST_BUFFER:
            buffer = _allocate(size)
            return DeviceArray(buffer.address, shape, dtype, buffer)
        size = max(power_of_two_above(size), SMALLEST_BUFFER)
        buffer = _take(self._shelves[size]) or _allocate(size)
        return DeviceArray(buffer.address, shape, dtype, _Loan(buffer, self._shelves[size]))

    def scalar(self, dtype: str) -> DeviceArray:
        """Room for a result of one number. The caller may use it on any stream, so it is never handed out again."""
        if (place := _take(self._scalars)) is None:
            buffer = _allocate(SMALLEST_BUFFER)
            place, *self._scalars = (buffer.rows(i, i + SCALAR_BYTES) for i in range(0, buffer.size, SCALAR_BYTES))
        return DeviceArray(place.address, (), dtype, place.owner)


@functools.lru_cache(16)
def _pool(*key: Any) -> Pool:
    return Pool()


def pool_for(device_index: int, stream: int) -> Pool:
    return _pool(device_index, stream, threading.get_ident() if stream == PER_THREAD_STREAM else None)
