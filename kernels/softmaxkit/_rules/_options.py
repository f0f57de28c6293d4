"""The options that are not arrays, and the records that they travel in."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._calls import record
from ._shared import as_integer, as_real, refuse, rule

Axis = int | tuple[int, ...] | None
# The range of a factor that is to be applied in some dtype.
Limits = tuple[float, float]
# A list or a tensor may change after it is remembered.
CONSTANTS = {bool, int, float, str, type(None), np.float32, np.float64, np.int32, np.int64}


class LossOptions(NamedTuple):
    """From a signature to a kernel's argument. A kernel has no code for a float that is at its default."""

    ignore_index: int = -100
    label_smoothing: float = 0.0
    reduction: str = "mean"
    temperature: float = 1.0
    softcap: float | None = None
    z_loss: float = 0.0


class StepOptions(NamedTuple):
    lr: float
    l2: float
    momentum: float
    nesterov: bool


class SampleOptions(NamedTuple):
    """A `top_k` below 1 keeps every class."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float


def limits_of(dtype: np.dtype) -> Limits:
    return float(np.finfo(dtype).tiny), float(1 / np.finfo(dtype).tiny)


@rule
def step_options(lr: float, l2: float, momentum: float, nesterov: bool) -> StepOptions:
    rate, decay, kept = non_negative("lr", lr), non_negative("l2", l2), non_negative("momentum", momentum)
    if rate * decay >= 2:
        refuse("lr * l2 must be below 2, or the penalty alone makes the weights grow; got {} * {}", rate, decay)
    if nesterov and not kept:
        refuse("nesterov=True needs a momentum above 0")
    return StepOptions(rate, decay, kept, bool(nesterov))


@rule
def check_momentum(step: StepOptions, velocity: Any) -> None:
    if velocity is None and step.momentum:
        refuse("momentum needs velocity, an array like param that starts at zero and is kept between steps")


def penalty(l2: float, reduction: str) -> float:
    if (l2 := l2 if type(l2) is float and l2 == 0 else non_negative("l2", l2)) and reduction == "none":
        refuse("l2 must be 0 with reduction='none', since the penalty belongs to no row; got {}", l2)
    return l2


@rule
def non_negative(name: str, value: Any) -> float:
    number = as_real(name, value)
    if not 0 <= number < math.inf:
        refuse("{} must be finite and non-negative, got {}", name, value)
    return number


@rule
def fraction(name: str, value: Any, limits: Any = None) -> float:
    number = as_real(name, value)
    if not 0 <= number <= 1:
        refuse("{} must lie in [0, 1], got {}", name, value)
    return number


@rule
def factor(name: str, value: Any, limits: Limits) -> float:
    number, (least, most) = as_real(name, value), limits
    if not least <= number <= most:
        refuse("{} must be positive and finite, from {:.2g} to {:.2g} in this dtype; got {}", name, least, most, value)
    return number


@rule
def factor_or_zero(name: str, value: Any, limits: Limits) -> float:
    return factor(name, value, limits) if non_negative(name, value) else 0.0


@rule
def integer(name: str, value: Any, minimum: int = -(2**63)) -> int:
    number = as_integer(name, value)
    if number < minimum:
        refuse("{} must be at least {}, got {}", name, minimum, value)
    return number


@rule
def _top_p(name: str, value: Any, limits: Limits) -> float:
    share = 1.0 if value is None else as_real(name, value)
    if not 0 < share <= 1:
        refuse("{} must lie in (0, 1], got {}", name, value)
    return share


# Each takes an interval, and perhaps 0 beside it.
SAMPLE_RULES: dict[str, Callable[[str, Any, Limits], Any]] = {
    "temperature": factor_or_zero,
    "top_k": rule(lambda name, value, limits: 0 if value is None else integer(name, value, -1)),
    "top_p": _top_p,
    "min_p": rule(lambda name, value, limits: 0.0 if value is None else fraction(name, value)),
}


def _reduction(name: str, value: Any, limits: Limits) -> str:
    if not (isinstance(value, str) and value in ("mean", "sum", "none")):
        refuse("reduction must be 'mean', 'sum' or 'none', got {!r}", value)
    return value


# Each gives the value that a back end gets.
LOSS_RULES: dict[str, Callable[[str, Any, Limits], Any]] = {
    "ignore_index": rule(lambda name, value, limits: as_integer(name, value)),
    "label_smoothing": fraction,
    "reduction": _reduction,
    "temperature": factor,
    "softcap": rule(lambda name, value, limits: math.inf if value is None else factor(name, value, limits)),
    "z_loss": factor_or_zero,
}
# A signature takes its defaults from here, so that an option which was not given is known by identity.
DEFAULT = LossOptions()
CHECKED_DEFAULT = LossOptions(*(LOSS_RULES[name](name, value, (1, 1)) for name, value in DEFAULT._asdict().items()))
_CHECKS = [(i, name, DEFAULT[i], LOSS_RULES[name]) for i, name in enumerate(LossOptions._fields)]
_VALUES = list(CHECKED_DEFAULT)


def loss_options(given: LossOptions, limits: Limits, against: str) -> tuple[LossOptions, tuple[str, ...], bool]:
    """The checked options, the names of those that are on, and whether all are of a type that cannot change."""
    values, on, are_constant = _VALUES.copy(), (), True
    for i, name, default, check in _CHECKS:
        if (value := given[i]) is not default:
            values[i], are_constant = check(name, value, limits), are_constant and type(value) in CONSTANTS
            on = on if values[i] == _VALUES[i] else (*on, name)  # type: ignore[assignment]
    options = record(LossOptions, values)
    if against == "distributions":
        check_nothing_ignored(options)
    return options, on, are_constant


@rule
def check_nothing_ignored(options: LossOptions) -> None:
    if options.ignore_index >= 0:
        refuse("ignore_index={} applies to labels, but target holds distributions", options.ignore_index)


def class_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, non-negative and ascending. A scalar counts as a row of one class."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list):
        axis = integer("axis", axis)
    return tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))
