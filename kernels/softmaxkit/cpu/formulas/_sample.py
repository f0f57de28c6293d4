"""Draw a class from each row, after the cuts that keep only the likeliest.

Every cut is a threshold on the logits, so ties stay together, and a search finds it without a sort.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..._dtypes import compute_dtype, dtype_named
from ..._rules._options import SampleOptions
from .. import _tuning
from ..layouts._folds import Maximum
from ..layouts._shares import routine, routine_type, run_routine
from ..layouts._where import Where
from ..runtime._compile import Kernel, kernel
from ..runtime._pointers import BYTES, DOUBLES, INDICES, record_type
from ..runtime._threads import TEAM
from ..simd._elementary import shift_for, shifted_exp
from ..simd._flow import Variable, each_true_lane, either, loop, loop_while, spans, when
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

NOTHING = -1
# Short sums in the logits' own precision fill the vectors, and float64 adds them up.
_RUN = 256


class _Classes(NamedTuple):
    """Logits `z` and their weights `e`. Each is padded to whole registers, with classes that never count."""

    z: Pointer
    e: Pointer
    size: Value

    def pad(self) -> None:
        width = lanes_of(self.z.dtype)
        (self.z + self.size).store(constant(-np.inf, self.z.dtype, width, _tuning.ROW_REGISTERS))
        (self.e + self.size).store(constant(0, self.z.dtype, width, _tuning.ROW_REGISTERS))

    def cells(self, start: Any, stop: Value) -> Iterator[tuple[Value, Value]]:
        width = lanes_of(self.z.dtype)
        for k in loop(start, minimum(stop, self.size), width * _tuning.ROW_REGISTERS):
            yield k, (self.z + k).load(width, _tuning.ROW_REGISTERS)

    def weights(self, k: Value) -> Value:
        return (self.e + k).load(lanes_of(self.z.dtype), _tuning.ROW_REGISTERS)


def _zero() -> Variable:
    return Variable(constant(0, np.float64))


def _vector(number: float, dtype: Any) -> Variable:
    return Variable(constant(number, dtype, lanes_of(dtype)))


def _sum(values: Value) -> Value:
    return tree(Value.__add__, values.registers())


def _weigh(classes: _Classes, cut: Value, top: Value, rate: Value, run_sums: Pointer) -> Value:
    """Give each class from `cut` up its exponential, and the rest 0. Returns their sum."""
    shift, total = shift_for(constant(0, top.dtype)), _zero()
    for start in loop(0, classes.size, _RUN):
        run = _vector(0, top.dtype)
        for k, z in classes.cells(start, start + _RUN):
            for any_kept in either(any_lane(z >= cut)):
                e = (
                    select(z >= cut, shifted_exp(fma(z, 0.5, top * -0.5) * rate, shift), 0)
                    if any_kept
                    else constant(0, z.dtype, z.width, len(z.parts))
                )
                (classes.e + k).store(e)
                run.value = run.value + _sum(e)
        run_sums[start // _RUN] = run_sum = across_lanes(Value.__add__, run.value).to(np.float64)
        total.value = total.value + run_sum
    return total.value


def _split(classes: _Classes, middle: Value, by_weight: bool) -> tuple[Value, ...]:
    """The number and the weight of the logits from `middle` up, their least, and the greatest of the others."""
    dtype = middle.dtype
    number, weight = _zero(), _zero()
    least, greatest = _vector(np.inf, dtype), _vector(-np.inf, dtype)
    for start in loop(0, classes.size, 2 * _RUN):
        run_number, run_weight = _vector(0, dtype), _vector(0, dtype)
        for k, z in classes.cells(start, start + 2 * _RUN):
            above = z >= middle
            run_number.value = run_number.value + _sum(select(above, constant(1, dtype), 0))
            if by_weight:
                run_weight.value = run_weight.value + _sum(select(above, classes.weights(k), 0))
            least.value = minimum(tree(minimum, select(above, z, np.inf).registers()), least.value)
            greatest.value = maximum(tree(maximum, select(above, -np.inf, z).registers()), greatest.value)
        for total, run in ((number, run_number), (weight, run_weight)):
            total.value = total.value + across_lanes(Value.__add__, run.value).to(np.float64)
    ends = across_lanes(minimum, least.value), across_lanes(maximum, greatest.value)
    return number.value, weight.value if by_weight else number.value, *ends


def _highest_cut(
    row: _Classes, spare: _Classes, ends: tuple[Value, Value], size: Value, goal: Value, by_weight: bool
) -> Value:
    """The highest logit between the `ends` from which up the classes' number, or weight, reaches `goal`.

    Bisection narrows the ends, which about `size` classes lie between. Once those are few they move to `spare`.
    """
    low, high, goal_left = Variable(ends[0]), Variable(ends[1]), Variable(goal)
    from_low, over_high, weight_over_high = Variable(size.to(np.float64)), _zero(), _zero()
    moved, count = Variable(constant(False, np.bool_)), Variable(row.size)
    for _ in loop_while(lambda: low.value < high.value):
        classes = _Classes(row.z.unless(moved.value, spare.z), row.e.unless(moved.value, spare.e), count.value)
        between = from_low.value - over_high.value
        for few in either(between * _tuning.SAMPLE_SHRINKAGE < count.value.to(np.float64)):
            if few:
                count.value, moved.value = _gather(classes, spare, low.value, high.value), True
                goal_left.value, from_low.value = goal_left.value - weight_over_high.value, count.value.to(np.float64)
                over_high.value, weight_over_high.value = 0, 0
                continue
            middle = low.value * 0.5 + high.value * 0.5
            number, weight, least, greatest = _split(classes, select(middle > low.value, middle, high.value), by_weight)
            reaches = weight >= goal_left.value
            for variable, if_reached, if_not in [
                (low, least, low.value),
                (from_low, number, from_low.value),
                (high, high.value, greatest),
                (over_high, over_high.value, number),
                (weight_over_high, weight_over_high.value, weight),
            ]:
                variable.value = select(reaches, if_reached, if_not)
    return low.value


def _gather(classes: _Classes, into: _Classes, low: Value, high: Value) -> Value:
    """Copy the classes from `low` to `high`, and return their number. `into` may be the same arrays."""
    count = Variable(constant(0))
    for k, z in classes.cells(0, classes.size):
        for lane in each_true_lane((z >= low) & (z <= high)):
            into.z[count.value], into.e[count.value] = classes.z[k + lane], classes.e[k + lane]
            count.value = count.value + 1
    into._replace(size=count.value).pad()
    return count.value


def _draw(row: _Classes, run_sums: Pointer, goal: Value) -> Value:
    """The first class whose running sum of weights passes `goal`, or if rounding leaves none, the last that has any."""
    run, goal_in_run, left = Variable(constant(0)), Variable(goal), Variable(goal)
    for i in loop(0, (row.size + (_RUN - 1)) // _RUN):
        with when((left.value >= 0) & (run_sums[i] > 0)):
            run.value, goal_in_run.value, left.value = i, left.value, left.value - run_sums[i]
    drawn, left.value = Variable(constant(0)), goal_in_run.value
    for k in loop(run.value * _RUN, minimum((run.value + 1) * _RUN, row.size)):
        drawn.value = select((left.value >= 0) & (row.e[k] > 0), k, drawn.value)
        left.value = left.value - row.e[k].to(np.float64)
    return drawn.value


def _read(row: _Classes, x: Pointer, where: Where | None) -> tuple[Value, Value]:
    """Fill in the logits. Returns the least finite one, and each lane's greatest, which is +inf if any is NaN."""
    dtype, width = x.dtype, lanes_of(x.dtype)
    least, greatest = _vector(np.inf, dtype), Maximum()
    greatest.start(dtype, width, _tuning.ROW_REGISTERS)
    for k, registers, mask in spans(0, row.size, width, _tuning.ROW_REGISTERS):
        z = (x + k).load(width, registers, mask, -np.inf)
        if where:
            z = select(where.along_row(constant(0), k, row.size - k, width, registers, mask), z, -np.inf)
        (row.z + k).store(z)
        least.value = minimum(tree(minimum, select(z == -np.inf, np.inf, z).registers()), least.value)
        greatest.add(minimum(z, np.inf))
    row.pad()
    return across_lanes(minimum, least.value), greatest.lanes()


