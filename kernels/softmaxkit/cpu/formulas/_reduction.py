"""Run a loss's formula over rows, and reduce their losses."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from ..._dtypes import FLOAT64, compute_dtype, dtype_named
from ..._rules._options import CHECKED_DEFAULT
from .. import _tuning
from ..layouts._blocks import Arrays, Block
from ..layouts._shares import Body, blocks, launch_type, routine, routine_type, sum_over_rows
from ..runtime._compile import Kernel, kernel
from ..runtime._pointers import BYTES, PointerType, RoutineType, narrow_stores, record_type
from ..runtime._threads import TEAM
from ..simd._elementary import CompensatedSum
from ..simd._flow import Variable, when
from ..simd._half import floats_at
from ..simd._tracing import traced
from ..simd._values import Value, across_lanes, any_lane, constant, integers_like, lanes_of, select
from ._logits import Logits, Temperature
from ._loss import Losses, RowTerms, Scale, against_distributions, against_labels, against_teacher
from ._targets import INVALID, Targets, targets_type

FLOAT_OPTIONS = tuple(name for name, value in CHECKED_DEFAULT._asdict().items() if isinstance(value, float))
# In place of a mean's denominator, this asks for a survey of the targets.
UNCOUNTED = -1.0


class LossVariant(NamedTuple):
    """What a loss's kernel is compiled for. It has code only for the options that are `on`."""

    against: str
    gradient: bool
    on: tuple[str, ...]

    @classmethod
    def of(cls, against: str, gradient: bool, on: Collection[str]) -> "LossVariant":
        # Smoothing a distribution costs nothing, so one kernel serves either way.
        free = "label_smoothing" if against == "distributions" else None
        return cls(against, gradient, tuple(name for name in FLOAT_OPTIONS if name in on and name != free))


class LossTask(NamedTuple):
    """Each row's loss goes to `losses` unless that is null, and gradient / `divisor` to `out` if there is one.

    A divisor of 0 gives a gradient of 0.
    """

    logits: Any
    out: Any
    losses: Any
    targets: Any
    divisor: float
    n_rows: int
    n_classes: int
    inner: int

    def shifted(self, runs: Any, count: Value) -> "LossTask":
        targets = self.targets._replace(teacher=self.targets.teacher + runs.second_gap * count)
        return self._replace(logits=self.logits + runs.gap * count, targets=targets)


def _task_type(real: Any) -> Any:
    return record_type(LossTask, logits=BYTES, out=BYTES, losses=PointerType(real), targets=targets_type(real))


def loss_routine_type(real: Any) -> RoutineType:
    return routine_type(_task_type(real))


@functools.cache
def loss_routine(variant: LossVariant, stored: str, layout: str, /) -> Kernel:
    """Sums the losses, over the divisor, of rows whose dtype is named `stored`, in a layout of `blocks`."""
    task_type = _task_type(numba.from_dtype(compute_dtype(dtype_named(stored))))
    return routine(
        loss_body(variant, stored, layout), task_type, "_".join(map(str, (*variant[:2], *variant.on, stored, layout)))
    )


def loss_body(variant: LossVariant, stored: str, layout: str) -> Body:
    dtype = compute_dtype(dtype_named(stored))
    formula = {"labels": against_labels, "distributions": against_distributions, "teacher": against_teacher}[
        "distributions" if "label_smoothing" in variant.on else variant.against
    ]

    def body(task: Any, own: Any) -> Value:
        targets, options = task.targets, task.targets.options
        per_class = {"distributions": targets.distributions, "teacher": floats_at(targets.teacher, stored)}
        out = floats_at(task.out, stored) if variant.gradient else None
        arrays = Arrays(floats_at(task.logits, stored), out, per_class.get(variant.against))
        scale, total = Scale.over(task.divisor * options.temperature, dtype), _Total(dtype)
        # A formula sees None for an option that is off.
        options = options._replace(
            **{name: getattr(options, name).to(dtype) if name in variant.on else None for name in FLOAT_OPTIONS}
        )
        temperature = None if options.temperature is None else Temperature.of(options.temperature)
        for block in blocks(layout, arrays, task.n_rows, task.n_classes, own, task.inner):
            rows, logits = _row_terms(block, targets, variant), Logits(block, temperature, options.softcap)
            loss = total.add(block, rows, formula(logits, targets, options, rows, scale))
            with when(task.losses.present()):
                block.write(task.losses, loss)
        return total.over(select(task.divisor == 0, 1, task.divisor))

    return body


