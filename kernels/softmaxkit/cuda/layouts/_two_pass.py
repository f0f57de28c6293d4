"""Rows too long to keep unpacked: an online pass, then a second one, which finds most of the row still on the chip.

Few or very long rows are split among blocks, and then each pass is a launch of its own.
"""

import functools
from typing import Any

from .._tuning import RESERVED_SHARED_BYTES, TWO_PASS_THREADS, WARP, Tuning, ceil_div
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray, absent, computed_in
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    block_index,
    block_size,
    chunk_picker,
    device,
    fmax,
    fmin,
    grid_size,
    int32,
    present,
    registers,
    shared,
    stepping,
    thread_index,
    warp_barrier,
)
from ..simt._reduce import REDUCTION_BYTES, TOTAL_SLOT, group_reductions
from ._packs import Share, pack_steps, row_splitter
from ._row_formula import RowFormula, RowJob, Sums, add_sums, row_grid
from ._segments import segment_steps

# The passes that one launch of the two-pass kernel makes.
BOTH_PASSES, FIRST_PASS, SECOND_PASS = range(3)
# What a part of a split row leaves for the second pass: its maximum and its sums.
PART_VALUES = 5


@functools.cache
def _passes(formula: RowFormula, aligned: bool) -> tuple[Any, Any]:
    """The two passes over a `part`: the tuple (x, second, start, offset, length, parked).

    That is the `length` classes from class `offset` on, which lie at x[start].
    """
    dtype, numbers, paired = formula.dtype, precision(formula.dtype), formula.paired
    zero, largest, read, emit = numbers.zero, numbers.largest, formula.read, formula.emit
    absorb, rebase, _, _, needs_top = formula.summing
    _, _, packs, values = formula.budget
    kept = packs * PACK_BYTES // ITEMSIZE[dtype]
    split, (load_and_park, reload) = row_splitter(dtype), segment_steps(dtype, packs, aligned)
    admit, maximum, absorb_packs, write = pack_steps(formula, values, aligned)
    chunk_registers, pick = registers(numbers.name, values * (1 + paired)), chunk_picker(values, kept // values)
    parking_lot = shared(dtype)

    @device
    def unpack(held: DevicePointer, segment: DevicePointer, chunk: int) -> None:
        pick(held, segment, chunk)
        if paired:
            pick(held + values, segment + kept, chunk)

    @device
    def scan(arguments: Any, context: Any, place: int, segment: DevicePointer, part: Any) -> tuple[Real, Sums]:
        """This thread's maximum and sums."""
        x, second, start, offset, length, parked = part
        held, lot, size = chunk_registers(), parking_lot(REDUCTION_BYTES), int32(block_size() * kept)
        top, sums = -largest, (zero, zero, zero, zero)
        (own, step, tail), edge = split(start, length, thread_index(), block_size())
        if edge < length:
            z, seen = read(arguments, place, int32(offset + edge), x[start + edge], zero)
            top, u = fmin(fmax(top, z), largest) if needs_top else top, second[start + edge] if paired else zero
            sums, _ = absorb(arguments, context, (zero, zero, seen, zero), int32(offset + edge), z, u, top)
        base = int32(tail // size * size)
        while base >= 0:
            share, chunk = Share(int32(base + own), step, tail), int32(0)
            load_and_park(segment, x + start, lot, parked, share, base)
            if paired:
                load_and_park(segment + kept, second + start, lot + parked, parked, share, base)
            for first in stepping(share.own, min(tail, int32(share.own + size)), block_size() * values):
                unpack(held, segment, chunk)
                piece, chunk = Share(first, step, tail), int32(chunk + 1)
                seen = admit(zero, (arguments, place, held, piece, offset))
                new_top = maximum(held, piece, top) if needs_top else top
                run = absorb_packs((zero, zero, seen, zero), (arguments, context, held, piece, offset, new_top))
                top, sums = new_top, add_sums(rebase(arguments, sums, top, new_top), run)
            base = int32(base - size)
        return top, sums

    @device
    def revisit(
        arguments: Any,
        context: Any,
        place: int,
        segment: DevicePointer,
        part: Any,
        scanned: bool,
        state: Any,
        top: Real,
        y: DevicePointer,
    ) -> None:
        """`scanned` says that `segment` still holds the start of this part."""
        x, second, start, offset, length, parked = part
        held, lot, size = chunk_registers(), parking_lot(REDUCTION_BYTES), int32(block_size() * kept)
        nothing = zero, zero, zero, zero
        (own, step, tail), edge = split(start, length, thread_index(), block_size())
        if edge < length:
            k, u = int32(offset + edge), second[start + edge] if paired else zero
            z, _ = read(arguments, place, k, x[start + edge], zero)
            y[start + edge] = emit(arguments, state, k, absorb(arguments, context, nothing, k, z, u, top)[1], u)
        for base in stepping(int32(0), tail, size):
            share, chunk = Share(int32(base + own), step, tail), int32(0)
            if base > 0 or not scanned:
                reload(segment, x + start, lot, parked, share, base)
                if paired:
                    reload(segment + kept, second + start, lot + parked, parked, share, base)
            for first in stepping(share.own, min(tail, int32(share.own + size)), block_size() * values):
                unpack(held, segment, chunk)
                piece, chunk = Share(first, step, tail), int32(chunk + 1)
                admit(zero, (arguments, place, held, piece, offset))
                absorb_packs(nothing, (arguments, context, held, piece, offset, top))
                write(arguments, state, y + start, held, piece, offset)

    return scan, revisit


@functools.cache
def _two_pass_kernel(formula: RowFormula, aligned: bool) -> Kernel:
    numbers = precision(formula.dtype)
    zero, largest, totals = numbers.zero, numbers.largest, formula.totals
    _, rebase, merge, conclude, needs_top = formula.summing
    locate, begin, evaluate = formula.locate, formula.begin, formula.evaluate
    normalise, may_write = formula.normalise, formula.may_write
    (scan, revisit), group_max = _passes(formula, aligned), group_reductions(numbers.name)[0]
    segment_registers = registers(formula.dtype, _values_in_registers(formula) * (1 + formula.paired))
    shared_totals = shared("float64")

    @device
    def scan_parts(arguments: Any, parts: DevicePointer, count: int) -> tuple[Real, Sums]:
        top, sums = -largest, (zero, zero, zero, zero)
        for i in stepping(thread_index(), count, block_size()):
            part = parts + i * PART_VALUES
            new_top = fmax(top, part[0])
            more = rebase(arguments, (part[1], part[2], part[3], part[4]), part[0], new_top)
            top, sums = new_top, add_sums(rebase(arguments, sums, top, new_top), more)
        return top, sums

    def two_pass(
        passes: int,
        x: DevicePointer,
        second: DevicePointer,
        y: DevicePointer,
        row_values: DevicePointer,
        partials: DevicePointer,
        arguments: Any,
        rows: int,
        classes: int,
        parked: int,
        span: int,
        row_parts: int,
        parts: DevicePointer,
        picked: DevicePointer,
    ) -> None:
        # Every register is taken, so the first thread keeps the running total in shared memory.
        segment, total = segment_registers(), shared_totals(TOTAL_SLOT)
        if totals and thread_index() == 0:
            total[0] = 0
        for item in stepping(block_index(), rows * row_parts, grid_size()):
            row = item // row_parts
            offset = (item - row * row_parts) * span
            part = x, second, row * classes + offset, offset, int32(min(span, classes - offset)), int32(parked)
            place = locate(arguments, row)
            context = begin(arguments, row, x + row * classes, 0 if passes == SECOND_PASS else classes)
            if passes == SECOND_PASS:
                # Another block may have overwritten the logit that `begin` picks, so take the first pass's.
                context = picked[row], context[1], row
                own_top, sums = scan_parts(arguments, parts + row * row_parts * PART_VALUES, row_parts)
            else:
                own_top, sums = scan(arguments, context, place, segment, part)
            top = group_max(own_top, block_size()) if needs_top else own_top
            sums = merge(rebase(arguments, sums, own_top, top), block_size())

            if passes == FIRST_PASS:
                if thread_index() == 0:
                    found = parts + item * PART_VALUES
                    found[0] = top
                    found[1], found[2], found[3], found[4] = sums
                    if offset == 0:
                        picked[row] = context[0]
                continue
            summary = conclude(arguments, top, sums)
            if thread_index() == 0 and offset == 0:
                value = evaluate(arguments, context, summary)
                if present(row_values):
                    row_values[row] = value
                if totals:
                    total[0] += value
            if present(y) and may_write(arguments):
                # A block of one warp has met no barrier since `begin` read the label's logit.
                warp_barrier()
                state = normalise(arguments, context, summary)
                revisit(arguments, context, place, segment, part, passes == BOTH_PASSES, state, top, y)
        if totals and present(partials) and thread_index() == 0:
            partials[block_index()] = total[0]

    return Kernel(two_pass, f"{formula.name}, {formula.dtype}, {aligned=}", TWO_PASS_THREADS)


def _values_in_registers(formula: RowFormula) -> int:
    """Of one input, for each thread."""
    return formula.budget.two_pass_packs * PACK_BYTES // ITEMSIZE[formula.dtype]


def _block_and_parking(tuning: Tuning, formula: RowFormula, rows: int, classes: int) -> tuple[int, int]:
    """The threads in a block, and how many of a row's values it parks in shared memory.

    Smaller blocks are better if the row fits and there are rows enough, since one can compute while another waits.
    """
    itemsize = ITEMSIZE[formula.dtype]
    width, largest = PACK_BYTES // itemsize, min(TWO_PASS_THREADS, tuning.max_threads)
    for neighbours in 4, 2, 1:
        threads = largest // neighbours
        room = (tuning.shared_bytes + RESERVED_SHARED_BYTES) // neighbours - RESERVED_SHARED_BYTES - REDUCTION_BYTES
        parkable = max(room, 0) // (itemsize * (1 + formula.paired)) // width * width
        excess = max(ceil_div(classes, width) * width - threads * _values_in_registers(formula), 0)
        if threads >= WARP and excess <= parkable and rows >= neighbours * tuning.multiprocessors:
            break
    return threads, min(excess, parkable)


def run(queue: Queue, formula: RowFormula, arguments: Any, job: RowJob) -> DeviceArray:
    (rows, classes), tuning, dtype = job.x.shape, queue.tuning, computed_in(formula.dtype)
    threads, parked = _block_and_parking(tuning, formula, rows, classes)
    chunk = threads * formula.budget.chunk_values
    longest = max(chunk * tuning.most_chunks, threads * _values_in_registers(formula) + parked)
    span = ceil_div(classes, max(tuning.multiprocessors // rows, ceil_div(classes, longest)) * chunk) * chunk
    row_parts = ceil_div(classes, span)
    passes, parts, picked = [BOTH_PASSES], absent(dtype), absent(dtype)
    if row_parts > 1:
        passes = [FIRST_PASS, SECOND_PASS]
        parts, picked = queue.scratch((rows * row_parts, PART_VALUES), dtype), queue.scratch((rows,), dtype)
    if row_parts > 1 or not job.y.present:
        parked = 0
    parked_bytes = parked * ITEMSIZE[formula.dtype] * (1 + formula.paired)
    grid, arrays = row_grid(queue, job, rows * row_parts, threads, parked_bytes)
    kernel = _two_pass_kernel(formula, job.aligned)
    for which in passes:
        queue.launch(kernel, grid, which, *arrays, arguments, rows, classes, parked, span, row_parts, parts, picked)
    return arrays[-1]