def _sample_row(
    row: _Classes, spare: _Classes, run_sums: Pointer, ends: tuple[Value, Value], plan: Any, share: Value
) -> Value:
    (least, leaders), options, dtype = ends, plan.options, row.z.dtype
    top = across_lanes(maximum, leaders)
    # For half of each gap, which cannot overflow.
    rate = (2 / options.temperature).to(dtype)
    cut, size = Variable(least), Variable(row.size)
    with when((options.top_k > 0) & (options.top_k < row.size)):
        # There are as many logits from the least of the lanes' leaders up as there are lanes, and seldom many more.
        led = options.top_k <= leaders.width * len(leaders.parts)
        low = select(led, maximum(across_lanes(minimum, leaders), least), least)
        size.value = select(low > least, options.top_k, row.size)
        cut.value = _highest_cut(row, spare, (low, top), size.value, options.top_k.to(np.float64), False)
        size.value = options.top_k
    # A sum that reaches its goal but for rounding counts as reaching it.
    slack = 4 * float(np.finfo(dtype).eps)
    with when(options.top_p < 1):
        goal = _weigh(row, cut.value, top, rate, run_sums) * options.top_p * (1 - slack)
        # All the classes under this together weigh less than what is to be left out.
        low = maximum(cut.value, (top.to(np.float64) - plan.top_p_reach).to(dtype))
        cut.value = _highest_cut(row, spare, (low, top), size.value, goal, True)
    cut.value = maximum((top.to(np.float64) - plan.min_p_reach * (1 + slack)).to(dtype), cut.value)
    return _draw(row, run_sums, share * _weigh(row, cut.value, top, rate, run_sums))


