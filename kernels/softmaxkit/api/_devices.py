"""Tell host arrays from GPU arrays without importing any GPU library."""

from typing import Any

import numpy as np


def on_gpu(*arrays: Any) -> bool:
    """Whether any of the arrays is a Numba, CuPy or torch array on a CUDA device."""
    for array in arrays:
        if array is None or type(array) is np.ndarray:
            continue
        # A tensor that needs gradients raises when asked for its interface, so ask torch's own flag first.
        if getattr(array, "is_cuda", False) is True:
            return True
        # The simulator's arrays have only the second mark.
        if hasattr(array, "__cuda_array_interface__") or hasattr(array, "__cuda_ndarray__"):
            return True
    return False


def gpu() -> Any:
    """The GPU side of each public function. It is imported on first use, since it loads CUDA."""
    from . import _gpu

    return _gpu
