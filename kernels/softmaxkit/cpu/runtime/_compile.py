"""The compile and cache policy of every CPU kernel."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from ..._sources import source_digest

# Not fastmath=True: `nnan` and `ninf` delete the checks for NaN and infinity, `reassoc` undoes exp's range
# reduction and the compensated sums, and `arcp` and `afn` allow an approximate division.
FASTMATH = frozenset({"contract", "nsz"})

# Read at import, so that an edit made later is never filed under the code that is running.
_SOURCES = source_digest("cpu")


def named(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    """Symbols are named after `__qualname__`, and two cached closures with one name would be linked as one."""
    function.__qualname__ = f"softmaxkit_{function.__name__}_{variant}"
    return function


def jit(function: Callable[..., Any], variant: str = "", **options: Any) -> Any:
    """A function for other compiled code to call. A closure needs a `variant` that tells it from its siblings."""
    # Without flags of its own, a function takes those of the first caller to compile it, a user's included.
    settings = {"fastmath": set(FASTMATH), "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    return numba.njit(**settings | options)(named(function, variant))


def inlined(function: Callable[..., Any]) -> Any:
    """`jit` for a small function in a hot loop. Unlike inline="always", this keeps the function's own flags."""
    return jit(function, forceinline=True)


class Kernel:
    """A function with one signature, compiled or loaded from disk on first use. It releases the GIL.

    Python calls `entry`, which skips Numba's type dispatch and so trusts its arguments.
    Compiled code calls `function`, or `address` through a `RoutineType`.
    """

    def __init__(self, function: Callable[..., Any], signature: Any, variant: str = "", **options: Any) -> None:
        if numba.config.DISABLE_JIT:
            raise RuntimeError("softmaxkit's kernels must be compiled, but NUMBA_DISABLE_JIT is set")
        self.function = jit(function, variant, **{"nogil": True, "no_cpython_wrapper": False} | options)
        # Without a source file, as in a frozen program, Numba finds no place for a cache.
        with suppress(RuntimeError):
            self.function._cache = _Cache(self.function, signature)
        self.entry: Callable[..., Any] = self.function.compile(signature)
        self.function.disable_compile()
        compiled = self.function.overloads[signature.args]
        self.address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def kernel(signature: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Kernel]]:
    """Turn a function into a map from NumPy dtypes to its `Kernel`. `signature` gets them as Numba types."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Kernel]:
        # Now, for the same reason as `_SOURCES`.
        source_digest(function.__module__.split(".")[1])

        @functools.cache
        def specialise(*dtypes: Any) -> Kernel:
            return Kernel(function, signature(*map(numba.from_dtype, dtypes)), **options)

        return specialise

    return decorate


class _ReadOnlyLocator(caching.InTreeCacheLocator):
    """The last resort: an image's cache can be read even where nothing can be written."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _Cache(caching.FunctionCache):
    """Numba's cache, with a file for each state of the sources, signature and target.

    Numba's own key covers only the function's file, so it would run old code after an edit elsewhere.
    It also numbers the entries of a shared index, so that racing processes can swap them.
    """

    _impl_class = _CacheImpl

    def __init__(self, dispatcher: Any, signature: Any) -> None:
        super().__init__(dispatcher.py_func)
        target = dispatcher.targetctx.codegen().magic_tuple()
        sources = _SOURCES, source_digest(dispatcher.py_func.__module__.split(".")[1])
        identity = sources, str(signature), target, numba.__version__, sys.version, numba.config.OPT
        self._key = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        name = f"{self._impl.filename_base}-{self._key}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, self._key)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return self._key

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole library and scipy.linalg, which only a compile needs.
        rtsys.initialize(context)
        # A damaged or unreadable file is a miss.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, data: Any) -> None:
        # A full disk or another user's files must not fail the call.
        with suppress(OSError):
            # Start the index anew, in case it is damaged.
            self.flush()
            super().save_overload(signature, data)
