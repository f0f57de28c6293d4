"""Each loss's record, and its kernel as a pair of operators."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _composed_losses, _loss_kernels
from ._arguments import compute_dtype
from ._criterion import CRITERION_SCHEMA, Criterion, criterion_of
from ._library import operator
from ._routes import must_dispatch


class Loss(NamedTuple):
    """`run` is as in `_loss_kernels`. `run_backward` takes the upstream gradient first, and returns no loss."""

    run: Callable[..., list[Tensor]]
    run_backward: Callable[..., list[Tensor]]
    composed: Callable[..., Tensor]


def _loss(name: str, parameters: str) -> Loss:
    """A gradient has its input's dtype."""
    kernel, n_inputs = getattr(_loss_kernels, name), parameters.count("Tensor")
    parameters = f"{parameters}, bool[] wanted, {CRITERION_SCHEMA}"

    def unflattened(arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[bool], Criterion]:
        return arguments[:n_inputs], arguments[n_inputs], criterion_of(*arguments[n_inputs + 1 :])

    def describe(*arguments: Any) -> list[Tensor]:
        inputs, wanted, criterion = unflattened(arguments)
        first, shape = inputs[0], inputs[0].shape[:-1] if criterion.options.reduction == "none" else ()
        chosen = [tensor for tensor, flag in zip(inputs, wanted, strict=True) if flag]
        gradients = [torch.empty_like(each) for each in chosen]
        return [first.new_empty(shape, dtype=compute_dtype(first)), *gradients]

    def describe_backward(upstream: Tensor, *arguments: Any) -> list[Tensor]:
        return describe(*arguments)[1:]

    @operator(name, parameters, "Tensor[]", describe, waits=True, always=True)
    def forward(*arguments: Any) -> list[Tensor]:
        return kernel(*unflattened(arguments))

    @operator(f"{name}_backward", f"Tensor upstream, {parameters}", "Tensor[]", describe_backward, waits=True)
    def backward(upstream: Tensor, *arguments: Any) -> list[Tensor]:
        return _loss_kernels.gradients_under(upstream, kernel, *unflattened(arguments))

    def run(inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion) -> list[Tensor]:
        return forward(*inputs, wanted, *criterion.flat()) if must_dispatch() else kernel(inputs, wanted, criterion)

    def run_backward(upstream: Tensor, inputs: Sequence[Any], wanted: Sequence[bool], criterion: Criterion) -> Any:
        return backward(upstream, *inputs, wanted, *criterion.flat())

    return Loss(run, run_backward, getattr(_composed_losses, name))


LOSSES = {
    "cross_entropy": _loss("cross_entropy", "Tensor logits"),
    "kl_divergence": _loss("kl_divergence", "Tensor logits, Tensor teacher_logits"),
}
