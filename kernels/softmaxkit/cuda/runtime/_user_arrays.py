"""From a torch, CuPy or Numba array, or any other with the CUDA array interface, to a description of its memory."""

import sys
from typing import Any

import numpy as np

from ..._calls import Form
from ..._dtypes import dtype_named
from ._arrays import ITEMSIZE, DeviceArray
from ._toolkit import SIMULATED, is_numba_array


def is_tensor(value: Any) -> bool:
    return getattr(value, "is_cuda", False) is True


def admit(name: str, value: Any) -> tuple[DeviceArray, Form]:
    array, writable = (_tensor(name, value), True) if is_tensor(value) else _by_interface(name, value)
    strides = tuple(stride * ITEMSIZE[array.dtype] for stride in array.all_strides)
    return array, Form(array.shape, strides, dtype_named(array.dtype), writable)


def mark_written(*arrays: DeviceArray | None) -> None:
    """Autograd then refuses a backward pass that needs the old values."""
    for array in arrays:
        if array is not None and is_tensor(array.owner):
            sys.modules["torch"].autograd.graph.increment_version(array.owner)


def _tensor(name: str, tensor: Any) -> DeviceArray:
    dtype = str(tensor.dtype).removeprefix("torch.")
    _check_real(name, dtype)
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor, whose rows differ in length; pad it first")
    if tensor.is_neg():
        raise TypeError(f"{name} is a view whose memory holds the negated values; pass {name}.resolve_neg()")
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    # A view into memory that is not there has its offset as its address.
    if tensor.numel() and address <= tensor.storage_offset() * ITEMSIZE[dtype]:
        raise _has_no_memory(name, tensor)
    return DeviceArray(address, tuple(tensor.shape), dtype, tensor, None if tensor.is_contiguous() else tensor.stride())


def _by_interface(name: str, value: Any) -> tuple[DeviceArray, bool]:
    if SIMULATED and not is_numba_array(value):
        raise TypeError(f"{name} is on a real GPU, but NUMBA_ENABLE_CUDASIM is set")
    interface = value.__array_interface__ if SIMULATED else value.__cuda_array_interface__
    # The interface has no name for bfloat16.
    element = np.dtype(value.dtype if "V" in interface["typestr"] else interface["typestr"])
    _check_real(name, element.name)
    # Numba's interface calls a broadcast array contiguous.
    (address, read_only), strides = (
        interface["data"],
        value.strides if is_numba_array(value) else interface.get("strides"),
    )
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array; fill it first (a logit of -inf masks its class)")
    if not element.isnative or any(offset % element.itemsize for offset in (address, *(strides or ()))):
        raise TypeError(f"{name} is byte-swapped or not aligned to its elements, so a GPU cannot read it")
    strides = tuple(stride // element.itemsize for stride in strides) if strides else None
    array = DeviceArray(address, tuple(interface["shape"]), element.name, value, strides)
    if array.size and not address:
        raise _has_no_memory(name, value)
    return array, not read_only


def _has_no_memory(name: str, value: Any) -> TypeError:
    """A null address would pass for an argument that was left out."""
    return TypeError(
        f"{name} is a {type(value).__name__} with no memory of its own, so the GPU kernels cannot read it; "
        "pass a plain array, such as a DTensor's to_local() or full_tensor()"
    )


def _check_real(name: str, dtype: str) -> None:
    if dtype not in ITEMSIZE:
        raise TypeError(f"{name} must hold real numbers of 8 to 64 bits, but its dtype is {dtype}")
