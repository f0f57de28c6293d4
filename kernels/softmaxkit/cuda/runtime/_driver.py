"""The queue for a real GPU. It calls the driver itself, which skips Numba's typing of every launch's arguments."""

import ctypes
import functools
import re
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from .._tuning import DEFAULT_SHARED_BYTES, PTX_CAPABILITY, Tuning
from ._arrays import ITEMSIZE, DeviceArray
from ._compile import cached_ptx
from ._queue import Grid, Kernel, Launch, Queue, flatten, storage_dtype
from ._toolkit import cuda

SUCCESS = driver.CUresult.CUDA_SUCCESS
# The words that tell cuLaunchKernel where one packed buffer of parameters lies.
END, BUFFER_POINTER, BUFFER_SIZE = 0, 1, 2
HEADER_WORDS = 6


def checked(reply: tuple[Any, ...]) -> Any:
    """The result of a driver call."""
    if reply[0] != SUCCESS:
        raise RuntimeError(f"the CUDA driver reported {reply[0].name}")
    return reply[-1]


@functools.cache
def start_driver() -> None:
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:
        raise RuntimeError(
            "no CUDA driver or GPU was found. Install NVIDIA's driver, or use NumPy arrays to run on the CPU"
        ) from error


class Device:
    """A GPU's primary context, which Numba, CuPy and torch all use, and the kernels loaded into it."""

    def __init__(self, index: int) -> None:
        start_driver()
        handle = checked(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(driver.cuDeviceGetAttribute(code, handle))

        self.index = index
        self.capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        shared_bytes = max(attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), DEFAULT_SHARED_BYTES)
        self.tuning = Tuning(attribute("MULTIPROCESSOR_COUNT"), shared_bytes)
        self.context = checked(driver.cuDevicePrimaryCtxRetain(handle))
        self.functions: dict[tuple[Any, ...], tuple[Any, struct.Struct]] = {}
        self.threads = threading.local()

    def load(self, kernel: Kernel, arguments: tuple[Any, ...]) -> tuple[Any, struct.Struct]:
        """The kernel's handle, and the layout of its parameters."""
        flat = flatten(arguments)
        if self.capability < PTX_CAPABILITY and any(getattr(a, "dtype", "").endswith("float16") for a in flat):
            raise TypeError("float16 and bfloat16 need a GPU of compute capability 8.0 or later")
        with cuda.gpus[self.index]:
            ptx = cached_ptx(kernel, arguments, self.capability)
        module = checked(driver.cuModuleLoadData(ptx.encode() + b"\0"))
        (entry,) = re.findall(r"\.entry (\w+)", ptx)
        function = checked(driver.cuModuleGetFunction(module, entry.encode()))
        if self.tuning.shared_bytes > DEFAULT_SHARED_BYTES:
            # Only a permission: each launch still takes what its grid asks for.
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, self.tuning.shared_bytes))
        return function, struct.Struct("q" * HEADER_WORDS + "".join("d" if type(a) is float else "q" for a in flat))


device = functools.cache(Device)


def device_holding(address: int) -> int:
    """The GPU whose memory that is. An empty array has no address, and belongs to the current one."""
    start_driver()
    if not address:
        return cuda.get_current_device().id
    return checked(
        driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    )


class _Mailbox:
    """Pinned host memory, and the event that says when it has been written. Each Python thread has its own."""

    def __init__(self) -> None:
        address = int(checked(driver.cuMemHostAlloc(8, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
        self.array = DeviceArray(int(checked(driver.cuMemHostGetDevicePointer(address, 0))), (), "float64")
        self.value = ctypes.c_double.from_address(address)
        self.event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._release = [(driver.cuEventDestroy, self.event), (driver.cuMemFreeHost, address)]

    def __del__(self) -> None:
        for release, resource in self._release:
            release(resource)

    def read(self) -> float:
        checked(driver.cuEventSynchronize(self.event))
        return self.value.value


class DriverQueue(Queue):
    """Use it in a `with` block, which makes its device current. A subclass for each library supplies the memory."""

    def __init__(self, device_index: int, stream: int) -> None:
        self.device, self.stream = device(device_index), stream
        self.tuning, self._uses_mailbox = self.device.tuning, False

    def __enter__(self) -> "DriverQueue":
        checked(driver.cuCtxPushCurrent(self.device.context))
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if error_type and self._uses_mailbox:
            # A kernel may be yet to write the mailbox, which the next call takes over, and this thread's end frees.
            driver.cuStreamSynchronize(self.stream)
        driver.cuCtxPopCurrent()

    def prepare(self, kernel: Kernel, grid: Grid, *arguments: Any) -> Launch:
        flat = flatten(arguments)
        key = (kernel, *[a.dtype if type(a) is DeviceArray else type(a) for a in flat])
        if (loaded := self.device.functions.get(key)) is None:
            loaded = self.device.functions[key] = self.device.load(kernel, arguments)
        function, layout = loaded

        words = (ctypes.c_int64 * (HEADER_WORDS + len(flat)))()
        start = ctypes.addressof(words)
        header = (
            BUFFER_POINTER,
            start + 8 * HEADER_WORDS,
            BUFFER_SIZE,
            start + 8 * (HEADER_WORDS - 1),
            END,
            8 * len(flat),
        )
        layout.pack_into(words, 0, *header, *[a.address if type(a) is DeviceArray else a for a in flat])
        blocks, threads, shared_bytes = grid

        # The default keeps the arrays, and so their memory, for as long as the launch can be repeated.
        def launch(first_argument: int | None = None, _arrays: list[Any] = flat) -> None:
            if first_argument is not None:
                words[HEADER_WORDS] = first_argument
            checked(driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, self.stream, 0, start))

        return launch

    def zero(self, array: DeviceArray) -> None:
        if array.size:
            checked(driver.cuMemsetD8Async(array.address, 0, array.size * ITEMSIZE[array.dtype], self.stream))

    def upload(self, host: Any) -> DeviceArray:
        array = self.scratch(host.shape, host.dtype.name)
        if host.size:
            checked(driver.cuMemcpyHtoDAsync(array.address, host.ctypes.data, host.nbytes, self.stream))
            # The host's memory may be pinned, and then the copy has not begun yet.
            checked(driver.cuStreamSynchronize(self.stream))
        return array

    def download(self, array: DeviceArray) -> Any:
        host = np.empty(array.shape, storage_dtype(array.dtype))
        if host.size:
            checked(driver.cuMemcpyDtoHAsync(host.ctypes.data, array.address, host.nbytes, self.stream))
            checked(driver.cuStreamSynchronize(self.stream))
        return host

    def _own_mailbox(self) -> _Mailbox:
        if not hasattr(self.device.threads, "mailbox"):
            self.device.threads.mailbox = _Mailbox()
        return self.device.threads.mailbox

    def mailbox(self) -> DeviceArray:
        self._uses_mailbox = True
        return self._own_mailbox().array

    def post(self) -> Callable[[], float]:
        mailbox = self._own_mailbox()
        checked(driver.cuEventRecord(mailbox.event, self.stream))
        return mailbox.read

    def order(self, earlier: int, later: int) -> None:
        """Let the `later` stream go on only once the `earlier` has finished what it holds now."""
        event = self._own_mailbox().event
        checked(driver.cuEventRecord(event, earlier))
        checked(driver.cuStreamWaitEvent(later, event, 0))
