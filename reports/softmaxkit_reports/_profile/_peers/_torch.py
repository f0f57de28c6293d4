"""Eager PyTorch on tensors that share the inputs' memory. Gradients are taken by autograd and by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..._operations._workloads import Array, Call

Tensor = Any


def _on_tensors(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Call | None:
    if any(hasattr(arg, "tocsr") for arg in args):
        return None
    return partial(function, *map(_tensor, args), **{name: _tensor(value) for name, value in kwargs.items()})


def _tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _along_rows(function: Callable[..., Any], x: Array, **kwargs: Array) -> Call | None:
    return _on_tensors(function, x, -1, **kwargs)


def _one_hot(labels: Array, n_classes: int, dtype: np.dtype) -> Call:
    index, tensor_dtype = torch.from_numpy(labels)[:, None], getattr(torch, dtype.name)
    return lambda: torch.zeros(len(labels), n_classes, dtype=tensor_dtype).scatter_(1, index, 1.0)


def _loss_by_autograd(x: Tensor, target: Tensor, out: Tensor = None) -> tuple[Tensor, Tensor]:
    x.requires_grad = True
    loss = F.cross_entropy(x, target)
    return loss.detach(), torch.autograd.grad(loss, x)[0]


def _loss_by_hand(x: Tensor, target: Tensor, out: Tensor = None) -> tuple[Tensor, Tensor]:
    log_p = torch.log_softmax(x, -1, out=out)
    if target.ndim == 2:
        loss = -torch.dot(log_p.ravel(), target.ravel()) / len(x)
        return loss, log_p.exp_().sub_(target).div_(len(x))
    loss = F.nll_loss(log_p, target)
    grad = log_p.exp_().scatter_add_(1, target[:, None], log_p.new_full((len(x), 1), -1.0))
    return loss, grad.div_(len(x))


def _update(param: Tensor, grad: Tensor, lr: float, momentum: float = 0.0, velocity: Tensor = None) -> Tensor:
    if velocity is not None:
        grad = torch.add(grad, velocity, alpha=momentum, out=velocity)
    return param.add_(grad, alpha=-lr)


def _fused_update(param: Tensor, grad: Tensor, lr: float, momentum: float = 0.0, velocity: Tensor = None) -> Tensor:
    """The kernel of torch.optim.SGD(fused=True), without the optimiser's Python."""
    torch._fused_sgd_(
        [param],
        [grad],
        [] if velocity is None else [velocity],
        weight_decay=0.0,
        momentum=momentum,
        lr=lr,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )
    return param


def _linear_loss(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(X, W, b), target)


def _chunked_linear_loss(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> Tensor:
    # The default chunks are sized for language models, and are far too small for few classes.
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=max(256, 2**20 // len(W)), chunking_method=None)
    return F.linear_cross_entropy(X, W, target, linear_bias=b, options=options)


def _linear_by_autograd(
    loss_of: Callable[..., Tensor], X: Tensor, W: Tensor, b: Tensor, target: Tensor
) -> tuple[Tensor, ...]:
    W.requires_grad = b.requires_grad = True
    loss = loss_of(X, W, b, target)
    return loss.detach(), *torch.autograd.grad(loss, (W, b))


def _linear_by_hand(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    loss, dz = _loss_by_hand(F.linear(X, W, b), target)
    return loss, dz.T @ X, dz.sum(0)


def _epoch(
    X: Tensor, W: Tensor, b: Tensor, target: Tensor, lr: float, batch_size: int, order: Tensor
) -> tuple[Any, ...]:
    total = 0.0
    with torch.inference_mode():
        for rows, labels in zip(order.split(batch_size), target[order].split(batch_size), strict=True):
            x = X.index_select(0, rows)
            loss, dz = _loss_by_hand(F.linear(x, W, b), labels)
            W.addmm_(dz.T, x, alpha=-lr)
            b.add_(dz.sum(0), alpha=-lr)
            total += loss.item() * len(rows)
    return total / len(order), W, b


_GRADIENTS = {"autograd": partial(_linear_by_autograd, _linear_loss), "by hand": _linear_by_hand}
if hasattr(F, "linear_cross_entropy"):  # since torch 2.13
    _GRADIENTS["linear_cross_entropy"] = partial(_linear_by_autograd, _chunked_linear_loss)

_FUNCTIONS: dict[str, dict[str, Any]] = {
    "cross_entropy": {"": F.cross_entropy},
    "cross_entropy_grad": {"autograd": _loss_by_autograd, "by hand": _loss_by_hand},
    "sgd_update": {"in place": _update, "fused": _fused_update},
    "linear_scores": {"": F.linear},
    "predict": {"": lambda X, W, b: F.linear(X, W, b).argmax(-1)},
    "predict_proba": {"": lambda X, W, b: F.linear(X, W, b).softmax(-1)},
    "linear_cross_entropy": {"": _linear_loss},
    "linear_cross_entropy_grad": _GRADIENTS,
    "sgd_epoch": {"by hand": _epoch},
}

FORMS = {
    **{name: {"": partial(_along_rows, getattr(torch, name))} for name in ("softmax", "log_softmax", "logsumexp")},
    "one_hot": {"": _one_hot},
    **{op: {label: partial(_on_tensors, f) for label, f in forms.items()} for op, forms in _FUNCTIONS.items()},
}
