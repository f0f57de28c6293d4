"""The one place that imports `numba.cuda`."""

import importlib.util
from typing import Any

import numpy as np
from numba import config

SIMULATED: bool = bool(config.ENABLE_CUDASIM)

if not SIMULATED and not importlib.util.find_spec("numba_cuda"):
    raise ImportError("arrays on a GPU need the cuda extra: pip install 'softmaxkit[cuda]'")

if not hasattr(np, "row_stack"):
    # numba-cuda 0.30 looks this alias up at its first compile, and NumPy 2.5 removed it.
    vars(np)["row_stack"] = np.vstack

cuda: Any = importlib.import_module("numba.cuda")
