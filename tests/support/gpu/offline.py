"""Compile the kernels that public calls would launch, with no GPU or driver."""

import functools
import re
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility

from softmaxkit.cuda.runtime import _compile
from softmaxkit.cuda.simulator._host_queue import HostQueue

_ptx = {}


class HostArray:
    """NumPy memory that poses as a GPU array."""

    def __init__(self, array):
        self.array, self.dtype, self.shape = array, array.dtype, array.shape
        self.__cuda_array_interface__ = array.__array_interface__


class PosingQueue(HostQueue):
    def disguise(self, memory):
        return HostArray(memory)


@contextmanager
def launching_on(queue):
    """Send the public functions' work on HostArrays to this queue."""
    with mock.patch("softmaxkit.cuda._transfers.queue_for", lambda arrays: nullcontext(queue)):
        yield queue


def identity(kernel, arguments):
    return kernel.name, _compile.argument_types(arguments)


def ptx_of(kernel, arguments):
    key = identity(kernel, arguments)
    if key not in _ptx:
        # Numba asks the driver for the compute capability whenever it compiles a device function.
        ampere = SimpleNamespace(compute_capability=_compile.PTX_CAPABILITY)
        with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: ampere):
            _ptx[key] = _compile.cached_ptx(kernel, arguments, _compile.PTX_CAPABILITY)
    return _ptx[key]


class RecordingQueue(PosingQueue):
    """Notes each launch and runs nothing. Its memory is all zeros, which every check accepts."""

    def __init__(self):
        super().__init__()
        self.zero(self.mailbox())
        self.launches, self.grids = {}, {}

    def download(self, array):
        return np.zeros_like(super().download(array))

    def prepare(self, kernel, grid, *arguments):
        self.launches[identity(kernel, arguments)] = kernel, arguments
        self.grids[kernel.function.__name__] = grid
        return lambda first_argument=None: None


@functools.cache
def assemble(ptx, architecture):
    """What ptxas reports about a kernel. It comes from the nvidia-cuda-nvcc package or from a CUDA toolkit."""
    ptxas = find_nvidia_binary_utility("ptxas") or "ptxas"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch={architecture}", "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    patterns = {"registers": r"Used (\d+) reg", "stack": r"(\d+) bytes stack", "spills": r"(\d+) bytes spill stores"}
    return {name: max(map(int, re.findall(pattern, report.stderr))) for name, pattern in patterns.items()}
