"""What a tensor must be for the kernels to read it, and the dtypes that a call works in."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._torch import is_stand_in

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, torch.float64, *HALVES)
# The types of options that need no second look. Asking for these is much quicker than asking for a tensor.
_PLAIN_TYPES = (float, int, str, type(None))
PLAIN = frozenset(_PLAIN_TYPES)


def are_plain(*options: Any) -> bool:
    """torch 2.7 can compile neither a look into `PLAIN`, nor `isinstance` with a union of types."""
    for option in options:  # noqa: SIM110  (a generator takes twice as long)
        if type(option) not in _PLAIN_TYPES:
            return False
    return True


def check_tensor(name: str, value: Any) -> None:
    if type(value) is not Tensor:
        _check_class(name, value)
    if value.is_nested:
        raise TypeError(f"{name} is a nested tensor, which softmaxkit.torch cannot read; pass its dense rows")
    if value.layout != torch.strided:
        raise TypeError(f"{name} has layout {value.layout}, which softmaxkit.torch cannot read; pass {name}.to_dense()")


def _check_class(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        if isinstance(value, torch.fx.Proxy):
            raise TypeError("torch.fx.symbolic_trace cannot enter softmaxkit.torch; use torch.export or torch.fx.wrap")
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    # Such a class keeps its values elsewhere, and its own data pointer is null or misleading.
    wraps = type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if wraps and not value.is_nested and not is_stand_in(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}, a tensor subclass whose values softmaxkit.torch cannot read from "
            "its storage; pass a plain tensor, such as a DTensor's to_local() or full_tensor()"
        )


def check_float(name: str, dtype: Any) -> None:
    if dtype not in FLOATS:
        raise TypeError(f"{name} must have a real floating-point dtype of 16, 32 or 64 bits, got {dtype}")


def as_scalar(name: str, value: Any) -> Any:
    """An option that is a tensor, with no dims. Any other as it is."""
    if not isinstance(value, Tensor):
        return value
    if value.numel() != 1:
        raise ValueError(f"{name} must be one number, but it is a tensor of shape {tuple(value.shape)}")
    return value.reshape(())


def plain_number(name: str, value: Any) -> Any:
    """An option as a kernel takes it. torch.compile cannot read a tensor, so an operator does that when it runs."""
    if not isinstance(value, Tensor):
        return value
    number = as_scalar(name, value.detach())
    return number if is_dynamo_compiling() else number.item()


def numbers_as_tensor(value: Any) -> Tensor:
    """A number, or a list, an array or a tensor of them."""
    if isinstance(value, (int, float)):
        # torch.as_tensor would fix a traced number at the value that it has now.
        return torch.ones((), dtype=torch.int64 if isinstance(value, int) else torch.float64, device="cpu") * value
    if isinstance(value, (list, tuple)) and value:
        return torch.stack([numbers_as_tensor(each) for each in value])
    return value if isinstance(value, Tensor) else torch.as_tensor(value, device="cpu")


def is_learned(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def savable(tensor: Tensor | None) -> Tensor | None:
    """torch will not save for a backward pass what was made in inference mode, as a teacher's logits may be."""
    return tensor if tensor is None or is_dynamo_compiling() or not tensor.is_inference() else tensor.clone()


def result_dtype(name: str, tensor: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    """`dtype` if it is given, else the tensor's. Autocast keeps softmax and losses in float32."""
    if dtype is not None:
        check_float("the result", dtype)
        return dtype
    if (dtype := tensor.dtype) in HALVES:
        return torch.float32 if is_autocasting(tensor) else dtype
    if dtype not in FLOATS:
        check_float(name, dtype)
    return dtype


def is_autocasting(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Much quicker than `to` when there is nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALVES else tensor


def compute_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.dtype in HALVES else tensor.dtype