class _Total:
    """A float64 sum of losses. Those that overflow, or might when they are added, are kept apart and scaled down."""

    _SHRINK = 2.0**-128

    def __init__(self, dtype: np.dtype) -> None:
        self._limit = min(float(np.finfo(dtype).max), np.finfo(np.float64).max * self._SHRINK)
        self._ordinary = CompensatedSum(FLOAT64, lanes_of(dtype))
        self._large = Variable(constant(0, FLOAT64))

    def add(self, block: Block, rows: RowTerms, losses: Losses) -> Value:
        """Returns each row's loss."""
        first = block.each_once(select(rows.counted, losses(rows.sample_weight), 0))
        is_large, loss, ordinary = first > self._limit, Variable(first), Variable(first)
        with when(any_lane(is_large), likely=False):
            shrunk = select(is_large, losses(rows.sample_weight.to(FLOAT64) * self._SHRINK), 0)
            self._large.value = self._large.value + across_lanes(Value.__add__, shrunk)
            loss.value = select(is_large, (shrunk * (1 / self._SHRINK)).to(first.dtype), first)
            ordinary.value = select(is_large, 0, first)
        self._ordinary.add(ordinary.value.to(FLOAT64))
        return loss.value

    def over(self, divisor: Value) -> Value:
        ordinary = across_lanes(Value.__add__, self._ordinary.value)
        return ordinary / divisor + self._large.value / divisor * (1 / self._SHRINK)


def _row_terms(block: Block, targets: Targets, variant: LossVariant) -> RowTerms:
    sample_weight = Variable(constant(1, block.dtype, block.width, block.registers))
    with when(targets.sample_weight.present()):
        sample_weight.value = block.read(targets.sample_weight)
    counted = block.is_row() & (sample_weight.value != 0)
    labels = constant(0)
    if variant.against == "labels":
        labels = block.read(targets.labels)
        counted &= labels != targets.options.ignore_index
    return RowTerms(counted, select(counted, labels.to(integers_like(block.dtype)), 0), sample_weight.value)


class LossShape(NamedTuple):
    """`survey` is that kernel's address."""

    survey: Any
    mean: Any
    n_rows: int
    n_classes: int
    inner: int


def _signature(real: Any) -> Any:
    targets = targets_type(real)
    shape = record_type(
        LossShape, mean=types.int64, survey=RoutineType(types.float64(TEAM, targets, types.int64, types.int64))
    )
    launch = launch_type(loss_routine_type(real), shape)
    return types.float64(launch, types.float64, BYTES, BYTES, PointerType(real), targets)


@kernel(_signature)
def reduced_loss(launch: Any, count: float, logits: Any, out: Any, losses: Any, targets: Any) -> float:
    """The mean or the sum. INVALID, with nothing written, if the survey finds a label or distribution to be."""
    narrow_stores()
    _, _, n_rows, n_classes, inner = launch.shape
    return _reduce(launch, LossTask(logits, out, losses, targets, count, n_rows, n_classes, inner))


@traced(types.float64)
def _reduce(launch: Any, task: Any) -> Value:
    team, rows, segmented, shape, runs = launch
    count, result = Variable(task.divisor), Variable(constant(INVALID, np.float64))
    with when(count.value == UNCOUNTED):
        values = shape.n_rows * select(task.targets.distributions.present(), shape.n_classes, 2)
        counters = team[0], select(values > _tuning.SURVEY_ALONE_VALUES, team[1], 1)
        count.value = shape.survey(counters, task.targets, shape.n_rows, shape.n_classes)
    with when(count.value != INVALID):
        divisor, result.value = select(shape.mean != 0, count.value, 1), 0
        with when((shape.n_rows > 0) & (shape.n_classes > 0)):
            result.value = sum_over_rows(team, rows, task._replace(divisor=divisor), shape.n_rows, segmented != 0, runs)
        result.value = select(divisor == 0, np.nan, result.value)
    return result.value
