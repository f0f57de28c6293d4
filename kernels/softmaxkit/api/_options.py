"""Checks of scalar options, and the results and errors that every device shares."""

import math
import operator
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

Axis = int | tuple[int, ...] | None

DEFAULT_IGNORE_INDEX = -100


class LinearGradient(NamedTuple):
    """The result of `linear_cross_entropy_grad`. `db` and `dX` are None where absent."""

    loss: Any
    dW: Any
    db: Any
    dX: Any


class LossOptions(NamedTuple):
    """The options of every loss. The arrays are as the caller gave them, since their checks depend on the device."""

    weight: Any
    sample_weight: Any
    ignore_index: int
    label_smoothing: float
    reduction: str


class StepOptions(NamedTuple):
    lr: float
    l2: float
    momentum: float
    nesterov: bool


def loss_options(
    weight: Any, sample_weight: Any, ignore_index: int, label_smoothing: float, reduction: str
) -> LossOptions:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    smoothing = non_negative("label_smoothing", label_smoothing)
    if smoothing > 1:
        raise ValueError(f"label_smoothing must lie in [0, 1], got {label_smoothing}")
    return LossOptions(weight, sample_weight, integer("ignore_index", ignore_index), smoothing, reduction)


def step_options(lr: float, l2: float, momentum: float, nesterov: bool) -> StepOptions:
    lr, l2, momentum = non_negative("lr", lr), non_negative("l2", l2), non_negative("momentum", momentum)
    if lr * l2 >= 2:
        raise ValueError(f"lr * l2 must be below 2, or the penalty alone makes the weights grow; got {lr} * {l2}")
    if nesterov and not momentum:
        raise ValueError("nesterov=True needs a momentum above 0")
    return StepOptions(lr, l2, momentum, bool(nesterov))


def penalty(l2: float, reduction: str) -> float:
    l2 = non_negative("l2", l2)
    if l2 and reduction == "none":
        raise ValueError(f"l2 must be 0 with reduction='none', since the penalty belongs to no row; got {l2}")
    return l2


def non_negative(name: str, value: float) -> float:
    try:
        valid = 0 <= value < math.inf
    except TypeError:
        raise TypeError(f"{name} must be a real number, got {value!r}") from None
    if not valid:
        raise ValueError(f"{name} must be finite and non-negative, got {value}")
    return float(value)


def integer(name: str, value: int, minimum: int = -(2**63)) -> int:
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not minimum <= value < 2**63:
        raise ValueError(f"{name} must be at least {minimum} and fit in 64 bits, got {value}")
    return value


def class_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, non-negative and ascending. A scalar counts as a row of one class."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list):
        axis = integer("axis", axis)
    return tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))


def is_distribution(target_shape: tuple[int, ...], logits_shape: tuple[int, ...], ignore_index: int) -> bool:
    """Tell distributions from labels, by shape alone."""
    if target_shape == logits_shape[:-1]:
        return False
    if target_shape != logits_shape:
        raise ValueError(
            f"target has shape {target_shape}; expected labels of shape {logits_shape[:-1]} "
            f"or distributions of shape {logits_shape}"
        )
    if ignore_index >= 0:
        raise ValueError(f"ignore_index={ignore_index} applies to labels, but target holds distributions")
    return True


def bad_entry(name: str, value: Any, position: tuple[int, ...], rule: str) -> ValueError:
    """The error for one bad entry of an array, such as `target[3] is 7; labels must lie in [0, 5)`."""
    index = f"[{', '.join(str(int(i)) for i in position)}]" if position else ""
    return ValueError(f"{name}{index} is {value}; {rule}")


def divergence(step: int) -> FloatingPointError:
    return FloatingPointError(
        f"the loss is not finite at step {step}, which was not applied. "
        "Lower lr, scale the features, and check X, W and b for NaN and infinity"
    )
