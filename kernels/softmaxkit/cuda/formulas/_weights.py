"""Class and sample weights for a mean.

A weighted mean does not depend on the weights' scale, but their products and their rounding would. So each array is
first divided by a power of two near its largest entry that counts.
"""

from typing import NamedTuple

import numpy as np

from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Grid, Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    barrier,
    block_index,
    block_size,
    device,
    float64,
    fmax,
    fmin,
    grid_size,
    present,
    reciprocal,
    stepping,
    thread_index,
    without_fraction,
)
from ..simt._reduce import grid_range, group_reductions

SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal
_FAINT, _FAINTER, _LIFT, _HIGHER_LIFT = 2.0**-50, 2.0**-150, 2.0**40, 2.0**90
_group_max, _ = group_reductions("float64")


class Weights(NamedTuple):
    """Either may be absent."""

    of_classes: DevicePointer
    of_rows: DevicePointer


@device
def _block_maxima(a: Real, b: Real, c: Real) -> tuple[Real, Real, Real]:
    a = _group_max(a, block_size())
    barrier()
    b = _group_max(b, block_size())
    barrier()
    return a, b, _group_max(c, block_size())


def _find_largest(
    given: Weights, codes: DevicePointer, rows: int, classes: int, spread: float, z_loss: float, largest: DevicePointer
) -> None:
    """Smoothing uses every class's weight, but not in the denominator. So those count only `spread` times as much."""
    of_class = of_row = product = SMALLEST_NORMAL
    for row in grid_range(rows):
        if codes[row] >= 0:
            class_weight = float64(given.of_classes[codes[row]]) if present(given.of_classes) else float64(1)
            of_class = fmax(of_class, class_weight)
            if present(given.of_rows) and (class_weight > 0 or spread > 0 or z_loss > 0):
                of_row = fmax(of_row, float64(given.of_rows[row]))
                if spread == 0 and z_loss == 0:
                    product = fmax(product, class_weight * float64(given.of_rows[row]))
    for k in grid_range(classes if spread > 0 else 0):
        of_class = fmax(of_class, spread * float64(given.of_classes[k]))
    of_class, of_row, product = _block_maxima(of_class, of_row, product)
    if thread_index() == 0:
        own = 3 * block_index()
        largest[own], largest[own + 1], largest[own + 2] = of_class, of_row, product


@device
def _convert(target: DevicePointer, source: DevicePointer, count: int, factor: Real, limit: Real) -> None:
    if present(source):
        for i in grid_range(count):
            target[i] = fmin(float64(source[i]) * factor, limit)


def _divide_weights(
    converted: Weights,
    given: Weights,
    rows: int,
    classes: int,
    largest: DevicePointer,
    limit: float,
    z_loss: float,
    relative_z_loss: DevicePointer,
) -> None:
    """Only a weight that counts for nothing can reach the `limit`."""
    of_class = of_row = product = SMALLEST_NORMAL
    for i in stepping(thread_index(), grid_size(), block_size()):
        of_class, of_row = fmax(of_class, largest[3 * i]), fmax(of_row, largest[3 * i + 1])
        product = fmax(product, largest[3 * i + 2])
    of_class, of_row, product = _block_maxima(of_class, of_row, product)
    class_factor, row_factor = 0.5 * reciprocal(without_fraction(of_class)), 0.5 * reciprocal(without_fraction(of_row))
    # If no row has both a large class weight and a large weight of its own, every product would underflow.
    relative = product * class_factor * row_factor
    if product > SMALLEST_NORMAL and relative < _FAINT:
        lift = _LIFT if relative > _FAINTER else _HIGHER_LIFT
        class_factor, row_factor = class_factor * lift, row_factor * lift
    if present(relative_z_loss) and block_index() == 0 and thread_index() == 0:
        relative_z_loss[0] = z_loss * class_factor
    _convert(converted.of_classes, given.of_classes, classes, class_factor, limit)
    _convert(converted.of_rows, given.of_rows, rows, row_factor, limit)


def relative_weights(
    queue: Queue, grid: Grid, given: Weights, codes: DeviceArray, dtype: str, smoothed: bool, z_loss: float
) -> tuple[Weights, DeviceArray]:
    """The weights in that dtype, scaled by powers of two that suit the rows with a code of 0 or more.

    Class weights are in the z-loss's denominator but do not scale it, so it must be divided as they are. The second
    result holds that quotient, and is absent if there is nothing to divide.
    """
    relative_z_loss = queue.scratch((), dtype) if z_loss and given.of_classes.present else absent(dtype)
    converted = Weights(*(queue.scratch(array.shape, dtype) if array.present else absent(dtype) for array in given))
    largest, limit = queue.scratch((grid.blocks, 3), "float64"), float(np.finfo(dtype).max)
    sizes, spread = (codes.size, given.of_classes.size), float(precision(dtype).per_unit) if smoothed else 0.0
    queue.launch(Kernel(_find_largest), grid, given, codes, *sizes, spread, z_loss, largest)
    arguments = converted, given, *sizes, largest, limit, z_loss, relative_z_loss
    queue.launch(Kernel(_divide_weights), grid, *arguments)
    return converted, relative_z_loss
