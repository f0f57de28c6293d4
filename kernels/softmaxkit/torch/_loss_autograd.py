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
from ._routes import first_saved_tensors, is_last_backward_pass, must_compose_backward


class Loss(NamedTuple):
    kernel: Callable[..., list[Tensor]]
    backward_kernel: Callable[..., list[Tensor]]
    composed: Callable[..., Tensor]


LOSSES = {
    name: Loss(getattr(_loss_kernels, name), getattr(_loss_kernels, f"{name}_backward"), getattr(_composed, name))
    for name in ("cross_entropy", "kl_divergence", "linear_cross_entropy")
}


def fused_loss(name: str, inputs: tuple[Any, ...], objective: Objective, deferred: bool) -> Tensor:
    """A `deferred` gradient is computed in the backward pass."""
    recording = torch.is_grad_enabled()
    wanted = [recording and tensor is not None and tensor.requires_grad for tensor in inputs]
    if True in wanted:
        return (DeferredGradient if deferred else EarlyGradient).apply((name, wanted, objective), *inputs)
    return LOSSES[name].kernel(*inputs, wanted, *objective)[0]


def _save(ctx: Any, call: tuple[str, list[bool], Objective], inputs: tuple[Any, ...], *results: Any) -> None:
    """Save the results, then the objective's tensors, then the inputs."""
    ctx.name, ctx.wanted, objective = call
    ctx.options = objective[N_TENSORS:]
    tensors: Sequence[Any] = (*objective[:N_TENSORS], *inputs)
    if not torch.compiler.is_dynamo_compiling():
        # torch will not save what was made in inference mode, as a teacher's logits may be.
        tensors = [each if each is None or not each.is_inference() else each.clone() for each in tensors]
    ctx.save_for_backward(*results, *tensors)


class EarlyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[str, list[bool], Objective], *inputs: Any) -> Tensor:
        name, wanted, objective = call
        loss, *gradients = LOSSES[name].kernel(*inputs, wanted, *objective)
        counted = _composed.counted_rows(objective, loss.ndim) if objective.reduction == "none" else None
        _save(ctx, call, inputs, counted, *gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        n_results = 1 + sum(ctx.wanted)
        if torch.is_grad_enabled():
            return _with_gaps(ctx.wanted, _composed_gradients(ctx, ctx.saved_tensors[n_results:], upstream))
        # The arguments are not needed here, so they may have been changed in place.
        counted, *gradients = first_saved_tensors(ctx, n_results)
        factor = _counted_only(counted, upstream).unsqueeze(-1) if upstream.ndim else upstream
        if is_last_backward_pass() and not must_compose_backward(upstream):
            return _with_gaps(ctx.wanted, [_loss_kernels.rescale(gradient, factor) for gradient in gradients])
        return _with_gaps(ctx.wanted, [(gradient * factor).to(gradient.dtype) for gradient in gradients])


class DeferredGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[str, list[bool], Objective], *inputs: Any) -> Tensor:
        name, _, objective = call
        _save(ctx, call, inputs)
        return LOSSES[name].kernel(*inputs, [False] * len(inputs), *objective)[0]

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
        return _with_gaps(ctx.wanted, gradients)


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


def _with_gaps(wanted: list[bool], gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """None for the call's record, and for each input whose gradient is not wanted."""
    remaining = iter(gradients)
    return None, *[next(remaining) if flag else None for flag in wanted]
