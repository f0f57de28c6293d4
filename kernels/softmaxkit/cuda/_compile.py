"""From a kernel's Python source to machine code, with a cache on disk. None of it needs a GPU."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import tempfile
from pathlib import Path
from typing import Any

from cuda.bindings import nvjitlink
from numba import config
from numba.cuda import types
from numba.misc.appdirs import user_cache_dir

from ._arrays import DeviceArray
from ._intrinsics import Pointer
from ._queue import Kernel, flatten
from ._toolkit import cuda

Capability = tuple[int, int]
# The paired 16-bit conversions arrived with Ampere, and no kernel uses anything newer.
PTX_CAPABILITY = (8, 0)


def argument_types(arguments: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(f"{a.dtype}*" if isinstance(a, DeviceArray) else type(a).__name__ for a in flatten(arguments))


def _numba_type(argument: Any) -> Any:
    if isinstance(argument, DeviceArray):
        return Pointer(argument.dtype)
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_numba_type(member) for member in argument], type(argument))
    return {int: types.int64, float: types.float64}[type(argument)]


def to_ptx(kernel: Kernel, arguments: tuple[Any, ...], capability: Capability) -> str:
    signature = tuple(_numba_type(argument) for argument in arguments)
    target = min(capability, PTX_CAPABILITY)
    bounds = kernel.max_threads, kernel.min_blocks
    return cuda.compile_ptx(kernel.function, signature, cc=target, launch_bounds=bounds)[0]


def to_cubin(ptx: str, capability: Capability) -> bytes:
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        source = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


@functools.cache
def _cache_folder() -> Path:
    """Named after every kernel source and the compilers, so that no edit or upgrade runs old code."""
    digest = hashlib.sha256(repr((importlib.metadata.version("numba-cuda"), nvjitlink.version())).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return Path(config.CACHE_DIR or user_cache_dir("numba", False), f"softmaxkit-cuda-{digest.hexdigest()[:16]}")


def machine_code(kernel: Kernel, arguments: tuple[Any, ...], capability: Capability) -> bytes:
    identity = repr((kernel.name, argument_types(arguments), capability))
    path = _cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.cubin"
    with contextlib.suppress(OSError):
        return path.read_bytes()
    cubin = to_cubin(to_ptx(kernel, arguments, capability), capability)
    # With nowhere to write, the next process compiles again. The rename keeps others from reading half a file.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(cubin)
        os.replace(draft.name, path)
    return cubin
