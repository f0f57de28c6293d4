"""Draw a class from each row, after the cuts that keep only the likeliest."""

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..._dtypes import compute_dtype, dtype_named
from ..._rules._options import SampleOptions
from .. import _tuning
from ..layouts._folds import Maximum, Misses, Sum
from ..layouts._shares import routine, routine_type, run_routine
from ..layouts._where import Where
from ..runtime._compile import Kernel, kernel
from ..runtime._pointers import BYTES
from ..runtime._threads import TEAM
from ..simd._elementary import log1p, negligible, shift_for, shifted_exp
from ..simd._flow import Variable, each_true_lane, either, loop, spans, when
from ..simd._half import floats_at
from ..simd._values import (
    Pointer,
    Value,
    across_lanes,
    any_lane,
    constant,
    fma,
    lanes_of,
    maximum,
    minimum,
    select,
    tree,
)
from ._cuts import RUN, Classes, highest_cut, sum_of, vector, zero

NOTHING = -1
# A part's arrays: a row's logits and weights, two spare ones, the runs' sums, and two for int64 classes.
SCRATCH_ARRAYS = 7


class _Source(NamedTuple):
    """A row as the caller has it."""

    x: Pointer
    where: Where | None
    size: Value

    def cells(self, start: Any, stop: Value) -> Iterator[tuple[Value, Value]]:
        width = lanes_of(self.x.dtype)
        for k, registers, mask in spans(start, minimum(stop, self.size), width, _tuning.ROW_REGISTERS):
            z = (self.x + k).load(width, registers, mask, -np.inf)
            if self.where:
                z = select(self.where.along_row(constant(0), k, self.size - k, width, registers, mask), z, -np.inf)
            yield k, z


def _copied(source: _Source, row: Classes) -> Iterator[tuple[Value, Value]]:
    for k, z in source.cells(0, source.size):
        (row.z + k).store(z)
        yield k, z
    row.pad()


def _read_leaders(row: Classes, source: _Source) -> Value:
    """Each lane's greatest logit in each stretch of the row, or +inf if the stretch holds NaN. Returns their number.

    The k greatest of these are k different logits, so none of the row's k greatest lies below them.
    """
    dtype, width, count = row.z.dtype, lanes_of(row.z.dtype), Variable(constant(0))
    for start in loop(0, source.size, _tuning.STRETCH_REGISTERS * width):
        greatest, has_nan = vector(-np.inf, dtype), Variable(constant(False, np.bool_, width))
        for _, z in source.cells(start, start + _tuning.STRETCH_REGISTERS * width):
            registers = z.registers()
            greatest.value = maximum(tree(maximum, registers), greatest.value)
            pairs = [registers[i : i + 2] for i in range(0, len(registers), 2)]
            has_nan.value = has_nan.value | tree(operator.or_, [(a[0] != a[0]) | (a[-1] != a[-1]) for a in pairs])
        (row.z + count.value).store(select(has_nan.value, np.inf, greatest.value))
        count.value = count.value + width
    return count.value


def _read_candidates(into: Classes, classes: Pointer, leaders: Classes, source: _Source, cut: Value) -> Value:
    """The logits from `cut` up and their classes, in order. Only a stretch with such a leader is read again."""
    width, count = lanes_of(cut.dtype), Variable(constant(0))
    for i in loop(0, leaders.size, width):
        with when(any_lane((leaders.z + i).load(width) >= cut)):
            start = i * _tuning.STRETCH_REGISTERS
            for k, z in source.cells(start, start + _tuning.STRETCH_REGISTERS * width):
                lanes = Pointer.on_stack(z.dtype, width * len(z.parts))
                lanes.store(z)
                for lane in each_true_lane(z >= cut):
                    into.z[count.value], classes[count.value] = lanes[lane], k + lane
                    count.value = count.value + 1
    return count.value


def _ends(row: Classes, cells: Iterator[tuple[Value, Value]] | None = None) -> tuple[Value, Value]:
    """The least finite logit, and each lane's greatest, which is +inf if any is NaN. The `cells` may fill the row."""
    least, greatest = vector(np.inf, row.z.dtype), Maximum()
    greatest.start(row.z.dtype, lanes_of(row.z.dtype), _tuning.ROW_REGISTERS)
    if not cells:
        row.pad()
    for _, z in cells or row.cells(0, row.size):
        least.value = minimum(tree(minimum, select(z == -np.inf, np.inf, z).registers()), least.value)
        greatest.add(minimum(z, np.inf))
    return across_lanes(minimum, least.value), greatest.lanes()


def _kth(row: Classes, spare: Classes, ends: tuple[Value, Value], k: Value) -> Value:
    """The k-th greatest logit, or the least finite one."""
    least, leaders = ends
    # There are as many logits from the least of the lanes' leaders up as there are lanes, and seldom many more.
    low = select(k <= leaders.width * len(leaders.parts), maximum(across_lanes(minimum, leaders), least), least)
    size = select(low > least, k, row.size)
    return highest_cut(row, spare, (low, across_lanes(maximum, leaders)), size, k.to(np.float64), False)


