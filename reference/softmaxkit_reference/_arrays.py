"""The dtype and `out=` rules, kept apart so that the formulas stay bare."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def floats(values: ArrayLike) -> tuple[Array, np.dtype]:
    """Return the values in the precision they are computed in, and the dtype of the result."""
    array = np.asarray(values)
    # bfloat16 is known by its name, so that ml_dtypes need not be installed.
    is_float = array.dtype.kind == "f" or array.dtype.name == "bfloat16"
    if not (is_float or array.dtype.kind in "biu") or np.ma.isMaskedArray(values):
        raise TypeError(f"expected a plain array of real numbers, got {type(values).__name__} of {array.dtype}")
    dtype = np.dtype(array.dtype.type if is_float else np.float64)
    return array.astype(dtype if dtype.itemsize >= 4 else np.float32, copy=False), dtype


def floats_like(first: Array, name: str, values: ArrayLike) -> Array:
    """A second argument, which has the first one's shape and is computed in its precision."""
    array, _ = floats(values)
    if array.shape != first.shape:
        raise ValueError(f"{name} must have shape {first.shape}, got {array.shape}")
    return array.astype(first.dtype, copy=False)


def divide(values: Array, option: float) -> Array:
    """values / option in the values' dtype, though the option may lie outside that dtype's range."""
    return values if option == 1 else (values / np.float64(option)).astype(values.dtype, copy=False)


def deliver(result: Array, dtype: np.dtype, out: Array | None = None) -> Any:
    """Round the result to `dtype`, into `out` if there is one."""
    if out is None:
        return np.asarray(result, dtype)[()]
    out[...] = result
    return out
