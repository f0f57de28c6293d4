"""The one module that imports numba-cuda, and so the one that knows its private names."""

import importlib.metadata
import importlib.util
from typing import Any

import numpy as np
from numba import config
from numba.misc.appdirs import user_cache_dir

SIMULATED: bool = bool(config.ENABLE_CUDASIM)

if not SIMULATED and not importlib.util.find_spec("numba_cuda"):
    raise ImportError(
        "arrays on a GPU need softmaxkit[cuda]: in a clone, run pip install '.[cuda]', or '.[cu12]' for CUDA 12"
    )

if not hasattr(np, "row_stack"):
    # numba-cuda 0.30 looks this alias up at its first compile, and NumPy 2.5 removed it.
    vars(np)["row_stack"] = np.vstack

cuda: Any = importlib.import_module("numba.cuda")

if not SIMULATED:
    from cuda.bindings import nvrtc, nvvm
    from numba.cuda import cgutils, types
    from numba.cuda.core.imputils import RefType, iternext_impl
    from numba.cuda.extending import intrinsic, lower_builtin, models, register_model, type_callable

    __all__ = ["intrinsic", "lower_builtin", "models", "register_model", "type_callable", "types"]

    is_not_null, stack_slot = cgutils.is_not_null, cgutils.alloca_once_value
    declare_function, tuple_type = cgutils.get_or_insert_function, types.BaseTuple.from_types
    # Decorates the code that yields an iterator's next item.
    next_item = iternext_impl(RefType.UNTRACKED)

_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


def is_numba_array(array: Any) -> bool:
    return hasattr(array, "__cuda_ndarray__")


def is_freed(array: Any) -> bool:
    """Numba's context owns an array's memory, and the array refers to it only weakly."""
    try:
        return array.gpu_data.size is None
    except ReferenceError:
        return True


def simulated_array(memory: Any) -> Any:
    """A NumPy array as one of the simulator's device arrays, with no copy."""
    return cuda.devicearray.FakeCUDAArray(memory)


def compiler_version() -> str:
    """Of each tool between Python and PTX."""
    return " ".join([*map(importlib.metadata.version, ("numba", "llvmlite", "numba-cuda")), _nvvm_release()])


def _nvvm_release() -> str:
    """The PTX of an empty module, whose header names NVVM's build. `nvvm.version()` is 2.0 for years of releases."""
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_MODULE, len(_EMPTY_MODULE), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    return ptx.decode()


def oldest_capability() -> tuple[int, int]:
    """The least compute capability that this toolkit compiles for. Raises RuntimeError if a library is missing."""
    _nvvm_release()
    return divmod(min(nvrtc.nvrtcGetSupportedArchs()[1]), 10)


def cache_root() -> str:
    return config.CACHE_DIR or user_cache_dir("numba", False)