def _weigh(classes: Classes, cut: Value, top: Value, rate: Value, run_sums: Pointer) -> Value:
    """Give each class from `cut` up its exponential, and the rest 0. Returns their sum."""
    shift, total = shift_for(constant(0, top.dtype)), zero()
    for start in loop(0, classes.size, RUN):
        run = vector(0, top.dtype)
        for k, z in classes.cells(start, start + RUN):
            for any_kept in either(any_lane(z >= cut)):
                e = (
                    select(z >= cut, shifted_exp(fma(z, 0.5, top * -0.5) * rate, shift), 0)
                    if any_kept
                    else constant(0, z.dtype, z.width, len(z.parts))
                )
                (classes.e + k).store(e)
                run.value = run.value + sum_of(e)
        run_sums[start // RUN] = run_sum = across_lanes(Value.__add__, run.value).to(np.float64)
        total.value = total.value + run_sum
    return total.value


def _draw(row: Classes, run_sums: Pointer, goal: Value) -> Value:
    """The first class whose running sum of weights passes `goal`, or if rounding leaves none, the last that has any."""
    run, goal_in_run, left = Variable(constant(0)), Variable(goal), Variable(goal)
    for i in loop(0, (row.size + (RUN - 1)) // RUN):
        with when((left.value >= 0) & (run_sums[i] > 0)):
            run.value, goal_in_run.value, left.value = i, left.value, left.value - run_sums[i]
    drawn, left.value = Variable(constant(0)), goal_in_run.value
    for k in loop(run.value * RUN, minimum((run.value + 1) * RUN, row.size)):
        drawn.value = select((left.value >= 0) & (row.e[k] > 0), k, drawn.value)
        left.value = left.value - row.e[k].to(np.float64)
    return drawn.value


def _first_maximum(row: Classes, top: Value) -> Value:
    first = Variable(row.size)
    for k, z in row.cells(0, row.size):
        for lane in each_true_lane((z == top) & (k < first.value)):
            first.value = minimum(k + lane, first.value)
    return first.value


def _reaches(options: Any, n_classes: Value) -> tuple[Value, Value]:
    """How far below the maximum a logit can lie, and still pass `top_p` and `min_p`."""

    def log_over(ratio: Any, share: Value) -> Value:
        excess = (ratio - share) / share
        return select(excess < np.inf, log1p(excess), np.inf)

    # All the classes beyond the first together weigh less than what is to be left out.
    gaps = log_over(n_classes.to(np.float64), 1 - options.top_p) + 1, log_over(1, options.min_p)
    return gaps[0] * options.temperature, gaps[1] * options.temperature


def _cut(row: Classes, spare: Classes, run_sums: Pointer, ends: Any, options: Any, reaches: Any) -> Value:
    """The least logit that all the cuts keep."""
    dtype, top, k = row.z.dtype, across_lanes(maximum, ends[1]), options.top_k
    cut, size = Variable(ends[0]), Variable(row.size)
    with when((k > 0) & (k < row.size)):
        cut.value, size.value = _kth(row, spare, ends, k), k
    # A sum that reaches its goal but for rounding counts as reaching it.
    slack = 4 * float(np.finfo(dtype).eps)
    with when(options.top_p < 1):
        goal = _weigh(row, cut.value, top, _rate(options, dtype), run_sums) * options.top_p * (1 - slack)
        low = maximum(cut.value, (top.to(np.float64) - reaches[0]).to(dtype))
        cut.value = highest_cut(row, spare, (low, top), size.value, goal, True)
    reach = reaches[1] * (1 + slack)
    least = maximum((top.to(np.float64) - reach).to(dtype), np.finfo(dtype).min)
    # Rounding down would let in a class beyond the reach. This step is one unit in the last place.
    is_too_low = top.to(np.float64) - least.to(np.float64) > reach * (1 + slack)
    return maximum(select(is_too_low, fma(abs(least), 0.6 * np.finfo(dtype).eps, least), least), cut.value)


def _rate(options: Any, dtype: np.dtype) -> Value:
    """For half of each gap, which cannot overflow."""
    return (2 / options.temperature).to(dtype)


def _log_probability(row: Classes, drawn: Value, top: Value, rate: Value) -> Value:
    """Of a row that is weighed. One maximum stays out of the sum, which keeps a confident row's tiny remainder."""
    below, ties = Sum(), Misses()
    for fold in (below, ties):
        fold.start(top.dtype, lanes_of(top.dtype), 1)
    for k, z in row.cells(0, row.size):
        below.add(select(z == top, 0, row.weights(k)))
        ties.add(z != top)
    rest, tied = (across_lanes(Value.__add__, fold.lanes()) for fold in (below, ties))
    largest = shifted_exp(constant(0, top.dtype), shift_for(constant(0, top.dtype)))
    ratio = select(rest <= negligible(largest), 0, rest) / largest + (tied - 1)
    return fma(row.z[drawn], 0.5, top * -0.5) * rate - log1p(ratio)


def _shrink(row: Classes, classes: Pointer, spare: Classes, source: _Source, k: Value) -> Value:
    """Fill the row with its candidates for the k greatest, and return their number: 0 if nothing can be drawn."""
    leaders, count = Classes(row.e, row.z, constant(0)), Variable(constant(0))
    leaders = leaders._replace(size=_read_leaders(leaders, source))
    ends = _ends(leaders)
    with when(abs(across_lanes(maximum, ends[1])) < np.inf):
        cut = _kth(leaders, spare, ends, k)
        # With fewer than k finite leaders, any finite logit may be among the k.
        cut = select(cut > ends[0], cut, np.finfo(cut.dtype).min)
        count.value = _read_candidates(row, classes, leaders, source, cut)
    return count.value


def _sample_row(source: _Source, scratch: Any, options: Any, reaches: Any, share: Value, log_p: Pointer) -> Value:
    """The class, or NOTHING. With few enough to keep, the row shrinks to its candidates before any exponential."""
    z, e, spare_z, spare_e, run_sums, classes, _ = scratch
    row, spare = Classes(z, e, source.size), Classes(spare_z, spare_e, source.size)
    run_sums, classes = run_sums.view(np.float64), classes.view(np.int64)
    k, size = select(options.temperature == 0, 1, options.top_k), Variable(source.size)
    shrinks = (k > 0) & (maximum(k, _tuning.FEWEST_CANDIDATES) * _tuning.CLASSES_PER_CANDIDATE <= source.size)
    least, leaders = (
        Variable(constant(0, z.dtype)),
        Variable(constant(0, z.dtype, lanes_of(z.dtype), _tuning.ROW_REGISTERS)),
    )
    for few in either(shrinks):
        if few:
            size.value = _shrink(row, classes, spare, source, k)
        least.value, leaders.value = _ends(row._replace(size=size.value), None if few else _copied(source, row))
    row, ends, drawn = row._replace(size=size.value), (least.value, leaders.value), Variable(constant(NOTHING))
    top = across_lanes(maximum, leaders.value)
    with when(abs(top) < np.inf):
        for greedy in either(options.temperature == 0):
            if greedy:
                drawn.value = _first_maximum(row, top)
                continue
            rate = _rate(options, z.dtype)
            total = _weigh(row, _cut(row, spare, run_sums, ends, options, reaches), top, rate, run_sums)
            drawn.value = _draw(row, run_sums, share * total)
            with when(log_p.present()):
                log_p[0] = _log_probability(row, drawn.value, top, rate)
        with when(shrinks):
            drawn.value = classes[drawn.value]
    return drawn.value


def scratch_size(n_classes: int) -> int:
    """Of each of a part's arrays, in elements. This runs in Python and in jitted code."""
    return (n_classes | 63) + 65


class SampleTask(NamedTuple):
    """`options` holds `SampleOptions` as float64, `options_step` apart for each row. `log_p` may be null."""

    n_rows: Any
    n_classes: Any
    options_step: Any
    logits: Any
    where: Any
    steps: Any
    options: Any
    shares: Any
    drawn: Any
    log_p: Any
    scratch: Any


_TASK = types.NamedTuple([*[types.int64] * 3, *[BYTES] * 8], SampleTask)


@functools.cache
def sample_routine(stored: str, masked: bool) -> Kernel:
    """Writes NOTHING for a row with NaN or +inf, or with no class left, and returns the number of those."""
    dtype = compute_dtype(dtype_named(stored))

    def body(task: SampleTask, own: Any) -> Value:
        size, failures, log_p = scratch_size(task.n_classes), zero(), task.log_p.view(dtype)
        scratch = [task.scratch.view(dtype) + (SCRATCH_ARRAYS * own.part + i) * size for i in range(SCRATCH_ARRAYS)]
        reaches = zero(), zero()
        for i in loop(own.start, own.stop):
            where = Where(task.where, task.steps.view(np.int64), i, constant(1), 1) if masked else None
            source = _Source(floats_at(task.logits, stored) + i * task.n_classes, where, task.n_classes)
            numbers = task.options.view(np.float64) + i * task.options_step
            options: Any = SampleOptions(*(numbers[field] for field in range(len(SampleOptions._fields))))  # type: ignore[arg-type]
            options = options._replace(top_k=minimum(options.top_k, task.n_classes.to(np.float64)).to(np.int64))
            with when((i == own.start) | (task.options_step > 0)):
                reaches[0].value, reaches[1].value = _reaches(options, task.n_classes)
            share, own_log_p = task.shares.view(np.float64)[i], log_p.unless(log_p.present(), log_p + i)
            drawn = _sample_row(source, scratch, options, [each.value for each in reaches], share, own_log_p)
            task.drawn.view(np.int64)[i] = drawn
            failures.value = failures.value + (drawn == NOTHING).unsigned(np.float64)
        return failures.value

    return routine(body, _TASK, f"sample_{stored}_{masked}")


@kernel(lambda: types.float64(TEAM, routine_type(_TASK), _TASK))
def sample(team: Any, rows: Any, task: SampleTask) -> float:
    return run_routine(team, rows, task, task.n_rows, False)
