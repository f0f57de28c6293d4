"""The border with torch's private names. Each is used only where torch has no public one, and none at import."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_transforming() -> bool:
    """Under torch.func or forward mode."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def has_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def is_making_fx() -> bool:
    """Whether `make_fx` or `torch.export` is recording operations, after the dispatcher or before it."""
    C = torch._C
    if C._len_torch_dispatch_stack() and C._get_dispatch_mode(C._TorchDispatchModeKey.PROXY) is not None:
        return True
    return C._len_torch_function_stack() > 0 and C._dispatch_tls_is_dispatch_key_included(C.DispatchKey.PreDispatch)


def is_stand_in(tensor: Tensor) -> bool:
    """Whether tracing has put this in the place of a real tensor."""
    return type(tensor) in (torch._subclasses.FakeTensor, torch._subclasses.functional_tensor.FunctionalTensor)


def is_batch_of_gradients(upstream: Tensor) -> bool:
    """As a vectorised Jacobian sends them through a backward pass."""
    return torch._C._functorch.is_legacy_batchedtensor(upstream)


def is_zeros_by_flag(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


def keeps_graph() -> bool:
    """Whether the backward pass that is running was asked to retain the graph."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def unpacks_singly() -> bool:
    """An old torch checks all saved tensors at once."""
    return hasattr(torch._C._autograd.SavedTensor, "unpack")


def first_saved_tensors(ctx: Any, count: int) -> Sequence[Any]:
    """`ctx.saved_tensors[:count]`, even if the others have been changed in place."""
    return [saved and saved.unpack() for saved in ctx._raw_saved_tensors[:count]]


def constant_when_compiled(function: _Function) -> _Function:
    """As `torch.compiler.assume_constant_result`, which would take seconds to import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
