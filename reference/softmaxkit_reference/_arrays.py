"""The dtype and `out=` rules, kept apart so that the formulas stay bare."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def floats(values: ArrayLike) -> tuple[Array, np.dtype]:
    """Return the values in the precision they are computed in, and the dtype of the result."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or np.ma.isMaskedArray(values):
        raise TypeError(f"expected a plain array of real numbers, got {type(values).__name__} of {array.dtype}")
    dtype = np.dtype(array.dtype.type if array.dtype.kind == "f" else np.float64)
    return array.astype(np.promote_types(dtype, np.float32), copy=False), dtype


def deliver(result: Array, dtype: np.dtype, out: Array | None = None) -> Any:
    """Round the result to `dtype`, into `out` if there is one."""
    if out is None:
        return np.asarray(result, dtype)[()]
    out[...] = result
    return out
