"""A group of lanes, a warp or a block reads its row once and keeps it in registers."""

import functools
from typing import Any

from .._tuning import WARP, ceil_div, power_of_two_above
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    Pointer,
    block_index,
    fmax,
    grid_size,
    int32,
    present,
    registers,
    shared,
    stride,
    thread_index,
)
from ..simt._reduce import REDUCTION_BYTES, group_reductions, store_partial
from ._packs import pack_steps
from ._row_operation import RowOperation, Rows, register_budget, row_grid, sum_steps

# Rows are counted in 32 bits, to save registers. That many rows of this length would fill 270 GB.
MAX_ROWS = 2**31 - 2**26


@functools.cache
def _resident_kernel(operation: RowOperation, aligned: bool) -> Kernel:
    numbers = precision(operation.dtype)
    name, exp, zero = numbers.name, numbers.exp, numbers.zero
    largest, infinity = numbers.largest, numbers.infinity
    include, _, merge, _, conclude = sum_steps(operation)
    anticipate, begin, evaluate = operation.anticipate, operation.begin, operation.evaluate
    normalise, emit, may_write = operation.normalise, operation.emit, operation.may_write
    reads_logits, totals = operation.reads_logits, operation.totals
    threads, values, _ = register_budget(operation)
    split, load, maximum, exponentiate, write = pack_steps(operation, values, aligned)
    group_max, row_registers = group_reductions(name)[0], registers(name, values)
    shared_totals = shared("float64")

    def resident(
        x: Pointer,
        y: Pointer,
        row_values: Pointer,
        partials: Pointer,
        arguments: Any,
        rows: int,
        classes: int,
        group_size: int,
        group_bits: int,
        block_rows: int,
    ) -> None:
        held, group = row_registers(), int32(group_size)
        # Every register is taken, so the running total lives in shared memory.
        total = shared_totals(REDUCTION_BYTES) + thread_index()
        if totals:
            total[0] = 0
        lane = int32(thread_index() & ((1 << group_bits) - 1))
        for first in stride(int32(block_index() * block_rows), rows, grid_size() * block_rows):
            # A group past the last row joins in the shuffles with an empty row.
            row = int32(first + (thread_index() >> int32(group_bits)))
            length = int32(classes if row < int32(rows) else 0)
            row = min(row, int32(rows - 1))
            start = row * int32(classes)
            share, edge_class = split(start, length, lane, group)
            load(held, x + start, share)
            edge = x[start + edge_class] if edge_class < length else -infinity
            anticipate(arguments, row)
            top = group_max(maximum(held, share, fmax(edge, -largest)), group)
            # Any earlier, and the row's loads would queue behind the wait for its label.
            context = begin(arguments, row, x + start)

            sums = exponentiate((zero, zero, zero, zero), (arguments, context, held, share, 0, top))
            if edge_class < length:
                e = exp(edge, top)
                sums = include(arguments, context, sums, edge_class, edge, e, top)
                edge = edge if reads_logits else e
            summary = conclude(top, merge(sums, group))

            if lane == 0 and length > 0:
                value = evaluate(arguments, context, summary)
                if present(row_values):
                    row_values[row] = value
                if totals:
                    total[0] += value
            if present(y) and may_write(arguments):
                state = normalise(arguments, context, summary)
                write(arguments, state, y + start, held, share, 0)
                if edge_class < length:
                    y[start + edge_class] = emit(arguments, state, edge_class, edge, edge)
        if totals:
            store_partial(partials, total[0])

    return Kernel(resident, f"{operation.name}, {operation.dtype}, {aligned=}", threads)


def run(queue: Queue, operation: RowOperation, arguments: Any, job: Rows) -> DeviceArray:
    (rows, classes), tuning, width = job.x.shape, queue.tuning, PACK_BYTES // ITEMSIZE[operation.dtype]
    if rows > MAX_ROWS:
        raise ValueError(f"the GPU kernels take at most {MAX_ROWS} rows of {classes} classes at once, got {rows}")
    # The values around a row's aligned packs need a lane each.
    least = 2 * width if classes % width else 1
    group = max(ceil_div(classes, register_budget(operation).resident_values), least, tuning.least_group)
    group = power_of_two_above(group) if group <= WARP else ceil_div(group, WARP) * WARP
    threads = group if group > WARP else tuning.group_threads
    grid, arrays = row_grid(queue, job, ceil_div(rows, threads // group), threads, 8 * threads)
    layout = group, (group - 1).bit_length(), threads // group
    queue.launch(_resident_kernel(operation, job.aligned), grid, *arrays, arguments, rows, classes, *layout)
    return arrays[-1]
