"""Errors in units in the last place (ULP) of the exact result."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._operations._workloads import Array

# Stands for a NaN or infinity on one side only. It is finite, since JSON has no infinity.
UNBOUNDED = 1e30


def oracle_dtype(dtype: str) -> np.dtype:
    """The precision in which the reference gives the exact result for this dtype."""
    return np.dtype(np.longdouble if dtype == "float64" else np.float64)


def has_oracle(dtype: str) -> bool:
    """False for float64 where long double is no wider, as on Windows and Apple's processors."""
    return bool(np.finfo(oracle_dtype(dtype)).eps < np.finfo(dtype).eps)


def widen(value: Any, dtype: str) -> Any:
    """A copy of a floating-point array in the oracle's precision. Anything else is passed on."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(oracle_dtype(dtype)) if is_float else value


@np.errstate(all="ignore")
def ulp_error(actual: ArrayLike, exact: ArrayLike, dtype: str, scale: ArrayLike = 0) -> Array:
    """Each entry's error, in ULP of the larger of the exact value and `scale`."""
    info, wide = np.finfo(dtype), oracle_dtype(dtype)
    actual, exact = np.asarray(actual, wide), np.asarray(exact, wide)
    magnitude = np.fmax(np.abs(exact), np.where(np.isfinite(scale), np.abs(scale), 0))
    _, exponent = np.frexp(np.clip(magnitude, info.tiny, info.max))
    error = np.abs(actual - exact) / np.ldexp(wide.type(info.eps), exponent - 1)
    same = (np.isinf(actual) & (actual == exact.astype(dtype))) | (np.isnan(actual) & np.isnan(exact))
    # Below the smallest normal number, anything from 0 up to it will do.
    flushed = (np.abs(exact) < info.tiny) & (np.abs(actual) <= info.tiny)
    return np.where(same | flushed, 0, np.fmin(error, UNBOUNDED)).astype(np.float64)
