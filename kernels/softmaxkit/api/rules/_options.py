"""The options that are not arrays, and the records that they travel in."""

import inspect
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..._calls import MEAN, NONE, SUM, LossOptions, SampleOptions, StepOptions
from ._shared import as_integer, as_real, refuse, rule

Axis = int | tuple[int, ...] | None

_REDUCTIONS = {"mean": MEAN, "sum": SUM, "none": NONE}


def reduction_code(reduction: str) -> int:
    if not (isinstance(reduction, str) and reduction in _REDUCTIONS):
        refuse("reduction must be 'mean', 'sum' or 'none', got {!r}", reduction)
    return _REDUCTIONS[reduction]


def limits_of(dtype: np.dtype) -> tuple[float, float]:
    """The range of a factor that is to be applied in `dtype`."""
    return float(np.finfo(dtype).tiny), float(1 / np.finfo(dtype).tiny)


@rule
def loss_options(
    limits: tuple[float, float],
    reduction: int,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> LossOptions:
    return LossOptions(
        as_integer("ignore_index", ignore_index),
        fraction("label_smoothing", label_smoothing),
        reduction,
        factor("temperature", temperature, limits),
        math.inf if softcap is None else factor("softcap", softcap, limits),
        factor("z_loss", z_loss, limits) if non_negative("z_loss", z_loss) else 0.0,
    )


# What a loss's options are if they are not given, in the order in which a route takes them.
LOSS_DEFAULTS: dict[str, Any] = {"reduction": "mean"} | {
    name: parameter.default for name, parameter in list(inspect.signature(loss_options).parameters.items())[2:]
}


def in_order(**given: Any) -> tuple[Any, ...]:
    return tuple((LOSS_DEFAULTS | given).values())


@rule
def sample_options(
    limits: tuple[float, float], temperature: float, top_k: int | None, top_p: float | None, min_p: float | None
) -> SampleOptions:
    share = 1.0 if top_p is None else as_real("top_p", top_p)
    if not 0 < share <= 1:
        refuse("top_p must lie in (0, 1], got {}", top_p)
    return SampleOptions(
        factor("temperature", temperature, limits) if non_negative("temperature", temperature) else 0.0,
        0 if top_k is None else max(integer("top_k", top_k, -1), 0),
        share,
        0.0 if min_p is None else fraction("min_p", min_p),
    )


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
    l2 = non_negative("l2", l2)
    if l2 and reduction == "none":
        refuse("l2 must be 0 with reduction='none', since the penalty belongs to no row; got {}", l2)
    return l2


@rule
def non_negative(name: str, value: Any) -> float:
    number = as_real(name, value)
    if not 0 <= number < math.inf:
        refuse("{} must be finite and non-negative, got {}", name, value)
    return number


@rule
def fraction(name: str, value: Any) -> float:
    number = as_real(name, value)
    if not 0 <= number <= 1:
        refuse("{} must lie in [0, 1], got {}", name, value)
    return number


@rule
def factor(name: str, value: Any, limits: tuple[float, float]) -> float:
    number = as_real(name, value)
    if not limits[0] <= number <= limits[1]:
        refuse(
            "{} must be positive and finite, from {:.2g} to {:.2g} in this dtype; got {}",
            name,
            limits[0],
            limits[1],
            value,
        )
    return number


@rule
def integer(name: str, value: Any, minimum: int = -(2**63)) -> int:
    number = as_integer(name, value)
    if number < minimum:
        refuse("{} must be at least {}, got {}", name, minimum, value)
    return number


def class_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, non-negative and ascending. A scalar counts as a row of one class."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list):
        axis = integer("axis", axis)
    return tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))
