"""The three ways to walk over rows of classes. Each finds a row's maximum and sums, then writes what an operation says.

    tiled      few classes    a block copies many rows to shared memory, and each thread takes whole rows
    resident   up to 32,768   a group of lanes, a warp or a block reads its row once and keeps it in registers
    streamed   longer rows    an online pass, then a second one; a few very long rows are split among blocks

A row's sums are the tuple (ties, rest, mass, cost). `ties` counts the entries at the maximum and `rest` sums the
others' exponentials, so a tiny remainder is not rounded away. With a target t, mass = Σ t and cost = Σ t (top − x) / 2.
"""

import functools
import math
from typing import Any, NamedTuple

from ._arrays import ITEMSIZE, PACK_BYTES, DeviceArray, absent, computed_in
from ._exp import precision
from ._primitives import (
    Pointer,
    Real,
    barrier,
    block_index,
    block_size,
    device,
    float64,
    fma,
    fmax,
    fmin,
    grid_size,
    int32,
    pack_mover,
    pinned,
    present,
    registers,
    shared,
    stride,
    thread_index,
    unrolled,
)
from ._queue import Grid, Kernel, Queue
from ._reduce import REDUCTION_BYTES, SECOND_SUM_SLOT, SUM_SLOT, group_reductions, store_partial
from ._tuning import REGISTER_BUDGETS, UNROLLED_CLASSES, WARP, RegisterBudget, ceil_div, power_of_two_above

Sums = tuple[Real, Real, Real, Real]

# A thread adds up at most this many terms one by one, which bounds the rounding error of equal terms.
RUN = 16
# Packs that a thread loads before it stores any into a tile.
STAGED_PACKS = 4
# The passes that one launch of the streamed kernel makes.
BOTH_PASSES, FIRST_PASS, SECOND_PASS = range(3)
# What a part of a split row leaves for the second pass: its maximum and its sums.
PART_VALUES = 5


class Summary(NamedTuple):
    """A whole row: its maximum, rest = Σ exp(x − top) − 1, mass = Σ t and cost = Σ t (top − x)."""

    top: Real
    rest: Real
    mass: Real
    cost: Real


class RowOperation(NamedTuple):
    """Device functions that say what to compute. `arguments` is the operation's own tuple of kernel arguments.

    anticipate(arguments, row) asks for what `begin` will read of this row and the next 31
    begin(arguments, row, logits) -> context, the tuple (the label's logit, the label, row)
    target(arguments, context, k) -> t_k, or None if no sum needs it
    evaluate(arguments, context, summary) -> the row's value
    normalise(arguments, context, summary) -> state
    emit(arguments, state, k, x, e) -> the output for class k, where e = unit · exp(x − top)
    may_write(arguments) -> whether to write at all
    """

    name: str
    dtype: str
    anticipate: Any
    begin: Any
    target: Any
    evaluate: Any
    normalise: Any
    emit: Any
    may_write: Any
    # Whether `emit` reads x, or else e. Only that one is kept.
    reads_logits: bool = False
    # Whether the rows' values can be totalled.
    totals: bool = False


class _Steps(NamedTuple):
    include: Any
    add: Any
    merge: Any
    rebase: Any
    conclude: Any


@functools.cache
def _steps(operation: RowOperation) -> _Steps:
    """The arithmetic on sums that all three walks share."""
    _, _, exp, unit, per_unit, zero, one, _, _ = precision(operation.dtype)
    _, group_sums = group_reductions(computed_in(operation.dtype))
    has_target, half = operation.target is not None, one / 2
    target = operation.target or device(lambda arguments, context, k: zero)

    @device
    def include(arguments: Any, context: Any, sums: Sums, k: int, x: Real, e: Real, top: Real) -> Sums:
        ties, rest, mass, cost = sums
        if e == unit:
            ties += one
        else:
            rest += e
        if has_target:
            t = target(arguments, context, k)
            mass += t
            # Halving keeps the gap finite for any finite logits, and 0 · log 0 = 0.
            cost += zero if t == zero else t * fma(x, -half, half * top)
        return ties, rest, mass, cost

    @device
    def add(a: Sums, b: Sums) -> Sums:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]

    @device
    def merge(sums: Sums, group: int) -> Sums:
        ties, rest = group_sums(sums[0], sums[1], group, SUM_SLOT)
        mass, cost = group_sums(sums[2], sums[3], group, SECOND_SUM_SLOT) if has_target else (zero, zero)
        return ties, rest, mass, cost

    @device
    def rebase(sums: Sums, top: Real, new_top: Real) -> Sums:
        ties, rest, mass, cost = sums
        if new_top > top:
            ties, rest = zero, fma(rest, per_unit, ties) * exp(top, new_top)
            cost += mass * fma(top, -half, half * new_top)
        return ties, rest, mass, cost

    @device
    def conclude(top: Real, sums: Sums) -> Summary:
        ties, rest, mass, cost = sums
        return Summary(top, fma(rest, per_unit, ties - one), mass, cost + cost)

    return _Steps(include, add, merge, rebase, conclude)


