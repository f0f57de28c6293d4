"""Where compiled kernels are kept, and under what name.

Numba's own cache would not do. Its key covers only the function's file, so it runs old code after an edit elsewhere.
It has no checksum, so a damaged file crashes the process. And racing processes can swap the entries of its index.
"""

import hashlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba

from ..._cache_files import read_cached, write_cached
from ..._sources import source_digest
from .. import _numba, _tuning

source_digest("cpu")
_usable = True


def folder_of(function: Any) -> str:
    """The folder of the package that defines a function."""
    return function.__module__.removeprefix("softmaxkit.").partition(".")[0]


def load(function: Any, signature: Any) -> bool:
    """Give a dispatcher its machine code, if that is on disk."""
    with _unless_numba_changed():
        if _usable and (dumped := read_cached(_folders(), _file_name(function, signature))):
            _numba.load_compiled(function, dumped)
            return True
    return False


def save(function: Any, signature: Any) -> None:
    with _unless_numba_changed():
        if _usable:
            write_cached(_folders(), _file_name(function, signature), _numba.dump_compiled(function))


def _folders() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "softmaxkit")
    # A frozen program may be unpacked anew for each run.
    if not getattr(sys, "frozen", False):
        yield Path(__file__).parents[2] / "__pycache__"
    yield Path(_numba.user_cache_folder(), "softmaxkit")


def _file_name(function: Any, signature: Any) -> str:
    source = function.py_func
    place = source.__module__, source.__qualname__, source.__code__.co_firstlineno
    sources = source_digest("cpu"), source_digest(folder_of(source))
    identity = place, sources, str(signature), _tuning.PROCESSOR, _numba.compiler_identity(), sys.version
    return f"{source.__name__}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}.nbc"


@contextmanager
def _unless_numba_changed() -> Iterator[None]:
    """Damaged and unwritable files raise nothing, so an error here comes from Numba's private parts."""
    global _usable
    try:
        yield
    except Exception as error:
        _usable = False
        warnings.warn(
            f"softmaxkit cannot cache its kernels with Numba {numba.__version__}, so every process will compile them "
            f"again ({type(error).__name__}: {error}). Upgrade softmaxkit, or install an older Numba",
            RuntimeWarning,
            stacklevel=1,
        )
