"""The gradients of those of a call's inputs that are `wanted`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# One for each input, or None where it is not wanted.
Gradients = Sequence[Tensor | None]


def chosen(wanted: Sequence[bool], inputs: Sequence[Any]) -> list[Tensor]:
    return [tensor for tensor, flag in zip(inputs, wanted, strict=True) if flag]


def with_gaps(wanted: Sequence[bool], gradients: Sequence[Tensor]) -> Gradients:
    """The inverse of `chosen`."""
    if len(gradients) == len(wanted):
        return gradients
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in wanted]


def by_autograd(
    composed: Callable[..., Tensor], inputs: Sequence[Any], wanted: Sequence[bool], upstream: Tensor
) -> Gradients:
    """Through `composed(*inputs)`, for a backward pass that is itself differentiated or batched."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the gradients partial where one input was computed from another, as with tied embeddings.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        result = composed(*views)
    return with_gaps(wanted, torch.autograd.grad(result, chosen(wanted, views), upstream, create_graph=create_graph))
