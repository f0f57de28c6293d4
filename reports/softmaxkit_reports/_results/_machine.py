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

from ._records import Machine, Results

_PACKAGES = ("numba", "llvmlite", "numpy", "scipy", "scikit-learn", "torch", "jax", "numba-cuda")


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


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()
