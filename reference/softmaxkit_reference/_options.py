"""The ranges of the options, kept apart so that the formulas stay bare."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array


def check(name: str, value: Any, rule: str, holds: Callable[[Any], Any]) -> None:
    try:
        valid = bool(holds(value))
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(f"{name} must be {rule}, got {value!r}")


def check_positive(name: str, value: Any) -> None:
    check(name, value, "a positive, finite number", lambda number: 0 < number < math.inf)


def check_non_negative(name: str, value: Any) -> None:
    check(name, value, "a non-negative, finite number", lambda number: 0 <= number < math.inf)


def check_share(name: str, value: Any) -> None:
    check(name, value, "a number in [0, 1]", lambda number: 0 <= number <= 1)


def weights(name: str, values: ArrayLike | None, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Non-negative numbers of the given shape; ones if there are none. Those too large for the dtype are infinite."""
    array = np.ones(shape, dtype) if values is None else np.asarray(values, dtype)
    if array.shape != shape or not (array >= 0).all():
        raise ValueError(f"{name} must be non-negative and have shape {shape}")
    return array


def mask(where: ArrayLike, shape: tuple[int, ...]) -> Array:
    """`where`, as booleans of the given shape."""
    where = np.asarray(where)
    if where.dtype != bool:
        raise ValueError(f"where must hold booleans, got {where.dtype}")
    try:
        return np.broadcast_to(where, shape)
    except ValueError:
        raise ValueError(f"where has shape {where.shape}, which does not broadcast to {shape}") from None
