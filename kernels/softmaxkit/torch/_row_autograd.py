"""The derivatives of the row functions. Each is itself differentiable."""

from typing import Any

import torch
from torch import Tensor

from . import _composed, _row_kernels
from ._arguments import widened
from ._routes import must_compose, must_compose_backward
from ._rules import check_rows


def along(name: str, x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    """The row function of that name, by the route that the call needs."""
    function, kernel, composed = _ROUTES[name]
    if must_compose(x):
        check_rows(x, temperature, where)
        return composed(x, dim, temperature, where)
    if x.requires_grad and torch.is_grad_enabled():
        return function.apply(x, dim, temperature, where)
    return kernel(x, dim, temperature, where)


def _is_final(upstream: Tensor) -> bool:
    """Whether a kernel can take this gradient, since nothing will differentiate or batch it."""
    return not (torch.is_grad_enabled() or must_compose_backward(upstream))


def _through_softmax(p: Tensor, upstream: Tensor, dim: int, temperature: float) -> Tensor:
    if _is_final(upstream):
        return _row_kernels.softmax_backward(p, upstream, dim, temperature)
    return torch.ops.aten._softmax_backward_data(upstream, p, dim, p.dtype) / temperature


def _spread_over_classes(upstream: Tensor, x: Tensor, dim: int) -> Tensor:
    return upstream.unsqueeze(dim) if x.ndim else upstream


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        p = _row_kernels.softmax(x, dim, temperature, where)
        ctx.save_for_backward(p)
        ctx.dim, ctx.temperature = dim, temperature
        return p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (p,) = ctx.saved_tensors
        return _through_softmax(p, upstream, ctx.dim, ctx.temperature), None, None, None


class LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        log_p = _row_kernels.log_softmax(x, dim, temperature, where)
        ctx.save_for_backward(log_p, where)
        ctx.dim, ctx.temperature = dim, temperature
        return log_p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        log_p, where = ctx.saved_tensors
        if _is_final(upstream):
            dx = _row_kernels.log_softmax_backward(log_p, upstream, ctx.dim, ctx.temperature)
        else:
            dx = torch.ops.aten._log_softmax_backward_data(upstream, log_p, ctx.dim, log_p.dtype) / ctx.temperature
        return dx if where is None else torch.where(where, dx, 0.0), None, None, None


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, where)
        ctx.dim, ctx.temperature = dim, temperature
        return _row_kernels.logsumexp(x, dim, temperature, where)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, where = ctx.saved_tensors
        p = along("softmax", x, ctx.dim, ctx.temperature, where)
        return p * _spread_over_classes(upstream / ctx.temperature, x, ctx.dim), None, None, None


class Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, where)
        ctx.dim, ctx.temperature = dim, temperature
        return _row_kernels.entropy(x, dim, temperature, where)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """∂H/∂p = −log p − 1, and a constant does not pass through a softmax. 16 bits would cancel in it."""
        x, where = ctx.saved_tensors
        arguments = widened(x), ctx.dim, ctx.temperature, where
        p, log_p = along("softmax", *arguments), along("log_softmax", *arguments)
        slope = _through_softmax(p, log_p.nan_to_num(neginf=0.0), ctx.dim, ctx.temperature)
        return (slope * _spread_over_classes(-upstream, x, ctx.dim)).to(x.dtype), None, None, None


_ROUTES: dict[str, tuple[Any, Any, Any]] = {
    "softmax": (Softmax, _row_kernels.softmax, _composed.softmax),
    "log_softmax": (LogSoftmax, _row_kernels.log_softmax, _composed.log_softmax),
    "logsumexp": (LogSumExp, _row_kernels.logsumexp, _composed.logsumexp),
    "entropy": (Entropy, _row_kernels.entropy, _composed.entropy),
}
