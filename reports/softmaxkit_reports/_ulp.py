"""Errors in units in the last place (ULP) of the exact result."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._workloads import Array

# Stands for a NaN or infinity on one side only. It is finite, since JSON has no infinity.
UNBOUNDED = 1e30


def widen(value: Any) -> Any:
    """A copy of a floating-point array in long double, in which the reference serves as the oracle."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(np.longdouble) if is_float else value


@np.errstate(all="ignore")
def ulp_error(actual: ArrayLike, exact: ArrayLike, dtype: DTypeLike, scale: ArrayLike = 0) -> Array:
    """Each entry's error, in ULP of the larger of the exact value and `scale`."""
    info = np.finfo(np.dtype(dtype))
    actual, exact = np.asarray(actual, np.longdouble), np.asarray(exact, np.longdouble)
    magnitude = np.fmax(np.abs(exact), np.where(np.isfinite(scale), np.abs(scale), 0))
    _, exponent = np.frexp(np.clip(magnitude, info.tiny, info.max))
    error = np.abs(actual - exact) / np.ldexp(np.longdouble(info.eps), exponent - 1)
    same = (actual == exact.astype(dtype)) & np.isinf(actual) | np.isnan(actual) & np.isnan(exact)
    # Below the smallest normal number, anything from 0 up to it will do.
    flushed = (np.abs(exact) < info.tiny) & (np.abs(actual) <= info.tiny)
    return np.where(same | flushed, 0, np.fmin(error, UNBOUNDED)).astype(np.float64)
