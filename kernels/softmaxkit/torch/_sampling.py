"""The public `sample`, and its operator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import softmaxkit

from ._arguments import check_float, check_tensor
from ._arrays import as_array, as_tensor
from ._library import operator
from ._routes import is_inspected, must_compose, must_dispatch


def sample(
    logits: Tensor,
    rng: torch.Generator | np.random.Generator | int | None = None,
    *,
    temperature: float = 1.0,
    where: Tensor | None = None,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> Tensor:
    """`softmaxkit.sample`: one int64 class for each row. Without `rng`, `torch.manual_seed` decides the draws.

    A seed or a NumPy generator gives the same draws as it does for an array.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.sample(torch.tensor([[0.0, 1.0, 9.0], [9.0, 1.0, 0.0]]), top_p=0.9)
    tensor([2, 0])
    """
    check_tensor("logits", logits)
    check_float("logits", logits.dtype)
    if where is not None:
        check_tensor("where", where)
    logits, options = logits.detach(), (where, temperature, top_k, top_p, min_p)
    is_watched = must_dispatch() or must_compose(logits)
    if rng is None or isinstance(rng, torch.Generator):
        seed = _draw_seed(rng)
    elif is_watched and isinstance(rng, int):
        seed = torch.full((), rng, dtype=torch.int64, device="cpu")
    elif is_inspected(logits):
        raise TypeError("softmaxkit.torch.sample cannot be traced or transformed with a NumPy generator as rng")
    else:
        return _unwatched(is_watched)(logits, rng, *options)
    if is_watched:
        return _sample_with_seed(logits, seed, *options)
    return _sample(logits, int(seed), *options)


def _draw_seed(generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return torch.randint(2**62, (), device="cpu")
    return torch.randint(2**62, (), generator=generator, device=generator.device)


def _unwatched(is_watched: bool) -> Any:
    """No graph can hold a NumPy generator, so torch.compile has to break its graph here."""
    return torch.compiler.disable(_sample) if is_watched else _sample


@operator(
    "sample",
    "Tensor logits, Tensor seed, Tensor? where, float temperature, SymInt? top_k, float top_p, float min_p",
    "Tensor",
    lambda logits, *_: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
    waits=True,
    always=True,
)
def _sample_with_seed(logits: Tensor, seed: Tensor, *options: Any) -> Tensor:
    return _sample(logits, int(seed), *options)


def _sample(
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
