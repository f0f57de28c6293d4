"""From a kernel's Python source to PTX, with a cache on disk.

The driver assembles the PTX. Numba's linker would keep shuffles as calls on sm_80, which makes registers spill.
"""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any

from ..._cache_files import read_cached, write_cached
from ..._sources import source_digest
from .._tuning import PTX_CAPABILITY, Capability
from ._arrays import DeviceArray
from ._pointer_type import DevicePointerType
from ._queue import Kernel, flatten
from ._toolkit import cache_root, compiler_version, cuda, tuple_type, types


def argument_types(arguments: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(f"{a.dtype}*" if isinstance(a, DeviceArray) else type(a).__name__ for a in flatten(arguments))


def _numba_type(argument: Any) -> Any:
    if isinstance(argument, DeviceArray):
        return DevicePointerType(argument.dtype)
    if isinstance(argument, tuple):
        return tuple_type([_numba_type(member) for member in argument], type(argument))
    return {int: types.int64, float: types.float64}[type(argument)]


def to_ptx(kernel: Kernel, arguments: tuple[Any, ...], capability: Capability) -> str:
    signature = tuple(_numba_type(argument) for argument in arguments)
    bounds = kernel.max_threads, kernel.min_blocks
    ptx, _ = cuda.compile_ptx(kernel.function, signature, cc=capability, launch_bounds=bounds)
    # A driver refuses PTX that is labelled newer than itself, and the kernels use nothing newer than CUDA 12.0's.
    return re.sub(r"(?m)^\.version .*$", ".version 8.0", ptx, count=1)


@functools.cache
def _cache_folder() -> Path:
    """Named after every kernel source and the compiler, so that no edit or upgrade runs old code."""
    digest = hashlib.sha256(compiler_version().encode())
    digest.update(source_digest("cuda"))
    return Path(cache_root(), f"softmaxkit-cuda-{digest.hexdigest()[:16]}")


def cached_ptx(kernel: Kernel, arguments: tuple[Any, ...], capability: Capability) -> str:
    target = min(capability, PTX_CAPABILITY)
    identity = repr((kernel.name, argument_types(arguments), target))
    folders, name = [_cache_folder()], f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.ptx"
    if (stored := read_cached(folders, name)) is not None:
        return stored.decode()
    ptx = to_ptx(kernel, arguments, target)
    write_cached(folders, name, ptx.encode())
    return ptx
