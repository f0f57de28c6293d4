"""Few classes: a block copies many rows to shared memory, and each thread takes whole rows."""

import functools
import math
from typing import Any

from .._tuning import UNROLLED_CLASSES, WARP, ceil_div
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray, computed_in
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    Pointer,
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
    stride,
    thread_index,
)
from ..simt._reduce import REDUCTION_BYTES, store_partial
from ._row_operation import RowOperation, Rows, row_grid, sum_steps

# A thread adds up at most this many terms one by one, which bounds the rounding error of equal terms.
RUN = 16
# Packs that a thread loads before it stores any into a tile.
STAGED_PACKS = 4


@functools.cache
def short_row(operation: RowOperation) -> Any:
    """A device function with which one thread computes a whole row in shared memory, in place."""
    numbers = precision(operation.dtype)
    exp, zero, largest = numbers.exp, numbers.zero, numbers.largest
    include, add, _, _, conclude = sum_steps(operation)
    begin, evaluate, normalise = operation.begin, operation.evaluate, operation.normalise
    emit, reads_logits = operation.emit, operation.reads_logits

    @device
    def compute(arguments: Any, row: int, values: Pointer, classes: int, twist: int, write: bool) -> Real:
        """Classes are visited in the order i ^ twist, which lets the lanes of a warp avoid each other's banks."""
        context = begin(arguments, row, values)
        # A finite maximum keeps −inf − top from being NaN, and lets +inf show in the sum.
        top = -largest
        for i in range(classes):
            top = fmax(top, values[int32(i ^ twist)])
        top = fmin(top, largest)

        sums = zero, zero, zero, zero
        for first in stride(int32(0), classes, RUN):
            run = zero, zero, zero, zero
            for i in range(first, min(int32(first + RUN), classes)):
                k = int32(i ^ twist)
                x = values[k]
                e = exp(x, top)
                run = include(arguments, context, run, k, x, e, top)
                if not reads_logits:
                    values[k] = e
            sums = add(sums, run)

        summary = conclude(top, sums)
        if write:
            state = normalise(arguments, context, summary)
            for i in range(classes):
                k = int32(i ^ twist)
                values[k] = emit(arguments, state, k, values[k], values[k])
        return evaluate(arguments, context, summary)

    return compute


@functools.cache
def _tiled_kernel(operation: RowOperation, aligned: bool, known_classes: int) -> Kernel:
    """`known_classes` is built into the kernel, unless it is 0."""
    width, name = PACK_BYTES // ITEMSIZE[operation.dtype], computed_in(operation.dtype)
    compute, may_write, totals = short_row(operation), operation.may_write, operation.totals
    anticipate = operation.anticipate
    load, stage = pack_mover(width, False, aligned), pack_mover(width, True, False)
    store = pack_mover(width, aligned, True)
    shared_values, staging = shared(name), registers(name, STAGED_PACKS * width)

    @device
    def fill(tile: Pointer, x: Pointer, size: int) -> None:
        held, step, whole = staging(), int32(block_size() * width), int32(size & -width)
        for first in stride(int32(thread_index() * width), whole, int32(STAGED_PACKS * step)):
            for j in range(STAGED_PACKS):
                if int32(first + j * step) < whole:
                    load(held + j * width, x + int32(first + j * step))
            for j in range(STAGED_PACKS):
                if int32(first + j * step) < whole:
                    stage(tile + int32(first + j * step), held + j * width)
        if whole + thread_index() < size:
            tile[whole + thread_index()] = x[whole + thread_index()]

    @device
    def drain(y: Pointer, tile: Pointer, size: int) -> None:
        whole = int32(size & -width)
        for i in stride(int32(thread_index() * width), whole, int32(block_size() * width)):
            store(y + i, tile + i)
        if whole + thread_index() < size:
            y[whole + thread_index()] = tile[whole + thread_index()]

    def tiled(
        x: Pointer,
        y: Pointer,
        row_values: Pointer,
        partials: Pointer,
        arguments: Any,
        rows: int,
        classes: int,
        tile_rows: int,
        common_banks: int,
    ) -> None:
        tile, n, total = shared_values(REDUCTION_BYTES), int32(known_classes or classes), float64(0)
        twist = int32(((thread_index() & (WARP - 1)) * common_banks) >> 5)
        for first in stride(block_index() * tile_rows, rows, grid_size() * tile_rows):
            count = int32(min(tile_rows, rows - first))
            for row in stride(int32(thread_index() * WARP), count, block_size() * WARP):
                anticipate(arguments, first + row)
            fill(tile, x + first * classes, int32(count * n))
            write = may_write(arguments) and present(y)
            barrier()
            for row in stride(thread_index(), count, block_size()):
                value = compute(arguments, first + row, tile + int32(row * n), n, twist, write)
                if present(row_values):
                    row_values[first + row] = value
                total += value
            barrier()
            if write:
                drain(y + first * classes, tile, int32(count * n))
                barrier()
        if totals:
            store_partial(partials, total)

    return Kernel(tiled, f"{operation.name}, {operation.dtype}, {aligned=}, {known_classes=}", 128)


def run(queue: Queue, operation: RowOperation, arguments: Any, job: Rows) -> DeviceArray:
    (rows, classes), tuning, itemsize = job.x.shape, queue.tuning, ITEMSIZE[computed_in(operation.dtype)]
    # A tile must fit in the 48 KB of shared memory that a block gets without asking.
    threads = max(tuning.tile_threads * 4 // itemsize, WARP)
    filled = min(tuning.tile_values * 4 // itemsize // classes, rows // tuning.multiprocessors)
    tile_rows = max(filled // threads, 1) * threads
    kernel = _tiled_kernel(operation, job.aligned, classes if classes <= UNROLLED_CLASSES else 0)
    grid, arrays = row_grid(queue, job, ceil_div(rows, tile_rows), threads, tile_rows * classes * itemsize)
    queue.launch(kernel, grid, *arrays, arguments, rows, classes, tile_rows, math.gcd(classes, WARP))
    return arrays[-1]