@functools.cache
def short_row(operation: RowOperation) -> Any:
    """A device function with which one thread computes a whole row in shared memory, in place."""
    _, _, exp, _, _, zero, _, largest, _ = precision(operation.dtype)
    include, add, _, _, conclude = _steps(operation)
    _, _, _, begin, _, evaluate, normalise, emit, _, reads_logits, _ = operation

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
    load, stage, store = (
        pack_mover(width, False, aligned),
        pack_mover(width, True, False),
        pack_mover(width, aligned, True),
    )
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


class _Share(NamedTuple):
    """A thread's packs of a row: they start at own, own + step and so on, below `tail`."""

    own: int
    step: int
    tail: int


@functools.cache
def _pack_steps(operation: RowOperation, values: int, aligned: bool) -> tuple[Any, ...]:
    """Device functions on `values` registers, which hold a thread's packs of a row."""
    name, _, exp, _, _, zero, _, largest, _ = precision(operation.dtype)
    width, (include, add, *_) = PACK_BYTES // ITEMSIZE[operation.dtype], _steps(operation)
    packs, emit, reads_logits = values // width, operation.emit, operation.reads_logits
    load_pack, store_pack = pack_mover(width, False, aligned), pack_mover(width, aligned, False)
    pack_registers = registers(name, width)

    @device
    def split(start: int, length: int, lane: int, lanes: int) -> tuple[_Share, int]:
        """A lane's aligned packs of the row at `start`, and the class it takes of those before and after all packs."""
        head = min(int32(-start & (width - 1)), length)
        tail = int32(head + ((length - head) & -width))
        edge = lane if lane < head else int32(lane + tail - head)
        return _Share(int32(head + lane * width), int32(lanes * width), tail), edge

    @device
    def has_pack(share: _Share, j: int) -> bool:
        return int32(j * share.step) < int32(share.tail - share.own)

    @device
    def load(held: Pointer, row: Pointer, share: _Share) -> None:
        pack = pinned(row + share.own)
        for j in range(packs):
            if has_pack(share, j):
                load_pack(held + j * width, pack + int32(j * share.step))

    @device
    def maximum(held: Pointer, share: _Share, top: Real) -> Real:
        for j in range(packs):
            if has_pack(share, j):
                for i in range(width):
                    top = fmax(top, held[j * width + i])
        return fmin(top, largest)

    @device
    def exponentiate(j: int, sums: Sums, fixed: Any) -> Sums:
        arguments, context, held, share, offset, top = fixed
        k, pack = int32(offset + share.own + j * share.step), held + j * width
        if has_pack(share, j):
            run = zero, zero, zero, zero
            for i in range(width):
                e = exp(pack[i], top)
                run = include(arguments, context, run, int32(k + i), pack[i], e, top)
                if not reads_logits:
                    pack[i] = e
            sums = add(sums, run)
        return sums

    @device
    def write_pack(j: int, first: Pointer, fixed: Any) -> Pointer:
        arguments, state, held, share, offset = fixed
        k, pack, results = int32(offset + share.own + j * share.step), held + j * width, pack_registers()
        if has_pack(share, j):
            for i in range(width):
                results[i] = emit(arguments, state, int32(k + i), pack[i], pack[i])
            store_pack(first + int32(j * share.step), results)
        return first

    write_packs = unrolled(packs, write_pack)

    @device
    def write(arguments: Any, state: Any, row: Pointer, held: Pointer, share: _Share, offset: int) -> None:
        write_packs(pinned(row + share.own), (arguments, state, held, share, offset))

    return split, load, maximum, unrolled(packs, exponentiate), write


def _budget(operation: RowOperation) -> RegisterBudget:
    return REGISTER_BUDGETS[computed_in(operation.dtype), operation.target is not None]