def _first_maximum(row: _Classes, top: Value) -> Value:
    first = Variable(row.size)
    for k, z in row.cells(0, row.size):
        for lane in each_true_lane((z == top) & (k < first.value)):
            first.value = minimum(k + lane, first.value)
    return first.value


class SamplePlan(NamedTuple):
    """Each reach is how far below the maximum a logit can lie and still pass that cut. `steps` describes a mask."""

    n_rows: int
    n_classes: int
    options: Any
    top_p_reach: float
    min_p_reach: float
    steps: Any


def sample_plan(n_rows: int, n_classes: int, options: SampleOptions, steps: Any) -> SamplePlan:
    """This runs in Python and in jitted code."""
    top_p_reach = options.temperature * (np.log(n_classes / (1 - options.top_p)) + 1) if options.top_p < 1 else np.inf
    min_p_reach = options.temperature * -np.log(options.min_p) if options.min_p else np.inf
    return SamplePlan(n_rows, n_classes, options, top_p_reach, min_p_reach, steps)


def scratch_size(n_classes: int) -> int:
    """Of each of a part's five arrays, in elements. This runs in Python and in jitted code."""
    return (n_classes | 63) + 65


class SampleTask(NamedTuple):
    logits: Any
    where: Any
    shares: Any
    drawn: Any
    scratch: Any
    plan: Any


_PLAN = record_type(SamplePlan, options=record_type(SampleOptions), steps=INDICES)
_TASK = types.NamedTuple([BYTES, BYTES, DOUBLES, INDICES, BYTES, _PLAN], SampleTask)


@functools.cache
def sample_routine(stored: str, masked: bool) -> Kernel:
    """Writes NOTHING for a row with NaN or +inf, or with no class left, and returns the number of those."""
    dtype = compute_dtype(dtype_named(stored))

    def body(task: SampleTask, own: Any) -> Value:
        plan, size, failures = task.plan, scratch_size(task.plan.n_classes), _zero()
        z, e, spare_z, spare_e, last = (
            Pointer.at(task.scratch.number(), dtype) + (5 * own.part + i) * size for i in range(5)
        )
        row, spare = _Classes(z, e, plan.n_classes), _Classes(spare_z, spare_e, plan.n_classes)
        greedy = plan.options.temperature == 0
        for i in loop(own.start, own.stop):
            where = Where(task.where, plan.steps, i, constant(1), 1) if masked else None
            x = floats_at(task.logits, stored) + i * plan.n_classes
            least, leaders = _read(row, x, where)
            top = across_lanes(maximum, leaders)
            task.drawn[i], sound = NOTHING, abs(top) < np.inf
            failures.value = failures.value + (~sound).unsigned(np.float64)
            with when(sound & greedy):
                task.drawn[i] = _first_maximum(row, top)
            with when(sound & ~greedy):
                run_sums = Pointer.at(last.number(), np.float64)
                task.drawn[i] = _sample_row(row, spare, run_sums, (least, leaders), plan, task.shares[i])
        return failures.value

    return routine(body, _TASK, f"sample_{stored}_{masked}")


@kernel(lambda: types.float64(TEAM, routine_type(_TASK), *_TASK))
def sample(team: Any, rows: Any, logits: Any, where: Any, shares: Any, drawn: Any, scratch: Any, plan: Any) -> float:
    return run_routine(team, rows, SampleTask(logits, where, shares, drawn, scratch, plan), plan.n_rows, False)
