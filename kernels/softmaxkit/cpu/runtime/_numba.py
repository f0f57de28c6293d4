"""Every private name of Numba that the CPU code uses. A new Numba that moves one needs an edit here alone."""

from numba.core import cgutils, codegen, config
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.np.numpy_support import as_dtype

__all__ = ["TypingError", "as_dtype", "cgutils", "impl_ret_borrowed", "target_features", "tuple_setitem"]


def target_features() -> str:
    """LLVM's list for the processor that Numba compiles for. NUMBA_CPU_NAME=generic empties it."""
    return codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
