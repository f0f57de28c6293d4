"""Which of three routes a call takes, and all else that has to be asked of torch's private parts.

An ordinary call runs a kernel directly. Under torch.compile or a dispatch mode it runs the kernel as an operator, which
they can see. Where torch has to look inside the call, or there is no kernel, it is composed of torch's own operations.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

# The tensors that tracing puts in the place of real ones.
STAND_INS = (FakeTensor, FunctionalTensor)
_UNPACKS_SINGLY = hasattr(torch._C._autograd.SavedTensor, "unpack")
_PRE_DISPATCH, _PROXY = torch._C.DispatchKey.PreDispatch, torch._C._TorchDispatchModeKey.PROXY


def must_compose(tensor: Tensor) -> bool:
    """True under torch.func and forward mode, while a graph is traced or exported, and on a device with no kernels."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if not (tensor.is_cpu or tensor.is_cuda):
        return True
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.is_exporting()
    return (
        torch._C._is_tracing()
        or (torch._C._len_torch_dispatch_stack() > 0 and torch._C._get_dispatch_mode(_PROXY) is not None)
        or (torch._C._len_torch_function_stack() > 0 and torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH))
        or type(tensor) in STAND_INS
    )


def must_compose_backward(upstream: Tensor) -> bool:
    """As `must_compose`, in a backward pass. Vectorised Jacobians come with a batch of upstream gradients."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return must_compose(upstream) or torch._C._functorch.is_legacy_batchedtensor(upstream)


def must_dispatch() -> bool:
    return torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() > 0


def can_read_shapes() -> bool:
    """TorchScript's tracer turns a shape into tensors, and TorchDynamo would have to trace the code that reads it."""
    return not (torch.compiler.is_dynamo_compiling() or torch._C._is_tracing())


def first_saved_tensors(ctx: Any, count: int) -> Sequence[Any]:
    """`ctx.saved_tensors[:count]`, even if the others have been changed in place, where torch allows."""
    try:
        return ctx.saved_tensors[:count]
    except RuntimeError:
        if not _UNPACKS_SINGLY:
            raise
    return [saved and saved.unpack() for saved in ctx._raw_saved_tensors[:count]]


def is_last_backward_pass() -> bool:
    """Whether nothing will read the saved tensors again."""
    return not torch.compiler.is_dynamo_compiling() and not torch._C._autograd._get_current_graph_task_keep_graph()
