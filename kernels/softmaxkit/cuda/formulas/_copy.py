"""Copies that change layout or dtype, so that the other kernels see only contiguous arrays."""

from ..runtime._arrays import DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._primitives import Pointer, present
from ..simt._reduce import elementwise_grid, grid_range


def _copy(
    target: Pointer,
    source: Pointer,
    size: int,
    shape: tuple[int, ...],
    target_strides: tuple[int, ...],
    source_strides: tuple[int, ...],
) -> None:
    for i in grid_range(size):
        rest, to, at = i, 0, 0
        for axis in range(len(shape) - 1, 0, -1):
            outer = rest // shape[axis]
            index = rest - outer * shape[axis]
            to += index * target_strides[axis]
            at += index * source_strides[axis]
            rest = outer
        target[to + rest * target_strides[0]] = source[at + rest * source_strides[0]]


def copy(queue: Queue, target: DeviceArray, source: DeviceArray) -> None:
    """target[...] = source, for two arrays of one shape that do not overlap."""
    if not target.size:
        return
    # Each axis costs a division, so merge those that both arrays step through evenly.
    axes = [(1, 1, 1)]
    for length, to, at in zip(target.shape, target.steps, source.steps, strict=True):
        if length == 1:
            continue
        if axes[-1][0] == 1 or axes[-1][1:] == (length * to, length * at):
            length *= axes.pop()[0]
        axes.append((length, to, at))
    shape, target_strides, source_strides = zip(*axes, strict=True)
    grid = elementwise_grid(queue, target.size)
    queue.launch(Kernel(_copy), grid, target, source, target.size, shape, target_strides, source_strides)


def contiguous(queue: Queue, array: DeviceArray, dtype: str | None = None) -> DeviceArray:
    """The array itself if it is in C order and of that dtype, or else a copy that is."""
    if array.strides is None and dtype in (None, array.dtype):
        return array
    result = queue.empty(array.shape, dtype or array.dtype)
    copy(queue, result, array)
    return result


def _take_rows(target: Pointer, source: Pointer, size: int, width: int, order: Pointer, codes: Pointer) -> None:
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
