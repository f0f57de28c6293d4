"""The linear model with few classes. A block takes a tile of rows, whose scores never leave shared memory.

1. scores     a warp takes 4 rows, and a slice of the features if the tile is short
2. loss       a thread takes a row, and leaves p − t in place of its scores
3. gradient   a thread takes a feature, reads the tile's rows again from the cache, and adds to the block's own dW

That dW is summed in stages, 8 rows, a tile and a few tiles, so that no long run of small terms meets a large sum.
"""

import functools
from typing import Any, NamedTuple

from .._tuning import CLASS_GROUPS, WARP, WARP_ROWS, ceil_div, power_of_two_above
from ..formulas._loss import loss_formula
from ..formulas._survey import LossVariant, Targets
from ..layouts._tiled import short_row
from ..runtime._arrays import ITEMSIZE, DeviceArray, absent
from ..runtime._queue import Grid, Kernel, Launch, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    barrier,
    block_index,
    block_size,
    device,
    float64,
    grid_size,
    int32,
    int64,
    pack_mover,
    present,
    registers,
    shared,
    stepping,
    thread_index,
    warp_row_summer,
)
from ..simt._reduce import REDUCTION_BYTES, store_partial
from ._carry import entry_carrier
from ._model import Model

# Loads that a thread starts before it uses the first: columns for each of a warp's rows, and rows for a feature.
COLUMNS_AHEAD, ROWS_AHEAD = 4, 8
MAX_TILE_ROWS = 128
# Shared memory holds the reductions' slots, where each of the tile's rows starts in X, and then the scores.
SCORES_OFFSET = REDUCTION_BYTES + 8 * MAX_TILE_ROWS


class _Tiling(NamedTuple):
    rows: int
    # The features are cut into this many slices, a power of two, so that every warp has work.
    slices: int
    # The classes, rounded up to whole groups.
    pitch: int


@device
def _source_row(model: Model, row: int) -> int:
    return model.order[row] if present(model.order) else row


