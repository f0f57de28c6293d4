"""The kernels of the losses, on tensors and with no autograd.

Each takes its inputs, a flag for each that says whether its gradient is wanted, and a `Criterion`.
It returns the loss, unrounded, and then the wanted gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import softmaxkit

from .. import api
from ._arguments import widened
from ._arrays import as_array, as_tensor
from ._composed_losses import counted_rows, denominator
from ._criterion import Criterion

Kernel = Callable[[Sequence[Any], Sequence[bool], Criterion], list[Tensor]]

# A row's factor within these bounds keeps all its digits as a float32 sample weight.
_LEAST_FACTOR, _LARGEST_FACTOR = 1e-30, 1e30


def cross_entropy(inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion) -> list[Tensor]:
    target, weight, sample_weight, options, _ = criterion
    arrays = as_array(inputs[0]), as_array(target), None, as_array(weight), as_array(sample_weight)
    loss, gradient = api.wide_loss(arrays, options, wanted[0])
    return [as_tensor(loss)] if gradient is None else [as_tensor(loss), as_tensor(gradient)]


def kl_divergence(inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion) -> list[Tensor]:
    logits, teacher_logits = inputs
    arrays = as_array(logits), as_array(teacher_logits), None, None, as_array(criterion.sample_weight)
    results = api.wide_loss(arrays, criterion.options, wanted[0], teacher=True)
    return _tensors(results) + ([_teacher_gradient(logits, teacher_logits, criterion)] if wanted[1] else [])


def _teacher_gradient(logits: Tensor, teacher_logits: Tensor, criterion: Criterion) -> Tensor:
    """∂ℓ/∂q = log q − log p + 1, and a constant does not pass through a softmax."""
    temperature = criterion.options.temperature
    log_p, log_q = (
        softmaxkit.log_softmax(as_array(x), temperature=temperature) for x in (widened(logits), teacher_logits)
    )
    slopes = as_tensor(log_q).sub_(as_tensor(log_p))
    q = softmaxkit.softmax(as_array(teacher_logits), out=log_p, temperature=temperature)
    slopes.masked_fill_(as_tensor(q == 0), 0.0)
    gradient = as_tensor(softmaxkit.softmax_backward(q, log_q, out=log_q, temperature=temperature))
    factors = row_factors(gradient.new_ones(()), criterion, logits.shape[:-1]).to(gradient.dtype)
    if criterion.sample_weight is not None:
        gradient[criterion.sample_weight == 0] = 0.0
    return gradient.mul_(factors.unsqueeze(-1))


def _tensors(results: Sequence[Any]) -> list[Tensor]:
    return [as_tensor(result) for result in results if result is not None]


def row_factors(upstream: Tensor, criterion: Criterion, rows: Sequence[int]) -> Tensor:
    """What the gradient of each row's own loss is multiplied by, in float64. It is 0 for an ignored row."""
    factors = upstream.double().expand(rows)
    if criterion.options.reduction == "mean":
        factors = factors / denominator(criterion, factors)
    if criterion.sample_weight is not None:
        factors = factors * criterion.sample_weight
    counted = counted_rows(criterion, len(rows))
    return factors if counted is None else torch.where(counted, factors, 0.0)


def counted_only(counted: Tensor | None, upstream: Tensor) -> Tensor:
    """An ignored row's gradient is 0 even under an infinite upstream one, such as a square root gives its loss."""
    return upstream if counted is None else torch.where(counted | upstream.isfinite(), upstream, 0.0)


def gradients_under(
    upstream: Tensor, kernel: Kernel, inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion
) -> list[Tensor]:
    """The wanted gradients, multiplied by `upstream` before they are rounded.

    The kernels take the size of each row's factor as a sample weight, and its sign costs no rounding.
    """
    if not upstream.ndim and upstream.item() == 1:
        return kernel(inputs, wanted, criterion)[1:]
    factors = row_factors(upstream, criterion, inputs[0].shape[:-1])
    sizes = factors.abs()
    is_moderate = (sizes > _LEAST_FACTOR) & (sizes < _LARGEST_FACTOR)
    if not (is_moderate.any() and (is_moderate | (sizes == 0)).all()):
        return _by_way_of_float32(upstream, kernel, inputs, wanted, criterion)
    gradients = kernel(inputs, wanted, _weighted_sum(criterion, sizes))[1:]
    if not (is_negative := upstream < 0).any():
        return gradients
    signs = _over_classes(torch.where(is_negative, -1.0, 1.0))
    return [gradient.mul_(signs.to(gradient.dtype)) for gradient in gradients]


def _weighted_sum(criterion: Criterion, sample_weight: Tensor) -> Criterion:
    return criterion._replace(sample_weight=sample_weight, options=criterion.options._replace(reduction="sum"))


def _over_classes(factor: Tensor) -> Tensor:
    return factor.unsqueeze(-1) if factor.ndim else factor


def _widened(inputs: Sequence[Any]) -> list[Any]:
    return [None if tensor is None else widened(tensor) for tensor in inputs]


def _by_way_of_float32(
    upstream: Tensor, kernel: Kernel, inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion
) -> list[Tensor]:
    """For factors that no sample weight can stand for. Autograd rounds each gradient to its input's dtype."""
    if upstream.ndim:
        upstream = counted_only(counted_rows(criterion, upstream.ndim), upstream)
    return [gradient.mul_(_over_classes(upstream)) for gradient in kernel(_widened(inputs), wanted, criterion)[1:]]


def rescale(gradient: Tensor, factor: Tensor) -> Tensor:
    """`gradient *= factor`, with no pass over memory where the factor is 1, and no wait for a GPU to find that out."""
    if factor.ndim:
        return gradient if factor.is_cpu and (factor == 1).all() else gradient.mul_(factor)
    if factor.is_cuda:
        api.multiply_on_device(gradient.detach(), as_array(factor))
        return gradient
    return gradient if (number := factor.item()) == 1 else gradient.mul_(number)
