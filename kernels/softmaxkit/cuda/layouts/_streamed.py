"""Rows too long to keep: an online pass, then a second one. Few or very long rows are split among blocks."""

import functools
from typing import Any

from .._tuning import ceil_div
from ..runtime._arrays import DeviceArray, absent, computed_in
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    Pointer,
    Real,
    block_index,
    block_size,
    device,
    float64,
    fmax,
    fmin,
    grid_size,
    int32,
    present,
    registers,
    stride,
    thread_index,
)
from ..simt._reduce import group_reductions, store_partial
from ._packs import Share, pack_steps
from ._row_operation import RowOperation, Rows, Sums, register_budget, row_grid, sum_steps

# The passes that one launch of the streamed kernel makes.
BOTH_PASSES, FIRST_PASS, SECOND_PASS = range(3)
# What a part of a split row leaves for the second pass: its maximum and its sums.
PART_VALUES = 5


@functools.cache
def _streamed_kernel(operation: RowOperation, aligned: bool) -> Kernel:
    numbers = precision(operation.dtype)
    name, exp, zero, largest = numbers.name, numbers.exp, numbers.zero, numbers.largest
    include, add, merge, rebase, conclude = sum_steps(operation)
    begin, evaluate, normalise = operation.begin, operation.evaluate, operation.normalise
    emit, may_write, totals = operation.emit, operation.may_write, operation.totals
    threads, _, values = register_budget(operation)
    split, load, maximum, exponentiate, write = pack_steps(operation, values, aligned)
    group_max, chunk_registers = group_reductions(name)[0], registers(name, values)

    @device
    def scan(arguments: Any, context: Any, x: Pointer, start: int, offset: int, length: int) -> tuple[Real, Sums]:
        """This thread's maximum and sums over the `length` classes from `offset`, which lie at x[start]."""
        held, top, sums = chunk_registers(), -largest, (zero, zero, zero, zero)
        (own, step, tail), edge = split(start, length, thread_index(), block_size())
        if edge < length:
            top = fmin(fmax(top, x[start + edge]), largest)
            sums = include(arguments, context, sums, offset + edge, x[start + edge], exp(x[start + edge], top), top)
        for first in stride(own, tail, block_size() * values):
            share = Share(first, step, tail)
            load(held, x + start, share)
            new_top = maximum(held, share, top)
            run = exponentiate((zero, zero, zero, zero), (arguments, context, held, share, offset, new_top))
            top, sums = new_top, add(rebase(sums, top, new_top), run)
        return top, sums

    @device
    def scan_parts(parts: Pointer, count: int) -> tuple[Real, Sums]:
        top, sums = -largest, (zero, zero, zero, zero)
        for i in stride(thread_index(), count, block_size()):
            part = parts + i * PART_VALUES
            new_top = fmax(top, part[0])
            sums = add(rebase(sums, top, new_top), rebase((part[1], part[2], part[3], part[4]), part[0], new_top))
            top = new_top
        return top, sums

    @device
    def revisit(
        arguments: Any,
        context: Any,
        state: Any,
        x: Pointer,
        y: Pointer,
        start: int,
        offset: int,
        length: int,
        top: Real,
    ) -> None:
        held, chunk = chunk_registers(), int32(block_size() * values)
        (own, step, tail), edge = split(start, length, thread_index(), block_size())
        if edge < length:
            y[start + edge] = emit(arguments, state, offset + edge, x[start + edge], exp(x[start + edge], top))
        # Backwards, since the end of the row is the part most likely to be in the cache still.
        first = int32(own + tail // chunk * chunk)
        while first >= 0:
            share = Share(first, step, tail)
            load(held, x + start, share)
            exponentiate((zero, zero, zero, zero), (arguments, context, held, share, offset, top))
            write(arguments, state, y + start, held, share, offset)
            first = int32(first - chunk)

    def streamed(
        passes: int,
        x: Pointer,
        y: Pointer,
        row_values: Pointer,
        partials: Pointer,
        arguments: Any,
        rows: int,
        classes: int,
        span: int,
        row_parts: int,
        parts: Pointer,
        picked: Pointer,
    ) -> None:
        total = float64(0)
        for item in stride(block_index(), rows * row_parts, grid_size()):
            row = item // row_parts
            offset = (item - row * row_parts) * span
            start, length = row * classes + offset, int32(min(span, classes - offset))
            context = begin(arguments, row, x + row * classes)
            if passes == SECOND_PASS:
                # Another block may have overwritten the logit that `begin` picks, so take the first pass's.
                context = picked[row], context[1], row
                own_top, sums = scan_parts(parts + row * row_parts * PART_VALUES, row_parts)
            else:
                own_top, sums = scan(arguments, context, x, start, offset, length)
            top = group_max(own_top, block_size())
            sums = merge(rebase(sums, own_top, top), block_size())

            if passes == FIRST_PASS:
                if thread_index() == 0:
                    part = parts + item * PART_VALUES
                    part[0] = top
                    part[1], part[2], part[3], part[4] = sums
                    if offset == 0:
                        picked[row] = context[0]
                continue
            summary = conclude(top, sums)
            if thread_index() == 0 and offset == 0:
                value = evaluate(arguments, context, summary)
                if present(row_values):
                    row_values[row] = value
                total += value
            if present(y) and may_write(arguments):
                state = normalise(arguments, context, summary)
                revisit(arguments, context, state, x, y, start, offset, length, top)
        if totals:
            store_partial(partials, total)

    return Kernel(streamed, f"{operation.name}, {operation.dtype}, {aligned=}", threads)


def run(queue: Queue, operation: RowOperation, arguments: Any, job: Rows) -> DeviceArray:
    (rows, classes), tuning, budget = job.x.shape, queue.tuning, register_budget(operation)
    threads, dtype = min(budget.threads, tuning.max_threads), computed_in(operation.dtype)
    chunk = threads * budget.streamed_values
    wanted = max(tuning.multiprocessors // rows, ceil_div(classes, threads * tuning.stream_values))
    span = ceil_div(classes, wanted * chunk) * chunk
    row_parts = ceil_div(classes, span)
    passes, parts, picked = [BOTH_PASSES], absent(dtype), absent(dtype)
    if row_parts > 1:
        passes = [FIRST_PASS, SECOND_PASS]
        parts, picked = queue.empty((rows * row_parts, PART_VALUES), dtype), queue.empty((rows,), dtype)
    grid, arrays = row_grid(queue, job, rows * row_parts, threads, 0)
    kernel = _streamed_kernel(operation, job.aligned)
    for which in passes:
        queue.launch(kernel, grid, which, *arrays, arguments, rows, classes, span, row_parts, parts, picked)
    return arrays[-1]