@functools.cache
def _resident_kernel(operation: RowOperation, aligned: bool) -> Kernel:
    name, _, exp, _, _, zero, _, largest, infinity = precision(operation.dtype)
    include, _, merge, _, conclude = _steps(operation)
    _, _, anticipate, begin, _, evaluate, normalise, emit, may_write, reads_logits, totals = operation
    threads, values, _ = _budget(operation)
    split, load, maximum, exponentiate, write = _pack_steps(operation, values, aligned)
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
        for first in stride(block_index() * block_rows, rows, grid_size() * block_rows):
            # A group past the last row joins in the shuffles with an empty row.
            row = first + int32(thread_index() >> int32(group_bits))
            length = int32(classes if row < rows else 0)
            row = min(row, rows - 1)
            start = row * classes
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


@functools.cache
def _streamed_kernel(operation: RowOperation, aligned: bool) -> Kernel:
    name, _, exp, _, _, zero, _, largest, _ = precision(operation.dtype)
    include, add, merge, rebase, conclude = _steps(operation)
    _, _, _, begin, _, evaluate, normalise, emit, may_write, _, totals = operation
    threads, _, values = _budget(operation)
    split, load, maximum, exponentiate, write = _pack_steps(operation, values, aligned)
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
            share = _Share(first, step, tail)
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
            share = _Share(first, step, tail)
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


def map_rows(
    queue: Queue,
    operation: RowOperation,
    arguments: Any,
    x: DeviceArray,
    y: DeviceArray,
    row_values: DeviceArray,
    total: bool = False,
) -> DeviceArray:
    """Run the operation on the rows of a matrix that is not empty, and return partial sums of their values if `total`.

    `y` may be `x` itself. It and `row_values` may be absent.
    """
    rows, classes = x.shape
    tuning, name = queue.tuning, computed_in(x.dtype)
    width, aligned = PACK_BYTES // ITEMSIZE[x.dtype], (x.address | y.address) % PACK_BYTES == 0
    budget = _budget(operation)
    max_threads = min(budget.threads, tuning.max_threads)

    def prepare(kernel: Kernel, items: int, threads: int, tile_bytes: int, before: tuple[Any, ...], *after: Any) -> Any:
        grid = Grid(min(items, tuning.max_blocks), threads, REDUCTION_BYTES + tile_bytes)
        partials = queue.empty((grid.blocks,), "float64") if total else absent("float64")
        return queue.prepare(
            kernel, grid, *before, x, y, row_values, partials, arguments, rows, classes, *after
        ), partials

    if classes <= tuning.tile_classes:
        # A tile must fit in the 48 KB of shared memory that a block gets without asking.
        threads = max(tuning.tile_threads * 4 // ITEMSIZE[name], WARP)
        filled = min(tuning.tile_values * 4 // ITEMSIZE[name] // classes, rows // tuning.multiprocessors)
        tile_rows = max(filled // threads, 1) * threads
        tile_bytes = tile_rows * classes * ITEMSIZE[name]
        known_classes = classes if classes <= UNROLLED_CLASSES else 0
        kernel, tiles = _tiled_kernel(operation, aligned, known_classes), ceil_div(rows, tile_rows)
        launch, partials = prepare(kernel, tiles, threads, tile_bytes, (), tile_rows, math.gcd(classes, WARP))
    elif classes <= max_threads * budget.resident_values:
        # The values around a row's aligned packs need a lane each.
        group = max(ceil_div(classes, budget.resident_values), 2 * width if classes % width else 1, tuning.least_group)
        group = power_of_two_above(group) if group <= WARP else ceil_div(group, WARP) * WARP
        threads = group if group > WARP else tuning.group_threads
        kernel, items = _resident_kernel(operation, aligned), ceil_div(rows, threads // group)
        launch, partials = prepare(
            kernel, items, threads, 8 * threads, (), group, (group - 1).bit_length(), threads // group
        )
    else:
        chunk = max_threads * budget.streamed_values
        wanted = max(tuning.multiprocessors // rows, ceil_div(classes, max_threads * tuning.stream_values))
        span = ceil_div(classes, wanted * chunk) * chunk
        row_parts = ceil_div(classes, span)
        parts = picked = absent(name)
        if row_parts > 1:
            parts, picked = queue.empty((rows * row_parts, PART_VALUES), name), queue.empty((rows,), name)
        kernel, passes = _streamed_kernel(operation, aligned), BOTH_PASSES if row_parts == 1 else SECOND_PASS
        launch, partials = prepare(kernel, rows * row_parts, max_threads, 0, (passes,), span, row_parts, parts, picked)
        if row_parts > 1:
            launch(FIRST_PASS)
            launch(SECOND_PASS)
            return partials
    launch()
    return partials
