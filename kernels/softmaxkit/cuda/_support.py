"""Whether the kernels can run on a GPU. This module imports without numba-cuda, for callers that have another way."""

import functools

from ._tuning import PTX_CAPABILITY, Capability


@functools.cache
def has_kernels(dtype: str, capability: Capability) -> bool:
    """For floats of the dtype with that name, on an NVIDIA GPU of that compute capability."""
    try:
        from .runtime._toolkit import SIMULATED, oldest_capability

        compiles = not SIMULATED and capability >= oldest_capability()
    except (ImportError, RuntimeError):
        return False
    return compiles and (
        dtype in ("float32", "float64") or (dtype.endswith("float16") and capability >= PTX_CAPABILITY)
    )
