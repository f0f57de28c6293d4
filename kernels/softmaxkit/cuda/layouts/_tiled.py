"""Few classes: a block copies many rows to shared memory, and each thread takes whole rows."""

import functools
import math
from typing import Any

from .._tuning import UNROLLED_CLASSES, WARP, ceil_div
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray, computed_in
from ..runtime._queue import Kernel, Queue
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
    int32,
    pack_mover,
    present,
    registers,
    shared,
    stepping,
    thread_index,
)
from ..simt._reduce import REDUCTION_BYTES, store_partial
from ._row_formula import RowFormula, RowJob, add_sums, row_grid

# A thread adds up at most this many terms one by one, which bounds the rounding error of equal terms.
RUN = 16
# Packs that a thread loads before it stores any into a tile.
STAGED_PACKS = 4


@functools.cache
def short_row(formula: RowFormula) -> Any:
    """A device function with which one thread computes a whole row in shared memory, in place."""
    numbers = precision(formula.dtype)
    zero, largest, (absorb, _, _, conclude, needs_top) = numbers.zero, numbers.largest, formula.summing
    locate, read, changes_input, begin = formula.locate, formula.read, formula.changes_input, formula.begin
    evaluate, normalise, emit = formula.evaluate, formula.normalise, formula.emit

    @device
    def compute(
        arguments: Any, row: int, values: DevicePointer, seconds: DevicePointer, classes: int, twist: int, write: bool
    ) -> Real:
        """Classes are visited in the order i ^ twist, which lets the lanes of a warp avoid each other's banks."""
        place, context = locate(arguments, row), begin(arguments, row, values, classes)
        # A finite maximum keeps −inf − top from being NaN, and lets +inf show in the sum.
        top, seen = -largest, zero
        for i in range(classes if needs_top else 0):
            k = int32(i ^ twist)
            x, seen = read(arguments, place, k, values[k], seen)
            top = fmax(top, x)
            if changes_input:
                values[k] = x
        top = fmin(top, largest)

        sums = zero, zero, seen, zero
        for first in stepping(int32(0), classes, RUN):
            run = zero, zero, zero, zero
            for i in range(first, min(int32(first + RUN), classes)):
                k = int32(i ^ twist)
                run, kept = absorb(arguments, context, run, k, values[k], seconds[k], top)
                values[k] = kept
            sums = add_sums(sums, run)

        summary = conclude(arguments, top, sums)
        if write:
            state = normalise(arguments, context, summary)
            for i in range(classes):
                k = int32(i ^ twist)
                values[k] = emit(arguments, state, k, values[k], seconds[k])
        return evaluate(arguments, context, summary)

    return compute


@functools.cache
def _tile_movers(dtype: str, aligned: bool) -> tuple[Any, Any]:
    width = PACK_BYTES // ITEMSIZE[dtype]
    load, stage = pack_mover(width, False, aligned), pack_mover(width, True, False)
    store, staging = pack_mover(width, aligned, True), registers(computed_in(dtype), STAGED_PACKS * width)

    @device
    def fill(tile: DevicePointer, x: DevicePointer, size: int) -> None:
        held, step, whole = staging(), int32(block_size() * width), int32(size & -width)
        for first in stepping(int32(thread_index() * width), whole, int32(STAGED_PACKS * step)):
            for j in range(STAGED_PACKS):
                if int32(first + j * step) < whole:
                    load(held + j * width, x + int32(first + j * step))
            for j in range(STAGED_PACKS):
                if int32(first + j * step) < whole:
                    stage(tile + int32(first + j * step), held + j * width)
        if whole + thread_index() < size:
            tile[whole + thread_index()] = x[whole + thread_index()]

    @device
    def drain(y: DevicePointer, tile: DevicePointer, size: int) -> None:
        whole = int32(size & -width)
        for i in stepping(int32(thread_index() * width), whole, int32(block_size() * width)):
            store(y + i, tile + i)
        if whole + thread_index() < size:
            y[whole + thread_index()] = tile[whole + thread_index()]

    return fill, drain


@functools.cache
def _tiled_kernel(formula: RowFormula, aligned: bool, known_classes: int) -> Kernel:
    """`known_classes` is built into the kernel, unless it is 0."""
    compute, anticipate, may_write = short_row(formula), formula.anticipate, formula.may_write
    paired, totals = formula.paired, formula.totals
    (fill, drain), shared_values = _tile_movers(formula.dtype, aligned), shared(computed_in(formula.dtype))

    def tiled(
        x: DevicePointer,
        second: DevicePointer,
        y: DevicePointer,
        row_values: DevicePointer,
        partials: DevicePointer,
        arguments: Any,
        rows: int,
        classes: int,
        tile_rows: int,
        common_banks: int,
    ) -> None:
        tile, n, total = shared_values(REDUCTION_BYTES), int32(known_classes or classes), float64(0)
        second_tile = tile + int32(tile_rows * n) if paired else tile
        twist = int32(((thread_index() & (WARP - 1)) * common_banks) >> 5)
        for first in stepping(block_index() * tile_rows, rows, grid_size() * tile_rows):
            count = int32(min(tile_rows, rows - first))
            for row in stepping(int32(thread_index() * WARP), count, block_size() * WARP):
                anticipate(arguments, first + row)
            fill(tile, x + first * classes, int32(count * n))
            if paired:
                fill(second_tile, second + first * classes, int32(count * n))
            write = may_write(arguments) and present(y)
            barrier()
            for row in stepping(thread_index(), count, block_size()):
                at = int32(row * n)
                value = compute(arguments, first + row, tile + at, second_tile + at, n, twist, write)
                if present(row_values):
                    row_values[first + row] = value
                total += value
            barrier()
            if write:
                drain(y + first * classes, tile, int32(count * n))
                barrier()
        if totals:
            store_partial(partials, total)

    return Kernel(tiled, f"{formula.name}, {formula.dtype}, {aligned=}, {known_classes=}", 128)


def run(queue: Queue, formula: RowFormula, arguments: Any, job: RowJob) -> DeviceArray:
    (rows, classes), tuning = job.x.shape, queue.tuning
    class_bytes = ITEMSIZE[computed_in(formula.dtype)] * (1 + formula.paired)
    # A tile must fit in the 48 KB of shared memory that a block gets without asking.
    threads = max(tuning.tile_threads * 4 // class_bytes, WARP)
    filled = min(tuning.tile_values * 4 // class_bytes // classes, rows // tuning.multiprocessors)
    tile_rows = max(filled // threads, 1) * threads
    kernel = _tiled_kernel(formula, job.aligned, classes if classes <= UNROLLED_CLASSES else 0)
    grid, arrays = row_grid(queue, job, ceil_div(rows, tile_rows), threads, tile_rows * classes * class_bytes)
    queue.launch(kernel, grid, *arrays, arguments, rows, classes, tile_rows, math.gcd(classes, WARP))
    return arrays[-1]
