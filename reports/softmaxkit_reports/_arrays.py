"""The dtypes that the suite knows, and the arrays inside arguments and results."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Call = Callable[[], Any]
Function = Callable[..., Any]

DTYPES = ("float32", "float64")
HALVES = ("float16", "bfloat16")


def numpy_dtype(dtype: DTypeLike) -> np.dtype:
    """NumPy knows the name bfloat16 only once ml_dtypes has been imported."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import_module("ml_dtypes")
    return np.dtype(dtype)


def item_bytes(dtype: str) -> int:
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def cast(value: Any, dtype: DTypeLike, *, copy: bool = False) -> Any:
    """A floating-point array in another precision. Anything else is passed on."""
    is_array = isinstance(value, np.ndarray) and is_float(value.dtype)
    return value.astype(numpy_dtype(dtype), copy=copy) if is_array else value


def as_array(value: Any) -> Array:
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # which torch does not hand to NumPy
        return cast(np.asarray(value.float()), "bfloat16")
    return np.asarray(value)


def arrays(result: Any) -> list[Array]:
    """The arrays in a result, which may be nested in tuples and lists, and hold None."""
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays(part)]
    return [] if result is None else [as_array(result)]
