"""The derivatives. A loss finds its gradient in the forward pass, while the data is still in cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _operators


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int) -> Tensor:
        p = _operators.softmax(x, dim)
        ctx.save_for_backward(p)
        ctx.dim = dim
        return p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (p,) = ctx.saved_tensors
        if _has_short_rows(p, ctx.dim):
            weighted = upstream * p
            return torch.addcmul(weighted, p, weighted.sum(ctx.dim, keepdim=True), value=-1), None
        return torch.ops.aten._softmax_backward_data.default(upstream, p, ctx.dim, p.dtype), None


class LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int) -> Tensor:
        log_p = _operators.log_softmax(x, dim)
        ctx.save_for_backward(log_p)
        ctx.dim = dim
        return log_p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (log_p,) = ctx.saved_tensors
        if _has_short_rows(log_p, ctx.dim):
            return torch.addcmul(upstream, log_p.exp(), upstream.sum(ctx.dim, keepdim=True), value=-1), None
        return torch.ops.aten._log_softmax_backward_data.default(upstream, log_p, ctx.dim, log_p.dtype), None


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, with_grad: bool, options: tuple[Any, ...]) -> Tensor:
        loss, *gradients = _operators.cross_entropy(logits, target, with_grad, *options)
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (dlogits,) = _scaled_gradients(ctx, upstream.unsqueeze(-1) if upstream.ndim else upstream)
        return dlogits, None, None, None


class LinearCrossEntropy(torch.autograd.Function):
    """Differentiable for the mean and the sum only."""

    @staticmethod
    def forward(
        ctx: Any, X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, l2: float, with_grad: bool, options: tuple
    ) -> Tensor:
        ctx.has_db, ctx.has_dX = b is not None, ctx.needs_input_grad[0]
        loss, *gradients = _operators.linear_cross_entropy(X, W, b, target, l2, with_grad, ctx.has_dX, *options)
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        dW, *rest = _scaled_gradients(ctx, upstream)
        return rest[-1] if ctx.has_dX else None, dW, rest[0] if ctx.has_db else None, None, None, None, None


def _has_short_rows(x: Tensor, dim: int) -> bool:
    """On many rows a little shorter than a vector, torch's fused derivative is slower than its formula."""
    return x.is_cpu and x.numel() > 4096 and 5 < x.shape[dim] < 64 // x.element_size() and x.stride(dim) == 1


def _scaled_gradients(ctx: Any, upstream: Tensor) -> Sequence[Tensor]:
    # `once_differentiable` would stay silent here and treat the gradient as a constant.
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "softmaxkit.torch's losses have no second derivative, so create_graph=True is not supported. "
            "Use torch.nn.functional.nll_loss on softmaxkit.torch.log_softmax instead"
        )
    gradients = ctx.saved_tensors
    if torch.compiler.is_compiling() or upstream.ndim or torch._C._autograd._get_current_graph_task_keep_graph():
        return [gradient * upstream for gradient in gradients]
    # Nothing will read the saved gradients again, so hand them over. Reading a CUDA scalar would wait for the GPU.
    if upstream.is_cpu and upstream.item() == 1:
        return gradients
    return [gradient.mul_(upstream) for gradient in gradients]
