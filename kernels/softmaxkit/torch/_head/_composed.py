"""The head in torch's own operations, for other devices, transforms, and gradients that the kernels lack."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._arguments import is_autocasting, is_learned
from .._composed_losses import capped, counted_rows, cross_entropy, denominator, kl_divergence
from .._composed_rows import is_off, number_for, shifted
from .._criterion import Criterion, replaced
from .._gradients import Gradients, by_autograd
from .._routes import can_read_values, is_inspected
from ._call import Call, Head, Operands
from ._checks import check_call
from ._products import bias_as
from ._weights import counted_row_numbers, unreduced

# In a slab, with all its heads. torch's operations hold several float32 copies, and a GPU needs large products.
CPU_SLAB_SCORES, GPU_SLAB_SCORES = 2**21, 2**26


def evaluate(call: Call, operands: Operands) -> Tensor:
    check_call(call, operands)
    return _at_once(call, operands) if is_inspected(operands.W) else _in_slabs(call, operands)


def gradients(call: Call, operands: Operands, wanted: Sequence[bool], upstream: Tensor) -> Gradients:
    """`wanted` may end at the last operand that the call has."""
    inputs, upstream = operands[: len(wanted)], upstream.to(call.dtype())
    return by_autograd(lambda *views: _at_once(call, Operands(*views)), inputs, wanted, upstream)


def _at_once(call: Call, operands: Operands) -> Tensor:
    """All the scores in one slab, and no product in 16 bits: this is what transforms and second derivatives see."""
    call = replaced(call, product_dtype=call.dtype(), teacher_product_dtype=call.dtype())
    criterion = _unreduced(call, operands)
    return _reduced(call, operands, criterion, _values(call, criterion, operands.heads()))


def _in_slabs(call: Call, operands: Operands) -> Tensor:
    """The backward pass computes each slab's scores again."""
    criterion, heads = _unreduced(call, operands), operands.heads()
    # A learned weight of 0 has a gradient, which needs its row's loss.
    skips_rows = can_read_values(operands.W) and not is_learned(criterion.sample_weight)
    counted = counted_row_numbers(criterion) if skips_rows else None
    n_scores = CPU_SLAB_SCORES if operands.W.is_cpu else GPU_SLAB_SCORES
    height = max(n_scores // max(len(heads) * operands.W.shape[0], 1), 1)

    def slabs(tensor: Tensor) -> Any:
        return (tensor if counted is None else tensor.index_select(0, counted)).split(height)

    # Autograd sums the slabs' gradients in the dtype of what they share.
    shared = [(head.W.to(call.dtype()), None if head.b is None else head.b.to(call.dtype())) for head in heads]
    features, targets = [slabs(head.X) for head in heads], slabs(criterion.target)
    weights = None if criterion.sample_weight is None else slabs(criterion.sample_weight)
    parts = []
    for i, target in enumerate(targets):
        own = replaced(criterion, target=target, sample_weight=None if weights is None else weights[i])
        arguments = call, own, [Head(X[i], W, b) for X, (W, b) in zip(features, shared, strict=True)]
        if len(targets) == 1:
            parts.append(_values(*arguments))
        else:
            parts.append(checkpoint(_values, *arguments, use_reentrant=False, preserve_rng_state=False))
    values = torch.cat(parts, -1)
    if counted is not None:
        values = values.new_zeros((*values.shape[:-1], len(operands.X))).index_copy(-1, counted, values)
    return _reduced(call, operands, criterion, values)


def _unreduced(call: Call, operands: Operands) -> Criterion:
    rows = operands.W.new_empty(operands.X.shape[:1], dtype=call.dtype())
    criterion = unreduced(call.criterion, rows, operands.W.shape[0])
    if operands.learned_temperature is None:
        return criterion
    return replaced(criterion, options=replaced(criterion.options, temperature=operands.learned_temperature))


def _values(call: Call, criterion: Criterion, heads: list[Head]) -> Tensor:
    counted, options = counted_rows(criterion, 1), criterion.options
    z, *teacher = [_scores(head, call.product_dtypes()[i], counted).to(call.dtype()) for i, head in enumerate(heads)]
    if teacher:
        return kl_divergence(z, teacher[0], criterion)
    losses = cross_entropy(z, criterion)
    if not call.entropy or counted is None:
        return losses
    z = torch.where(counted.unsqueeze(-1), z, 0.0)
    z = z if options.softcap is None else capped(z, number_for(z, options.softcap))
    log_p = shifted(z, -1, number_for(z, options.temperature)).log_p()
    # The exponential of the limit is 0 in every dtype, and its product with a gradient does not overflow.
    entropy = (log_p.exp() * -log_p.clamp_min(-1000.0)).sum(-1)
    return torch.stack([losses, torch.where(counted, entropy, 0.0)])


def _scores(head: Head, dtype: torch.dtype, counted: Tensor | None) -> Tensor:
    """A row that does not count may hold NaN, which must reach no gradient."""
    X = head.X if counted is None else torch.where(counted.unsqueeze(-1) | head.X.isfinite(), head.X, 0)
    with torch.autocast(X.device.type, enabled=False) if is_autocasting(X) else contextlib.nullcontext():
        return torch.nn.functional.linear(X.to(dtype), head.W.to(dtype), bias_as(dtype, head.b))


def _reduced(call: Call, operands: Operands, criterion: Criterion, values: Tensor) -> Tensor:
    if not call.is_reduced():
        return values
    total = denominator(criterion, values) if call.criterion.options.reduction == "mean" else values.new_ones(())
    # Dividing first keeps a mean of huge losses finite. The mean of nothing is NaN, and its gradient 0.
    loss = torch.where(total == 0, math.nan, (values / torch.where(total == 0, 1.0, total)).sum())
    if is_off(call.criterion.l2, 0):
        return loss
    W = operands.W.to(loss.dtype)
    return loss + (number_for(W, call.criterion.l2) / 2 * W * W).sum()
