"""Which dtype a result has, and which it is computed in, on every device."""

import functools

import numpy as np

FLOAT16, FLOAT32, FLOAT64, INT64 = map(np.dtype, (np.float16, np.float32, np.float64, np.int64))
# NumPy has no bfloat16. This stands in for it where ml_dtypes' is not at hand, as for a torch tensor.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


@functools.cache
def name_of(dtype: np.dtype) -> str:
    """The same for either byte order, and for either bfloat16."""
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def dtype_named(name: str) -> np.dtype:
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def is_float(dtype: np.dtype) -> bool:
    return name_of(dtype) == "bfloat16" or (dtype.kind == "f" and dtype.itemsize > 1)


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or is_float(dtype)


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


@functools.cache
def result_dtype(dtype: np.dtype) -> np.dtype:
    if name_of(dtype) == "bfloat16":
        return dtype if dtype.isnative else dtype.newbyteorder()
    return np.dtype(f"f{dtype.itemsize}") if is_float(dtype) and dtype.itemsize <= 4 else FLOAT64


@functools.cache
def compute_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if result_dtype(dtype).itemsize <= 4 else FLOAT64
