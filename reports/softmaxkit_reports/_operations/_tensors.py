"""Call functions of tensors as the suite calls all others: on arrays, with the reference's signatures.

Only this module of the table imports torch, and it is loaded on first use.
"""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from .._arrays import Array, Function, as_array

Tensor = Any


def tensor(value: Any) -> Any:
    """An array as a tensor that shares its memory."""
    if isinstance(value, np.random.Generator):
        return None  # torch draws from its own
    if isinstance(value, list):
        return list(map(tensor, value))
    if not isinstance(value, np.ndarray):
        return value
    is_bfloat16 = value.dtype.name == "bfloat16"
    return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(value)


def in_adapter(op: str) -> Function:
    """The operation in `softmaxkit.torch`. One that ends in _grad goes through autograd."""
    function = getattr(import_module("softmaxkit.torch"), op.removesuffix("_grad"))
    return partial(_BY_AUTOGRAD[op], function) if op.endswith("_grad") else function


def on_arrays(function: Function, *args: Any, **options: Any) -> Array | tuple[Array, ...]:
    result = function(*map(tensor, args), **{name: tensor(value) for name, value in options.items()})
    return tuple(map(as_array, result)) if isinstance(result, tuple) else as_array(result)


def log_probs_grad(
    function: Function,
    X: Tensor,
    W: Tensor,
    b: Tensor,
    labels: Tensor,
    upstream: Tensor,
    entropy_upstream: Tensor = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    head, with_entropy = _leaves(X, W, b), entropy_upstream is not None
    result = function(*head, labels, return_entropy=with_entropy, **options)
    return _gradients(result, head, (upstream, entropy_upstream) if with_entropy else upstream)


def divergence_grad(function: Function, *heads: Tensor, **options: Any) -> tuple[Tensor, ...]:
    leaves = _leaves(*heads)
    loss = function(*leaves, **options)
    return loss.detach(), *_gradients(loss.sum(), leaves)


def _loss_grad(
    function: Function, X: Tensor, W: Tensor, b: Tensor, target: Tensor, input_grad: bool = False, **options: Any
) -> tuple[Tensor, ...]:
    X, W, b = _leaves(X, W, b)
    loss = function(X, W, b, target, **options)
    return loss.detach(), *_gradients(loss.sum(), [W, b, X if input_grad else None])


def _leaves(*tensors: Tensor) -> list[Tensor]:
    return [None if each is None else each.detach().requires_grad_() for each in tensors]


def _gradients(result: Any, leaves: list[Tensor], upstream: Any = None) -> tuple[Tensor, ...]:
    return torch.autograd.grad(result, [leaf for leaf in leaves if leaf is not None], upstream)


_BY_AUTOGRAD: dict[str, Function] = {
    "linear_cross_entropy_grad": _loss_grad,
    "linear_log_probs_grad": log_probs_grad,
    "linear_kl_divergence_grad": divergence_grad,
}
