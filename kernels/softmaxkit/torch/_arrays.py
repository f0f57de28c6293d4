"""Tensors as the array functions take them, and their results as tensors. Nothing is copied."""

from typing import Any

import numpy as np
import torch
from numpy import from_dlpack, ndarray
from torch import Tensor, bfloat16, from_numpy
from torch.utils.dlpack import to_dlpack

from ..api import BFLOAT16
from ._arguments import widened
from ._torch import is_zeros_by_flag


class _Exported(list[Tensor]):
    """`Tensor.numpy` would mark the caller's storage as not resizable, for good, and `Tensor.__dlpack__` is slow.

    A list of one tensor is made without running any Python. NumPy 2.0 would unpack a tuple.
    """

    __slots__ = ()

    def __dlpack__(self, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None) -> Any:
        return to_dlpack(self[0])


def ordinary_array(tensor: Tensor) -> Any:
    """`as_array`, for float32 or float64 on the CPU."""
    return from_dlpack(_Exported((tensor,))) if tensor.data_ptr() and not tensor.is_neg() else as_array(tensor)


def as_array(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    # torch can negate a view, or make zeros, by a flag alone.
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    elif not tensor.data_ptr() and tensor.numel():
        if not is_zeros_by_flag(tensor):
            raise ValueError(f"softmaxkit.torch cannot read a tensor of shape {tuple(tensor.shape)} with no storage")
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_cuda:
        return tensor.detach()
    if tensor.dtype is bfloat16:
        return from_dlpack(_Exported((tensor.view(torch.int16),))).view(BFLOAT16)
    try:
        return from_dlpack(_Exported((tensor,)))
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"softmaxkit.torch cannot read a tensor of dtype {tensor.dtype} on {tensor.device}") from error


def as_numbers(option: Tensor) -> Any:
    """A number, or an array on the host."""
    return as_array(widened(option).cpu()) if option.ndim else option.item()


def as_tensor(result: Any) -> Tensor:
    if type(result) is not ndarray:
        if not isinstance(result, np.generic):
            return result
        result = np.asarray(result)
    if result.dtype.names:
        return from_numpy(result.view(np.int16)).view(bfloat16)
    return from_numpy(result)
