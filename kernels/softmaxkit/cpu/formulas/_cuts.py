"""Find the logit at which a sampler's cut lies. Each is a threshold, so ties stay together, with no sort."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning
from ..simd._flow import Variable, each_true_lane, either, loop, loop_while
from ..simd._values import Pointer, Value, across_lanes, constant, lanes_of, maximum, minimum, select, tree

# Short sums in the logits' own precision fill the vectors, and float64 adds them up.
RUN = 256


class Classes(NamedTuple):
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


def zero() -> Variable:
    return Variable(constant(0, np.float64))


def vector(number: float, dtype: Any) -> Variable:
    return Variable(constant(number, dtype, lanes_of(dtype)))


def sum_of(values: Value) -> Value:
    return tree(Value.__add__, values.registers())


def _split(classes: Classes, middle: Value, by_weight: bool) -> tuple[Value, ...]:
    """The number and the weight of the logits from `middle` up, their least, and the greatest of the others."""
    dtype = middle.dtype
    number, weight = zero(), zero()
    least, greatest = vector(np.inf, dtype), vector(-np.inf, dtype)
    for start in loop(0, classes.size, 2 * RUN):
        run_number, run_weight = vector(0, dtype), vector(0, dtype)
        for k, z in classes.cells(start, start + 2 * RUN):
            above = z >= middle
            run_number.value = run_number.value + sum_of(select(above, constant(1, dtype), 0))
            if by_weight:
                run_weight.value = run_weight.value + sum_of(select(above, classes.weights(k), 0))
            least.value = minimum(tree(minimum, select(above, z, np.inf).registers()), least.value)
            greatest.value = maximum(tree(maximum, select(above, -np.inf, z).registers()), greatest.value)
        for total, run in ((number, run_number), (weight, run_weight)):
            total.value = total.value + across_lanes(Value.__add__, run.value).to(np.float64)
    ends = across_lanes(minimum, least.value), across_lanes(maximum, greatest.value)
    return number.value, weight.value if by_weight else number.value, *ends


def highest_cut(
    row: Classes, spare: Classes, ends: tuple[Value, Value], size: Value, goal: Value, by_weight: bool
) -> Value:
    """The highest logit between the `ends` from which up the classes' number, or weight, reaches `goal`.

    Bisection narrows the ends, which about `size` classes lie between. Once those are few they move to `spare`.
    """
    low, high, goal_left = Variable(ends[0]), Variable(ends[1]), Variable(goal)
    from_low, over_high, weight_over_high = Variable(size.to(np.float64)), zero(), zero()
    moved, count = Variable(constant(False, np.bool_)), Variable(row.size)
    for _ in loop_while(lambda: low.value < high.value):
        classes = Classes(row.z.unless(moved.value, spare.z), row.e.unless(moved.value, spare.e), count.value)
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


def _gather(classes: Classes, into: Classes, low: Value, high: Value) -> Value:
    """Copy the classes from `low` to `high`, and return their number. `into` may be the same arrays."""
    count = Variable(constant(0))
    for k, z in classes.cells(0, classes.size):
        for lane in each_true_lane((z >= low) & (z <= high)):
            into.z[count.value], into.e[count.value] = classes.z[k + lane], classes.e[k + lane]
            count.value = count.value + 1
    into._replace(size=count.value).pad()
    return count.value
