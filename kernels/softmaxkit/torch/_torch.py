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


def is_watched() -> bool:
    """`is_transforming` or `has_dispatch_mode`, in one call."""
    C = torch._C
    return C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or C._len_torch_dispatch_stack() > 0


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


def direct_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, less the Python that prepares for torch.func and torch.compile.

    Its backward pass, too, skips the Python that chooses between `backward` and `vjp`.
    """
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply
