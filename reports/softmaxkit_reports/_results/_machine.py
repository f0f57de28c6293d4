"""Describe the machine and the software that a run used."""

import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import numba
from llvmlite import binding

import softmaxkit

from .._errors import UsageError, require
from ._records import Machine, Results

_PACKAGES = (
    "numba",
    "llvmlite",
    "numpy",
    "scipy",
    "scikit-learn",
    "torch",
    "jax",
    "onnxruntime",
    "numba-cuda",
    "liger-kernel",
)


def new_results(command: str, gpu: str = "") -> Results:
    versions = {"softmaxkit": softmaxkit.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    machine = Machine(
        cpu=_processor(),
        cores=numba.config.NUMBA_DEFAULT_NUM_THREADS,
        target=numba.config.CPU_NAME or binding.get_host_cpu_name(),
        system=f"{platform.system()} {platform.machine()}",
        gpu=gpu,
        versions=versions,
    )
    return Results(command, datetime.now(UTC).isoformat(timespec="seconds"), machine)


def gpu_name() -> str:
    from numba import config, cuda

    if config.ENABLE_CUDASIM:
        return "Numba's simulator"
    require("cuda", "numba_cuda")
    if not cuda.is_available():
        raise UsageError("--backend cuda needs an NVIDIA GPU and its driver, and none was found")
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()
