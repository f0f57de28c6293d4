"""A group of lanes, a warp or a block reads its row once and keeps it in registers."""

import functools
from typing import Any

from .._tuning import WARP, ceil_div, power_of_two_above
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    block_index,
    device,
    fmax,
    grid_size,
    int32,
    pack_mover,
    pinned,
    present,
    registers,
    shared,
    stepping,
    thread_index,
    warp_barrier,
)
from ..simt._reduce import REDUCTION_BYTES, group_reductions, store_partial
from ._packs import Share, has_pack, pack_steps, row_splitter
from ._row_formula import RowFormula, RowJob, row_grid

# Rows are counted in 32 bits, to save registers. That many rows of this length would fill 270 GB.
MAX_ROWS = 2**31 - 2**26


@functools.cache
def _loader(dtype: str, values: int, aligned: bool) -> Any:
    width = PACK_BYTES // ITEMSIZE[dtype]
    load_pack = pack_mover(width, False, aligned)

    @device
    def load(held: DevicePointer, row: DevicePointer, share: Share) -> None:
        pack = pinned(row + share.own)
        for j in range(values // width):
            if has_pack(share, j):
                load_pack(held + j * width, pack + int32(j * share.step))

    return load


@functools.cache
def _resident_kernel(formula: RowFormula, aligned: bool) -> Kernel:
    numbers = precision(formula.dtype)
    zero, largest, infinity = numbers.zero, numbers.largest, numbers.infinity
    absorb, _, merge, conclude, needs_top = formula.summing
    anticipate, locate, read, begin = formula.anticipate, formula.locate, formula.read, formula.begin
    evaluate, normalise, emit, may_write = formula.evaluate, formula.normalise, formula.emit, formula.may_write
    paired, totals, values = formula.paired, formula.totals, formula.budget.resident_values
    split, load = row_splitter(formula.dtype), _loader(formula.dtype, values, aligned)
    admit, maximum, absorb_packs, write = pack_steps(formula, values, aligned)
    group_max, row_registers = group_reductions(numbers.name)[0], registers(numbers.name, values * (1 + paired))
    shared_totals = shared("float64")

    def resident(
        x: DevicePointer,
        second: DevicePointer,
        y: DevicePointer,
        row_values: DevicePointer,
        partials: DevicePointer,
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
        for first in stepping(int32(block_index() * block_rows), rows, grid_size() * block_rows):
            # A group past the last row joins in the shuffles with an empty row.
            row = int32(first + (thread_index() >> int32(group_bits)))
            length = int32(classes if row < int32(rows) else 0)
            row = min(row, int32(rows - 1))
            place, start = locate(arguments, row), row * int32(classes)
            share, edge_class = split(start, length, lane, group)
            load(held, x + start, share)
            if paired:
                load(held + values, second + start, share)
            edge, edge_second, seen = -infinity, zero, zero
            if edge_class < length:
                edge, seen = read(arguments, place, edge_class, x[start + edge_class], seen)
                edge_second = second[start + edge_class] if paired else zero
            anticipate(arguments, row)
            seen = admit(seen, (arguments, place, held, share, 0))
            top = group_max(maximum(held, share, fmax(edge, -largest)), group) if needs_top else zero
            # Any earlier, and the row's loads would queue behind the wait for its label.
            context = begin(arguments, row, x + start, length)

            sums = absorb_packs((zero, zero, seen, zero), (arguments, context, held, share, 0, top))
            if edge_class < length:
                sums, edge = absorb(arguments, context, sums, edge_class, edge, edge_second, top)
            summary = conclude(arguments, top, merge(sums, group))

            if lane == 0 and length > 0:
                value = evaluate(arguments, context, summary)
                if present(row_values):
                    row_values[row] = value
                if totals:
                    total[0] += value
            if present(y) and may_write(arguments):
                # In place, one lane overwrites the logit that `begin` read in all. `merge` orders larger groups.
                warp_barrier()
                state = normalise(arguments, context, summary)
                write(arguments, state, y + start, held, share, 0)
                if edge_class < length:
                    y[start + edge_class] = emit(arguments, state, edge_class, edge, edge_second)
        if totals:
            store_partial(partials, total[0])

    return Kernel(resident, f"{formula.name}, {formula.dtype}, {aligned=}", formula.budget.threads)


def run(queue: Queue, formula: RowFormula, arguments: Any, job: RowJob) -> DeviceArray:
    (rows, classes), tuning, width = job.x.shape, queue.tuning, PACK_BYTES // ITEMSIZE[formula.dtype]
    if rows > MAX_ROWS:
        raise ValueError(f"the GPU kernels take at most {MAX_ROWS} rows of {classes} classes at once, got {rows}")
    # The values around a row's aligned packs need a lane each.
    least = 2 * width if classes % width else 1
    group = max(ceil_div(classes, formula.budget.resident_values), least, tuning.least_group)
    group = power_of_two_above(group) if group <= WARP else ceil_div(group, WARP) * WARP
    threads = group if group > WARP else tuning.group_threads
    grid, arrays = row_grid(queue, job, ceil_div(rows, threads // group), threads, 8 * threads)
    layout = group, (group - 1).bit_length(), threads // group
    queue.launch(_resident_kernel(formula, job.aligned), grid, *arrays, arguments, rows, classes, *layout)
    return arrays[-1]
