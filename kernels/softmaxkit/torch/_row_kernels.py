"""The kernels of the row functions, on tensors and with no autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import softmaxkit

from ._arrays import as_array, as_tensor
from ._library import operator


def _like(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _one_for_each_row(x: Tensor, dim: int, *_: Any) -> Tensor:
    return x.new_empty(x.sum(dim).shape)


def _forward(name: str, describe: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function = getattr(softmaxkit, name)

    @operator(name, "Tensor x, int dim, float temperature, Tensor? where", "Tensor", describe)
    def forward(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        return as_tensor(function(as_array(x), dim, temperature=temperature, where=as_array(where)))

    return forward


def _backward(name: str) -> Callable[..., Tensor]:
    function = getattr(softmaxkit, name)

    @operator(name, "Tensor result, Tensor upstream, int dim, float temperature", "Tensor", _like)
    def backward(result: Tensor, upstream: Tensor, dim: int, temperature: float) -> Tensor:
        return as_tensor(function(as_array(result), as_array(upstream), dim, temperature=temperature))

    return backward


softmax, log_softmax = _forward("softmax", _like), _forward("log_softmax", _like)
logsumexp, entropy = _forward("logsumexp", _one_for_each_row), _forward("entropy", _one_for_each_row)
softmax_backward, log_softmax_backward = _backward("softmax_backward"), _backward("log_softmax_backward")


@operator(
    "sample",
    "Tensor logits, Tensor seed, Tensor? where, float temperature, SymInt? top_k, float top_p, float min_p",
    "Tensor",
    lambda logits, *_: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
    waits=True,
    always=True,
)
def sample_with_seed(logits: Tensor, seed: Tensor, *options: Any) -> Tensor:
    return sample(logits, int(seed), *options)


def sample(
    logits: Tensor, rng: Any, where: Tensor | None, temperature: float, top_k: int | None, top_p: float, min_p: float
) -> Tensor:
    """There is no kernel for other devices, so their logits are copied to the CPU."""
    classes = softmaxkit.sample(
        as_array(logits.cpu()),
        rng,
        temperature=temperature,
        where=None if where is None else as_array(where.cpu()),
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
    )
    return as_tensor(classes).to(logits.device)