@functools.cache
def _scoring(dtype: str, group: int) -> tuple[Any, Any]:
    """Device functions that put each slice's share of a tile's scores in shared memory, and that add up one score."""
    real, zero = precision(dtype).real, precision(dtype).zero
    sum_registers, feature_registers = registers(dtype, WARP_ROWS * group), registers(dtype, WARP_ROWS * COLUMNS_AHEAD)
    start_registers, sum_rows = registers("int64", WARP_ROWS), warp_row_summer(group)

    @device
    def dot_products(
        sums: DevicePointer, model: Model, starts: DevicePointer, first_class: int, column: int, step: int
    ) -> None:
        x, features = feature_registers(), int32(model.features)
        for i in range(WARP_ROWS * group):
            sums[i] = zero
        for first in stepping(column, features, int32(COLUMNS_AHEAD * step)):
            for c in range(COLUMNS_AHEAD):
                d = min(int32(first + c * step), int32(features - 1))
                for r in range(WARP_ROWS):
                    x[c * WARP_ROWS + r] = real((model.X + starts[r])[d])
            for c in range(COLUMNS_AHEAD):
                if int32(first + c * step) < features:
                    weights = model.W + int32(first + c * step)
                    for j in range(group):
                        w = weights[int32(min(first_class + j, model.classes - 1) * features)]
                        for r in range(WARP_ROWS):
                            sums[r * group + j] += x[c * WARP_ROWS + r] * w

    @device
    def score_tile(scores: DevicePointer, model: Model, tiling: _Tiling, first: int, count: int) -> None:
        sums, starts = sum_registers(), start_registers()
        warp, lane, slices = int32(thread_index() >> 5), int32(thread_index() & (WARP - 1)), int32(tiling.slices)
        own_slice = int32(warp & (slices - 1))
        for row in stepping(int32(warp // slices * WARP_ROWS), count, int32((block_size() >> 5) // slices * WARP_ROWS)):
            for r in range(WARP_ROWS):
                starts[r] = _source_row(model, first + min(row + r, count - 1)) * model.features
            for k in stepping(int32(0), int32(model.classes), int32(group)):
                dot_products(sums, model, starts, k, int32(own_slice * WARP + lane), int32(slices * WARP))
                sum_rows(sums)
                if lane & 7 == 0:
                    for j in range(group):
                        scores[int32((own_slice * tiling.rows + row + (lane >> 3)) * tiling.pitch + k + j)] = sums[j]
        barrier()

    @device
    def score(scores: DevicePointer, model: Model, tiling: _Tiling, row: int, k: int) -> Real:
        z = zero
        for i in range(int32(tiling.slices)):
            z += scores[int32((i * tiling.rows + row) * tiling.pitch + k)]
        return z + model.b[k] if present(model.b) else z

    return score_tile, score


@functools.cache
def _scores_kernel(dtype: str, group: int) -> Kernel:
    (score_tile, score), shared_values = _scoring(dtype, group), shared(dtype)

    def few_scores(model: Model, tiling: _Tiling, rows: int, out: DevicePointer) -> None:
        scores, classes = shared_values(SCORES_OFFSET), int32(model.classes)
        for first in stepping(block_index() * tiling.rows, rows, grid_size() * tiling.rows):
            count = int32(min(tiling.rows, rows - first))
            score_tile(scores, model, tiling, first, count)
            for i in stepping(thread_index(), int32(count * classes), block_size()):
                row = int32(i // classes)
                out[first * classes + i] = score(scores, model, tiling, row, int32(i - row * classes))
            barrier()

    return Kernel(few_scores, f"{dtype}, {group}", 256)


@functools.cache
def _gradient_kernel(dtype: str, group: int, variant: LossVariant) -> Kernel:
    numbers = precision(dtype)
    real, zero, one = numbers.real, numbers.zero, numbers.one
    score_tile, score = _scoring(dtype, group)
    row_loss = short_row(loss_formula(dtype, variant))
    shared_values, shared_starts = shared(dtype), shared("int64")
    class_registers, row_registers = registers(dtype, group), registers(dtype, ROWS_AHEAD)
    load, carry_entry = pack_mover(group, False, True), entry_carrier(dtype)

    @device
    def add_to_gradient(
        gradient: DevicePointer,
        model: Model,
        dz: DevicePointer,
        pitch: int,
        starts: DevicePointer,
        count: int,
        fresh: bool,
    ) -> None:
        """The gradient is dW followed by db, which is that of one more feature that is always 1."""
        sums, run, row_dz, x = class_registers(), class_registers(), class_registers(), row_registers()
        features, classes = int32(model.features), int32(model.classes)
        for d in stepping(thread_index(), int32(features + 1), block_size()):
            column, spacing = (gradient + d, features) if d < features else (gradient + classes * features, int32(1))
            for k in stepping(int32(0), classes, int32(group)):
                for j in range(group):
                    sums[j] = zero
                for row in stepping(int32(0), count, int32(ROWS_AHEAD)):
                    for r in range(ROWS_AHEAD):
                        start = starts[row + r]
                        x[r] = real(model.X[start + d]) if (start >= 0) & (d < features) else one
                    for r in range(ROWS_AHEAD):
                        load(row_dz, dz + int32((row + r) * pitch + k))
                        for j in range(group):
                            run[j] = run[j] + row_dz[j] * x[r] if r else row_dz[j] * x[r]
                    for j in range(group):
                        sums[j] += run[j]
                for j in range(group):
                    run[j] = zero if fresh or k + j >= classes else column[int32((k + j) * spacing)]
                for j in range(group):
                    if k + j < classes:
                        column[int32((k + j) * spacing)] = run[j] + sums[j]

    @device
    def write_input_gradient(dX: DevicePointer, model: Model, dz: DevicePointer, pitch: int, count: int) -> None:
        w, row_dz = class_registers(), class_registers()
        features, classes = int32(model.features), int32(model.classes)
        for d in stepping(thread_index(), features, block_size()):
            for k in stepping(int32(0), classes, int32(group)):
                for j in range(group):
                    w[j] = model.W[int32((k + j) * features + d)] if k + j < classes else zero
                for row in range(count):
                    load(row_dz, dz + int32(row * pitch + k))
                    total = dX[row * features + d] if k else zero
                    for j in range(group):
                        total += row_dz[j] * w[j]
                    dX[row * features + d] = total

    def few_gradient(
        start: int,
        rows: int,
        model: Model,
        tiling: _Tiling,
        targets: Targets,
        losses: DevicePointer,
        partials: DevicePointer,
        gradients: DevicePointer,
        carry_period: int,
        dX: DevicePointer,
    ) -> None:
        scores, starts, total = shared_values(SCORES_OFFSET), shared_starts(REDUCTION_BYTES), float64(0)
        classes, pitch, own_first = int32(model.classes), int32(tiling.pitch), int32(block_index() * tiling.rows)
        size, until_carry = int32(classes * (model.features + 1)), int32(1)
        gradient = gradients + int64(block_index()) * size
        for first in stepping(int64(own_first), rows, grid_size() * tiling.rows):
            count = int32(min(tiling.rows, rows - first))
            score_tile(scores, model, tiling, start + first, count)
            for row in stepping(thread_index(), int32(tiling.rows), block_size()):
                z, filled = scores + int32(row * pitch), int32(0)
                # An ignored row is not read again, since its features may be NaN.
                starts[row] = -1
                if row < count:
                    source, filled = _source_row(model, start + first + row), classes
                    if targets.codes[source] >= 0:
                        starts[row] = source * model.features
                    for k in range(classes):
                        z[k] = score(scores, model, tiling, row, k)
                    loss = row_loss(targets, source, z, z, classes, int32(0), present(gradients) or present(dX))
                    if present(losses):
                        losses[source] = loss
                    total += loss
                for k in range(filled, pitch):
                    z[k] = zero
            barrier()
            if present(gradients):
                add_to_gradient(gradient, model, scores, pitch, starts, count, first == own_first)
            if present(dX):
                write_input_gradient(dX + first * model.features, model, scores, pitch, count)
            barrier()
            until_carry = int32(until_carry - 1)
            if carry_period and not until_carry:
                until_carry = int32(carry_period)
                for i in stepping(thread_index(), size, block_size()):
                    carry_entry(gradient + int64(grid_size()) * size, gradient, i, first == own_first)
        store_partial(partials, total)

    return Kernel(few_gradient, f"{dtype}, {group}, {variant}", 256, 2 if dtype == "float32" else 1)


def is_suited(queue: Queue, model: Model) -> bool:
    return model.classes <= queue.tuning.few_classes and model.W.size <= queue.tuning.fused_weights


def _choose_tiling(queue: Queue, model: Model, rows: int) -> tuple[int, _Tiling, Grid]:
    """The classes in a group, the tiling, and a grid in which every block has a tile."""
    tuning = queue.tuning
    group = min(CLASS_GROUPS, key=lambda size: ceil_div(model.classes, size) * (size + WARP_ROWS))
    warps, blocks = tuning.threads // WARP, tuning.multiprocessors * tuning.fused_blocks
    # Tiles are as tall as lets those of all blocks stay in the cache, unless that would leave blocks idle.
    cached = tuning.fused_tile_bytes // max(model.features * ITEMSIZE[model.X.dtype], 1)
    wanted = min(max(cached, warps * WARP_ROWS), ceil_div(rows, blocks), MAX_TILE_ROWS)
    tile_rows = max(power_of_two_above(wanted), ROWS_AHEAD)
    tiling = _Tiling(tile_rows, max(warps * WARP_ROWS // tile_rows, 1), ceil_div(model.classes, group) * group)
    shared_bytes = SCORES_OFFSET + tiling.rows * tiling.slices * tiling.pitch * ITEMSIZE[model.dtype]
    return group, tiling, Grid(min(ceil_div(rows, tile_rows), blocks), tuning.threads, shared_bytes)


def scores(queue: Queue, model: Model, out: DeviceArray) -> None:
    rows = out.shape[0]
    group, tiling, grid = _choose_tiling(queue, model, rows)
    grid = grid._replace(blocks=min(ceil_div(rows, tiling.rows), queue.tuning.max_blocks))
    queue.launch(_scores_kernel(model.dtype, group), grid, model, tiling, rows, out)


def prepare_pass(
    queue: Queue, model: Model, targets: Targets, rows: int, gradient: bool, losses: DeviceArray, dX: DeviceArray
) -> tuple[Launch, DeviceArray, DeviceArray]:
    """A launch that takes `rows` rows from a given one, and where it leaves partial sums of the loss and gradient."""
    dtype = model.dtype
    group, tiling, grid = _choose_tiling(queue, model, rows)
    partials = queue.scratch((grid.blocks,), "float64")
    period = queue.tuning.carry_period
    carries = gradient and rows > grid.blocks * tiling.rows * period
    shape = grid.blocks * (1 + carries), model.W.size + model.classes
    gradients = queue.scratch(shape, dtype) if gradient else absent(dtype)
    arguments = rows, model, tiling, targets, losses, partials, gradients, period if carries else 0, dX
    return queue.prepare(_gradient_kernel(dtype, group, targets.variant), grid, 0, *arguments), partials, gradients
