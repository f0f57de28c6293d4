"""Turn users' device arrays into what the kernels trust, and put results where users asked for them."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ...cuda.formulas._copy import contiguous, copy
from ...cuda.runtime._arrays import FLOATS, ITEMSIZE, DeviceArray, absent
from ...cuda.runtime._queue import Queue
from ...cuda.runtime._toolkit import SIMULATED, cuda
from .._arrays import real_array
from .._devices import on_gpu

if SIMULATED:
    from ...cuda.simulator._host_queue import SimulatorQueue

    def queue_for(arrays: dict[str, Any]) -> AbstractContextManager[Queue]:
        for name, array in arrays.items():
            if not hasattr(array, "__cuda_ndarray__"):
                raise TypeError(f"{name} is on a real GPU, but NUMBA_ENABLE_CUDASIM is set")
        return nullcontext(SimulatorQueue())

    def start_driver() -> None:
        """The simulator needs none."""

else:
    from ...cuda.runtime._driver import start_driver
    from ...cuda.runtime._libraries import queue_for

# These are small, so they may be on the host.
UPLOADED = ("weight", "order")


def to_device(array: Any) -> Any:
    """A copy on the GPU, as a Numba array."""
    start_driver()
    array = np.asarray(array)
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    if array.ndim and array.size:
        # Numba copies through the buffer protocol, which has no bfloat16.
        is_bfloat16 = array.dtype.name == "bfloat16"
        return cuda.to_device(array.view(np.uint16)).view(array.dtype) if is_bfloat16 else cuda.to_device(array)
    # Numba gives a scalar one axis, and the simulator cannot copy an empty array.
    result = cuda.device_array(array.shape, array.dtype)
    if array.size:
        result.copy_to_device(array)
    return result


def to_host(array: Any) -> Any:
    """A NumPy copy of any array on a GPU. bfloat16 becomes float32."""
    with open_queue(array=array) as queue:
        return download(queue, view("array", array))


def download(queue: Queue, array: DeviceArray) -> Any:
    host = queue.download(contiguous(queue, array, "float32" if array.dtype == "bfloat16" else None))
    return host.view(bool) if array.dtype == "bool" else host


def open_queue(**arguments: Any) -> AbstractContextManager[Queue]:
    """The queue of the first argument, once it is clear that all of them are dense and on its GPU."""
    arrays, on_host = {}, None
    for name, value in arguments.items():
        if value is None:
            continue
        if hasattr(value, "tocsr") or "sparse" in str(getattr(value, "layout", "")):
            raise TypeError(
                f"{name} is sparse, and the GPU kernels take dense arrays only; use the CPU, or make it dense"
            )
        if on_gpu(value):
            arrays[name] = value
        elif name not in UPLOADED:
            on_host = on_host or name
    if on_host:
        raise TypeError(
            f"{on_host} is on the host, but {next(iter(arrays), 'another argument')} is on a GPU; "
            "move all the arrays to the same device"
        )
    return queue_for(arrays)


def view(name: str, array: Any) -> DeviceArray:
    """The user's array as it lies in memory."""
    if getattr(array, "is_cuda", False) is True:
        dtype = str(array.dtype).removeprefix("torch.")
        _check_real(name, dtype)
        strides = None if array.is_contiguous() else array.stride()
        return DeviceArray(array.data_ptr(), tuple(array.shape), dtype, array, strides)

    interface = _interface(array)
    # The interface has no name for bfloat16.
    element = np.dtype(array.dtype if "V" in interface["typestr"] else interface["typestr"])
    dtype, address, strides = element.name, interface["data"][0], interface.get("strides")
    _check_real(name, dtype)
    if hasattr(array, "__cuda_ndarray__"):
        # Numba's interface calls a broadcast array contiguous.
        strides = array.strides
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array; fill it first (a logit of -inf masks its class)")
    if not element.isnative or any(offset % element.itemsize for offset in (address, *(strides or ()))):
        raise TypeError(f"{name} is byte-swapped or not aligned to its elements, so a GPU cannot read it")
    strides = tuple(stride // element.itemsize for stride in strides) if strides else None
    return DeviceArray(address, tuple(interface["shape"]), dtype, array, strides)


def _interface(array: Any) -> dict[str, Any]:
    return array.__array_interface__ if SIMULATED else array.__cuda_array_interface__


def _check_real(name: str, dtype: str) -> None:
    if dtype not in ITEMSIZE:
        raise TypeError(f"{name} must hold real numbers of 8 to 64 bits, but its dtype is {dtype}")


def placed(queue: Queue, name: str, array: Any) -> DeviceArray:
    """An argument that may be on the host."""
    if on_gpu(array):
        return view(name, array)
    host = real_array(name, array)
    return queue.upload(np.require(host, host.dtype.name if host.dtype.itemsize <= 8 else "float64", "C"))


def result_dtype(dtype: str) -> str:
    return dtype if dtype in FLOATS else "float64"


def check_shape(name: str, array: DeviceArray, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}")


def writable(name: str, value: Any, shape: tuple[int, ...] | None = None, dtype: str | None = None) -> DeviceArray:
    """An array of floats that is to be changed in place."""
    array = view(name, value)
    if array.dtype not in FLOATS:
        raise TypeError(f"{name} is written in place, so it must hold floats, not {array.dtype}")
    if dtype not in (None, array.dtype):
        raise TypeError(f"{name} has dtype {array.dtype}; expected {dtype}")
    check_shape(name, array, array.shape if shape is None else shape)
    if array.strides and any(n > 1 and stride == 0 for n, stride in zip(array.shape, array.strides, strict=True)):
        raise ValueError(f"{name} is broadcast, so it cannot be written")
    if hasattr(value, "is_cuda"):
        # Autograd then refuses a backward pass that needs the old values.
        sys.modules["torch"].autograd.graph.increment_version(value)
    elif _interface(value)["data"][1]:
        raise ValueError(f"{name} is read-only")
    return array


def out_of_step(a: DeviceArray, b: DeviceArray) -> bool:
    """Whether writing an element of one might change a different element of the other."""
    return a.overlaps(b) and (a.address, a.strides, a.dtype) != (b.address, b.strides, b.dtype)


def destination(queue: Queue, out: DeviceArray | None, source: DeviceArray, *others: DeviceArray) -> DeviceArray:
    """A contiguous array for a result like `source`: `out` itself, where writing to it at once is safe."""
    if out is None or out.strides or out_of_step(out, source) or any(out.overlaps(other) for other in others):
        return queue.empty(source.shape, source.dtype)
    return out


def deliver(queue: Queue, result: DeviceArray, out: DeviceArray | None) -> Any:
    """The user's `out`, filled from `result` if need be, or else `result` in the user's library."""
    if out is None:
        return result.owner
    if result is not out:
        copy(queue, out, result)
    return out.owner


def optional(queue: Queue, name: str, value: Any, shape: tuple[int, ...], dtype: str) -> DeviceArray:
    """A contiguous input of that shape and dtype, or an absent one."""
    if value is None:
        return absent(dtype)
    array = placed(queue, name, value)
    check_shape(name, array, shape)
    return contiguous(queue, array, dtype)
