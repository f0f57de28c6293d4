"""The derivatives of the losses.

A loss finds its gradient in the forward pass, while the data is in cache, and the backward pass only scales it.
Where scaling afterwards would not do, the backward pass computes it. A second derivative is composed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._arguments import HALVES, savable
from ._arrays import ordinary_array
from ._composed_losses import counted_rows
from ._criterion import Criterion
from ._gradients import by_autograd, with_gaps
from ._loss_kernels import counted_only, cross_entropy, rescale
from ._loss_operators import LOSSES
from ._routes import is_final, is_ordinary_gradient, must_compose_backward
from ._torch import direct_apply, first_saved_tensors, keeps_graph, unpacks_singly

Call = tuple[str, list[bool], Criterion]


def fused_loss(name: str, inputs: tuple[Any, ...], criterion: Criterion, deferred: bool) -> Tensor:
    """A `deferred` gradient is computed in the backward pass."""
    recording = torch.is_grad_enabled()
    wanted = [recording and tensor is not None and tensor.requires_grad for tensor in inputs]
    if True not in wanted:
        return LOSSES[name].run(inputs, wanted, criterion)[0]
    if is_dynamo_compiling():
        # TorchDynamo refuses one tensor given twice.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        return (DeferredGradient if deferred else EarlyGradient).apply((name, wanted, criterion), *views)
    return (_apply_deferred if deferred else _apply_early)((name, wanted, criterion), *inputs)


def _save(ctx: Any, call: Call, inputs: tuple[Any, ...], results: Sequence[Any]) -> None:
    """The results come first, and `_arguments_from` reads the rest."""
    name, wanted, (target, weight, sample_weight, options, l2) = call
    ctx.call = name, wanted, options, l2
    ctx.save_for_backward(*results, *map(savable, (target, weight, sample_weight, *inputs)))


def _arguments_from(ctx: Any, tensors: Sequence[Any]) -> tuple[Sequence[Any], list[bool], Criterion]:
    _, wanted, options, l2 = ctx.call
    return tensors[3:], wanted, Criterion(tensors[0], tensors[1], tensors[2], options, l2)


class DeferredGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Tensor:
        _save(ctx, call, inputs, ())
        return LOSSES[call[0]].run(inputs, [False] * len(inputs), call[2])[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _computed_now(ctx, ctx.saved_tensors, upstream)


class EarlyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Tensor:
        name, wanted, criterion = call
        loss, *gradients = LOSSES[name].run(inputs, wanted, criterion)
        _save(ctx, call, inputs, gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.call[1]
        n_results = sum(wanted)
        if torch.is_grad_enabled():
            return _computed_now(ctx, ctx.saved_tensors[n_results:], upstream)
        # Which rows count is read from the criterion's three tensors.
        saved = _saved_tensors(ctx, n_results + (3 if upstream.ndim else 0))
        gradients, arguments = saved[:n_results], saved[n_results:]
        is_batched = must_compose_backward(upstream)
        is_last_use = not (is_dynamo_compiling() or is_batched or keeps_graph())
        if gradients[0].dtype in HALVES and arguments and (is_batched or not _scales_exactly(upstream.item())):
            # Scaling would round a second time. These gradients make room for new ones.
            for gradient in gradients if is_last_use else ():
                gradient.set_()
            return _computed_now(ctx, arguments, upstream)
        factor = upstream
        if upstream.ndim:
            counted = counted_rows(_arguments_from(ctx, arguments)[2], upstream.ndim)
            factor = counted_only(counted, upstream).unsqueeze(-1)
        if is_last_use:
            return None, *with_gaps(wanted, [rescale(gradient, factor) for gradient in gradients])
        return None, *with_gaps(wanted, [gradient * factor for gradient in gradients])


def ordinary_cross_entropy(logits: Tensor, criterion: Criterion) -> Tensor:
    """`fused_loss`, for ordinary logits and a plain criterion. It has nothing left to decide."""
    if not (logits.requires_grad and torch.is_grad_enabled()):
        return cross_entropy((logits,), [False], criterion)[0]
    return _apply_ordinary(("cross_entropy", [True], criterion), logits)


class OrdinaryGradient(torch.autograd.Function):
    """It saves what `EarlyGradient` does, and leaves to that any backward pass but the usual one."""

    @staticmethod
    def forward(ctx: Any, call: Call, logits: Tensor) -> Tensor:
        name, wanted, criterion = call
        target, weight, sample_weight, options, l2 = criterion
        loss, gradient = cross_entropy((logits,), wanted, criterion)
        ctx.call = name, wanted, options, l2
        ctx.save_for_backward(gradient, target, weight, sample_weight, logits)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if not is_ordinary_gradient(upstream) or keeps_graph():
            return EarlyGradient.backward(ctx, upstream)
        if not upstream.ndim:
            gradient, factor = _saved_tensors(ctx, 1)[0], upstream.item()
            return None, gradient if factor == 1 else gradient.mul_(factor)
        factors = ordinary_array(upstream)
        if not (factors.size and np.isfinite(factors).all()):
            return EarlyGradient.backward(ctx, upstream)
        # The backward pass of a sum sends a single 1, expanded.
        gradient, is_one = _saved_tensors(ctx, 1)[0], not any(factors.strides) and factors.item(0) == 1
        return None, gradient if is_one else gradient.mul_(upstream.unsqueeze(-1))


_apply_deferred, _apply_early, _apply_ordinary = map(direct_apply, (DeferredGradient, EarlyGradient, OrdinaryGradient))


def _scales_exactly(factor: float) -> bool:
    """A power of two does."""
    return abs(math.frexp(factor)[0]) == 0.5


def _saved_tensors(ctx: Any, needed: int) -> Sequence[Any]:
    """All of them, or only the first that are `needed`, if another was changed in place."""
    try:
        return ctx.saved_tensors
    except RuntimeError:
        if not unpacks_singly():
            raise
        return first_saved_tensors(ctx, needed)


def _computed_now(ctx: Any, tensors: Sequence[Any], upstream: Tensor) -> tuple[Tensor | None, ...]:
    loss, (inputs, wanted, criterion) = LOSSES[ctx.call[0]], _arguments_from(ctx, tensors)
    if is_final(upstream):
        return None, *with_gaps(wanted, loss.run_backward(upstream, inputs, wanted, criterion))
    return None, *by_autograd(lambda *views: loss.composed(*views, criterion), inputs, wanted, upstream)
