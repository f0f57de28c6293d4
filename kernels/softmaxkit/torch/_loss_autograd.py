"""The derivatives of the losses.

A loss finds its gradient in the forward pass, while the data is in cache, and the backward pass only scales it.
Where scaling afterwards would not do, the backward pass computes it. A second derivative is composed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _composed, _loss_kernels
from ._objective import N_TENSORS, Objective
from ._routes import is_last_backward_pass, must_compose_backward


class Loss(NamedTuple):
    kernel: Callable[..., list[Tensor]]
    backward_kernel: Callable[..., list[Tensor]]
    composed: Callable[..., Tensor]


LOSSES = {
    name: Loss(getattr(_loss_kernels, name), getattr(_loss_kernels, f"{name}_backward"), getattr(_composed, name))
    for name in ("cross_entropy", "kl_divergence", "linear_cross_entropy")
}


def fused_loss(name: str, inputs: tuple[Any, ...], objective: Objective, *, deferred: bool) -> Tensor:
    """A `deferred` gradient is computed in the backward pass."""
    wanted = [tensor is not None and tensor.requires_grad and torch.is_grad_enabled() for tensor in inputs]
    if not any(wanted):
        return LOSSES[name].kernel(*inputs, wanted, *objective)[0]
    if deferred:
        return DeferredGradient.apply(name, wanted, objective.options, *objective.tensors, *inputs)
    # A compiled graph has no second derivative.
    kept = None if torch.compiler.is_dynamo_compiling() else (Keep.apply(*objective.tensors, *inputs),)
    return EarlyGradient.apply(name, wanted, objective, kept, *inputs)


def _savable(tensors: Sequence[Any]) -> list[Any]:
    """torch will not save what was made in inference mode, as a teacher's logits may be."""
    if torch.compiler.is_dynamo_compiling():
        return list(tensors)
    return [tensor.clone() if tensor is not None and tensor.is_inference() else tensor for tensor in tensors]


class Keep(torch.autograd.Function):
    """Save tensors that only a second derivative reads.

    Saved with the gradient, they would be checked in every backward pass, and so could not be changed in place.
    """

    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        ctx.save_for_backward(*_savable(tensors))
        return torch.empty(0)


class EarlyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, wanted: list[bool], objective: Objective, kept: Any, *inputs: Any) -> Tensor:
        loss, *gradients = LOSSES[name].kernel(*inputs, wanted, *objective)
        counted = _composed.counted_rows(objective, loss.ndim) if loss.ndim else None
        ctx.save_for_backward(counted, *gradients)
        ctx.name, ctx.wanted, ctx.options, ctx.kept = name, wanted, objective.options, kept
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        counted, *gradients = ctx.saved_tensors
        factor = _counted_only(counted, upstream).unsqueeze(-1) if upstream.ndim else upstream
        is_last = is_last_backward_pass()
        if torch.is_grad_enabled():
            gradients = _composed_gradients(ctx, ctx.kept[0].grad_fn.saved_tensors, upstream)
        elif is_last and not must_compose_backward(upstream):
            gradients = [_loss_kernels.rescale(gradient, factor) for gradient in gradients]
        else:
            gradients = [(gradient * factor).to(gradient.dtype) for gradient in gradients]
        if is_last:
            ctx.kept = None
        return None, None, None, None, *_in_place_of_flags(ctx.wanted, gradients)


class DeferredGradient(torch.autograd.Function):
    """`tensors` are the objective's, and then the inputs."""

    @staticmethod
    def forward(ctx: Any, name: str, wanted: list[bool], options: tuple[Any, ...], *tensors: Any) -> Tensor:
        ctx.save_for_backward(*_savable(tensors))
        ctx.name, ctx.wanted, ctx.options = name, wanted, options
        return LOSSES[name].kernel(*tensors[N_TENSORS:], [False] * len(wanted), *tensors[:N_TENSORS], *options)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or must_compose_backward(upstream):
            gradients = _composed_gradients(ctx, tensors, upstream)
        else:
            objective, inputs = Objective(*tensors[:N_TENSORS], *ctx.options), tensors[N_TENSORS:]
            upstream = upstream.expand(inputs[0].shape[:-1])
            if objective.reduction == "mean":
                total = _composed.denominator(objective, upstream)
                upstream = torch.where(total == 0, 0.0, upstream / total)
            upstream = _counted_only(_composed.counted_rows(objective, upstream.ndim), upstream)
            gradients = LOSSES[ctx.name].backward_kernel(upstream, *inputs, ctx.wanted, *objective)
        return *[None] * (3 + N_TENSORS), *_in_place_of_flags(ctx.wanted, gradients)


def _counted_only(counted: Tensor | None, upstream: Tensor) -> Tensor:
    """An ignored row's gradient is 0 even under an infinite upstream one, such as a square root gives its loss."""
    return upstream if counted is None else torch.where(counted | upstream.isfinite(), upstream, 0.0)


def _composed_gradients(ctx: Any, tensors: Sequence[Any], upstream: Tensor) -> Sequence[Tensor]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the gradients partial where one input was computed from another, as with tied embeddings.
        inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors[N_TENSORS:]]
        loss = LOSSES[ctx.name].composed(*inputs, Objective(*tensors[:N_TENSORS], *ctx.options))
    chosen = [tensor for tensor, flag in zip(inputs, ctx.wanted, strict=True) if flag]
    return torch.autograd.grad(loss, chosen, upstream, create_graph=create_graph)


def _in_place_of_flags(wanted: list[bool], gradients: Sequence[Tensor]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in wanted]
