"""Sums of very many gradients, whose rounding error does not grow with their number.

Gradients are added to `recent`, and every so often that is carried into `total`. What the total could not take stays in
`recent`, so nothing is lost, and the true sum is always that of the two arrays.
"""

import functools
from typing import Any

from ..runtime._arrays import DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import DevicePointer, device
from ..simt._reduce import elementwise_grid, grid_range


@functools.cache
def entry_carrier(dtype: str) -> Any:
    zero, infinity = precision(dtype).zero, precision(dtype).infinity

    @device
    def carry_entry(total: DevicePointer, recent: DevicePointer, i: int, first_time: bool) -> None:
        before = zero if first_time else total[i]
        after = before + recent[i]
        total[i], recent[i] = after, recent[i] - (after - before) if abs(after) < infinity else zero

    return carry_entry


@functools.cache
def _carry_kernel(dtype: str) -> Kernel:
    carry_entry = entry_carrier(dtype)

    def carry_all(total: DevicePointer, recent: DevicePointer, size: int, first_time: int) -> None:
        for i in grid_range(size):
            carry_entry(total, recent, i, first_time != 0)

    return Kernel(carry_all, dtype)


def carry(queue: Queue, total: DeviceArray, recent: DeviceArray, first_time: bool) -> None:
    grid = elementwise_grid(queue, total.size)
    queue.launch(_carry_kernel(total.dtype), grid, total, recent, total.size, int(first_time))
