"""The public array functions on tensors, with no copies and no autograd."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import softmaxkit


def _operator(describe: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function an opaque operator under torch.compile, whose empty results `describe` builds.

    Eager calls go around the dispatcher, which costs more than a small kernel does.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        operator = torch.library.custom_op(f"softmaxkit::{function.__name__}", function, mutates_args=())
        operator.register_fake(describe)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            return operator(*args) if torch.compiler.is_compiling() else function(*args)

        return call

    return decorate


def _array(tensor: Tensor | None) -> Any:
    """Operators run with autograd off, so `numpy` needs no `detach`."""
    if tensor is None:
        return None
    return tensor.detach() if tensor.is_cuda else tensor.numpy()


def _tensor(array: Any) -> Tensor:
    return (array if isinstance(array, Tensor) else torch.from_numpy(np.asarray(array))).contiguous()


def _describe_rows(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@_operator(_describe_rows)
def softmax(x: Tensor, dim: int) -> Tensor:
    return _tensor(softmaxkit.softmax(_array(x), dim))


@_operator(_describe_rows)
def log_softmax(x: Tensor, dim: int) -> Tensor:
    return _tensor(softmaxkit.log_softmax(_array(x), dim))


def _loss_keywords(
    weight: Tensor | None, sample_weight: Tensor | None, ignore_index: int, label_smoothing: float, reduction: str
) -> dict[str, Any]:
    return {
        "weight": _array(weight),
        "sample_weight": _array(sample_weight),
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "reduction": reduction,
    }


def _describe_loss(logits: Tensor, target: Tensor, with_grad: bool, *options: Any) -> list[Tensor]:
    loss = logits.new_empty(logits.shape[:-1] if options[-1] == "none" else ())
    return [loss, logits.new_empty(logits.shape)] if with_grad else [loss]


@_operator(_describe_loss)
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    with_grad: bool,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> list[Tensor]:
    """The loss, then its gradient if asked for."""
    keywords = _loss_keywords(weight, sample_weight, ignore_index, label_smoothing, reduction)
    if not with_grad:
        return [_tensor(softmaxkit.cross_entropy(_array(logits), _array(target), **keywords))]
    return [_tensor(result) for result in softmaxkit.cross_entropy_grad(_array(logits), _array(target), **keywords)]


def _describe_linear_loss(
    X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, l2: float, with_grad: bool, input_grad: bool, *options: Any
) -> list[Tensor]:
    loss = W.new_empty(X.shape[:-1] if options[-1] == "none" else ())
    differentiated = [W, b, X if input_grad else None] if with_grad else []
    return [loss, *(W.new_empty(tensor.shape) for tensor in differentiated if tensor is not None)]


@_operator(_describe_linear_loss)
def linear_cross_entropy(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    target: Tensor,
    l2: float,
    with_grad: bool,
    input_grad: bool,
    weight: Tensor | None,
    sample_weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> list[Tensor]:
    """The loss, then those of dW, db and dX that are asked for and exist."""
    arrays = _array(X), _array(W), _array(b), _array(target)
    keywords = _loss_keywords(weight, sample_weight, ignore_index, label_smoothing, reduction)
    if not with_grad:
        return [_tensor(softmaxkit.linear_cross_entropy(*arrays, l2=l2, **keywords))]
    results = softmaxkit.linear_cross_entropy_grad(*arrays, l2=l2, input_grad=input_grad, **keywords)
    return [_tensor(result) for result in results if result is not None]
