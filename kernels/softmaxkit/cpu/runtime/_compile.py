"""How every CPU kernel is compiled."""

import functools
from collections.abc import Callable
from typing import Any

import numba

from ..._sources import source_digest
from .. import _numba
from . import _cache, _notice

# Not fastmath=True: `nnan` and `ninf` delete the checks for NaN and infinity, `reassoc` undoes exp's range
# reduction and the compensated sums, and `arcp` and `afn` allow an approximate division.
FASTMATH = frozenset({"contract", "nsz"})

# Without flags of its own, a function takes those of the first caller to compile it, a user's included.
_OPTIONS = {"fastmath": set(FASTMATH), "error_model": "numpy", "no_cfunc_wrapper": True}


def named(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    """Symbols are named after `__qualname__`, and two cached closures with one name would be linked as one."""
    function.__qualname__ = f"softmaxkit_{function.__name__}_{variant}"
    return function


def jit(function: Callable[..., Any], variant: str = "", **options: Any) -> Any:
    """A function for other compiled code to call. A closure needs a `variant` that tells it from its siblings."""
    return _numba.dispatcher(
        named(function, variant), _OPTIONS | {"no_cpython_wrapper": True} | options, linked_only=True
    )


def inlined(function: Callable[..., Any]) -> Any:
    """`jit` for a small function in a hot loop. Unlike inline="always", this keeps the function's own flags."""
    return jit(function, forceinline=True)


class Kernel:
    """A function with one signature, compiled or loaded from disk on first use. It releases the GIL.

    Python calls `entry`, which skips Numba's type dispatch and so trusts its arguments.
    Compiled code calls `function`, or `address` through a `RoutineType`.
    """

    def __init__(self, function: Callable[..., Any], signature: Any, variant: str = "", **options: Any) -> None:
        with _numba.compiling():
            options = _OPTIONS | {"nogil": True} | options
            self.function = _numba.dispatcher(named(function, variant), options, linked_only=False)
            if _cache.load(self.function, signature):
                _notice.note_load()
            else:
                with _notice.noted_compile():
                    self.function.compile(signature)
                _cache.save(self.function, signature)
            self.function.disable_compile()
            self.signature = signature
            self.entry, self.address = _numba.ways_in(self.function)


def kernel(signature: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Kernel]]:
    """Turn a function into a map from NumPy dtypes to its `Kernel`. `signature` gets them as Numba types."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Kernel]:
        source_digest(_cache.folder_of(function))

        @functools.cache
        def specialise(*dtypes: Any) -> Kernel:
            return Kernel(function, signature(*map(numba.from_dtype, dtypes)), **options)

        return specialise

    return decorate
