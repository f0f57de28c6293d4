"""Copies that change layout or dtype, so that the other kernels see only contiguous arrays."""

from ..runtime._arrays import DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._offsets import Axes, merged_axes, offset_of
from ..simt._primitives import DevicePointer, present
from ..simt._reduce import elementwise_grid, grid_range


def _copy(target: DevicePointer, source: DevicePointer, size: int, target_axes: Axes, source_axes: Axes) -> None:
    for i in grid_range(size):
        target[offset_of(target_axes, i)] = source[offset_of(source_axes, i)]


def copy(queue: Queue, target: DeviceArray, source: DeviceArray) -> None:
    """target[...] = source, for two arrays of one shape that do not overlap."""
    if target.size:
        axes = [merged_axes(array.shape, array.all_strides) for array in (target, source)]
        kernel = Kernel(_copy, f"axes={[len(lengths) for lengths, _ in axes]}")
        queue.launch(kernel, elementwise_grid(queue, target.size), target, source, target.size, *axes)


def contiguous(
    queue: Queue, array: DeviceArray, dtype: str | None = None, room: DeviceArray | None = None
) -> DeviceArray:
    """The array itself if it is in C order and of that dtype. Or else a copy that is, in `room` or in scratch."""
    if array.strides is None and dtype in (None, array.dtype):
        return array
    result = room or queue.scratch(array.shape, dtype or array.dtype)
    copy(queue, result, array)
    return result


def _take_rows(
    target: DevicePointer, source: DevicePointer, size: int, width: int, order: DevicePointer, codes: DevicePointer
) -> None:
    for i in grid_range(size):
        row = i // width
        column = i - row * width
        if present(order):
            row = order[row]
        if present(codes) and codes[row] < 0:
            target[i] = 0
        else:
            target[i] = source[row * width + column]


def take_rows(queue: Queue, target: DeviceArray, source: DeviceArray, order: DeviceArray, codes: DeviceArray) -> None:
    """Fill `target` with the first rows of `source`, or those in `order`. A row whose code is negative becomes 0."""
    if target.size:
        width = target.size // target.shape[0]
        queue.launch(
            Kernel(_take_rows), elementwise_grid(queue, target.size), target, source, target.size, width, order, codes
        )
