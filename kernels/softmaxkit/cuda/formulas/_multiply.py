"""array *= factor, for a factor that lies on the device and is usually 1."""

import functools

from .._tuning import ceil_div
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import DevicePointer, pack_mover, registers
from ..simt._reduce import grid_range, reducing_grid


@functools.cache
def _multiply_kernel(dtype: str, aligned: bool) -> Kernel:
    numbers, width = precision(dtype), PACK_BYTES // ITEMSIZE[dtype]
    real, one, pack_registers = numbers.real, numbers.one, registers(numbers.name, width)
    load, store = pack_mover(width, False, aligned), pack_mover(width, aligned, False)

    def multiply(array: DevicePointer, size: int, factor: DevicePointer) -> None:
        values, by = pack_registers(), real(factor[0])
        if by == one:
            return
        for pack in grid_range(size // width):
            load(values, array + pack * width)
            for i in range(width):
                values[i] *= by
            store(array + pack * width, values)
        for i in grid_range(size % width):
            array[size - 1 - i] *= by

    return Kernel(multiply, f"{dtype}, {aligned=}")


def multiply_in_place(queue: Queue, array: DeviceArray, factor: DeviceArray) -> None:
    """A factor of 1 moves no memory, and the host does not wait to learn what it is."""
    # Few blocks, since most often they all return at once.
    grid = reducing_grid(queue, ceil_div(array.size * ITEMSIZE[array.dtype], PACK_BYTES))
    queue.launch(_multiply_kernel(array.dtype, array.address % PACK_BYTES == 0), grid, array, array.size, factor)
