"""The one definition of an error in units in the last place (ULP).

It imports nothing of this project, so that asv can measure every commit with the same file.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# Stands for a NaN or infinity on one side only. It is finite, since JSON has no infinity.
UNBOUNDED = 1e30


def float_info(dtype: DTypeLike) -> Any:
    """`numpy.finfo`, for bfloat16 too."""
    if str(dtype) == "bfloat16":
        import ml_dtypes

        return ml_dtypes.finfo(ml_dtypes.bfloat16)
    return np.finfo(dtype)


def contract_ulp(dtype: DTypeLike) -> int:
    """The error that softmaxkit allows itself on a CPU. A 16-bit result is computed in float32, and rounded once."""
    return 1 if float_info(dtype).bits == 16 else 8


def oracle_dtype(dtype: DTypeLike) -> np.dtype:
    """The precision in which the reference gives the exact result for this dtype."""
    return np.dtype(np.longdouble if float_info(dtype).bits >= 64 else np.float64)


def has_oracle(dtype: DTypeLike) -> bool:
    """False for float64 where long double is no wider, as on Windows and Apple's processors."""
    return bool(np.finfo(oracle_dtype(dtype)).nmant > float_info(dtype).nmant)


@np.errstate(all="ignore")
def ulp_error(
    actual: ArrayLike, exact: ArrayLike, dtype: DTypeLike | None = None, scale: ArrayLike = 0
) -> NDArray[Any]:
    """Each entry's error, in ULP of `dtype` (by default `actual`'s) at the larger of `|exact|` and `scale`.

    A NaN or an infinity in the wrong place counts as 1e30. An entry whose exact value is below the smallest normal
    number may be 0.

    >>> import numpy as np
    >>> ulp_error(np.float32([1 + 2**-22, np.nan]), [1, 1])
    array([2.e+00, 1.e+30])
    """
    info = float_info(np.asarray(actual).dtype if dtype is None else dtype)
    wide, tiny = oracle_dtype(info.dtype), float(info.tiny)
    actual, exact = np.asarray(actual, wide), np.asarray(exact, wide)
    rounded = exact.astype(info.dtype).astype(np.float64)
    # Long double is slow in any function but the four operations, and in those too on NaN and infinity.
    magnitude = np.fmax(np.abs(rounded), np.abs(np.where(np.isfinite(scale), scale, 0).astype(np.float64)))
    shift = info.nmant + 1 - np.frexp(np.clip(magnitude, tiny, float(info.max)))[1]
    finite = np.isfinite(actual) & np.isfinite(exact)
    gap = np.abs(np.where(finite, actual, 0) - np.where(finite, exact, 0))
    ulps = (gap * np.ldexp(1.0, shift // 2) * np.ldexp(1.0, shift - shift // 2)).astype(np.float64)
    error = np.where(finite, np.minimum(ulps, UNBOUNDED), UNBOUNDED)
    same = (np.isinf(actual) & (actual == rounded)) | (np.isnan(actual) & np.isnan(exact))
    flushed = (actual == 0) & (-tiny < exact) & (exact < tiny)
    return np.where(same | flushed, 0, error).astype(np.float64)
