"""Tensors as the array functions take them, and their results as tensors. Nothing is copied."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ..api import BFLOAT16

# Asking for these is much quicker than asking whether something is a tensor.
_NUMPY = (np.ndarray, np.generic)


class _Exported:
    """`Tensor.numpy` would mark the caller's storage as not resizable, for good, and `Tensor.__dlpack__` is slow."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self.tensor)


def as_array(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    # torch can negate a view, or make zeros, by a flag alone.
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    elif not tensor.data_ptr() and tensor.numel():
        if not tensor._is_zerotensor():
            raise ValueError(f"softmaxkit.torch cannot read a tensor of shape {tuple(tensor.shape)} with no storage")
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_cuda:
        return tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(_Exported(tensor.view(torch.int16))).view(BFLOAT16)
    try:
        return np.from_dlpack(_Exported(tensor))
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"softmaxkit.torch cannot read a tensor of dtype {tensor.dtype} on {tensor.device}") from error


def as_tensor(result: Any) -> Tensor:
    if not isinstance(result, _NUMPY):
        return result.contiguous()
    result = np.asarray(result, order="C")
    if result.dtype.names:
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(result)
