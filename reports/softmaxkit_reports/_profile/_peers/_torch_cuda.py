"""Inputs made on the GPU, and torch's ways of doing each operation there, with softmaxkit's signatures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ..._operations._workloads import Call, Inputs
from ..._results._records import Point

Function = Callable[..., Any]


def inputs(point: Point, device: str) -> Inputs:
    """As `_workloads` makes them, but fast enough for arrays of gigabytes."""
    seeded = {"device": device, "generator": torch.Generator(device).manual_seed(0)}
    dtype, (rows, *features, classes) = getattr(torch, point.dtype), point.shape
    normal, labels = partial(torch.randn, dtype=dtype, **seeded), torch.randint(classes, (rows,), **seeded)
    target = (labels,) if "entropy" in point.op or point.op == "sgd_epoch" else ()
    if point.op == "one_hot":
        return Inputs((labels, classes), {"dtype": point.dtype})
    if point.op == "sgd_update":
        return Inputs((normal(point.shape), normal(point.shape)), {"lr": 0.1}, updated=(0,))
    if not features:
        return Inputs((3 * normal(point.shape), *target))
    model = normal(rows, *features), normal(classes, *features) / features[0] ** 0.5, normal(classes)
    if point.op != "sgd_epoch":
        return Inputs((*model, *target))
    options = {"lr": 0.5 / features[0], "batch_size": point.batch or 1, "order": torch.randperm(rows, **seeded)}
    return Inputs((*model, *target), options, updated=(1, 2))


def bind(function: Function, given: Inputs) -> Call:
    """A call with its own copy of what it updates."""
    args = tuple(arg.clone() if i in given.updated else arg for i, arg in enumerate(given.args))
    return Inputs(args, given.kwargs, given.updated).bind(function)


def exact(point: Point, given: Inputs) -> Any:
    args = tuple(arg.double() if torch.is_tensor(arg) and arg.is_floating_point() else arg for arg in given.args)
    *_, function = _EAGER[point.op].values()
    return bind(function, Inputs(args, given.kwargs, given.updated))()


def contenders(point: Point) -> list[tuple[str, str, Function]]:
    """Each peer's name, its form, and its function."""
    # Compiled code is specialised to one shape, and torch gives up after a few of those.
    torch.compiler.reset()
    compile_static = partial(torch.compile, dynamic=False)
    eager = [("torch", form, function) for form, function in _EAGER[point.op].items()]
    if point.op == "sgd_epoch":
        return [*eager, ("torch.compile", "one step", partial(_epoch, compile_static(_formula_step)))]
    return [*eager, ("torch.compile", "", compile_static(_TRACED.get(point.op, eager[-1][2])))]


def _mean_of_rows(logits: Any, target: Any) -> Any:
    """torch's own mean runs in one block, which is slow and inexact for many rows."""
    return F.cross_entropy(logits, target, reduction="none").mean()


def _loss_and_gradient(loss: Function, logits: Any, target: Any) -> tuple[Any, Any]:
    logits = logits.detach().requires_grad_()
    value = loss(logits, target)
    return value, *torch.autograd.grad(value, logits)


def _traced_loss_and_gradient(logits: Any, target: Any) -> tuple[Any, Any]:
    gradient, loss = torch.func.grad_and_value(F.cross_entropy)(logits, target)
    return loss, gradient


def _linear_gradient(X: Any, W: Any, b: Any, target: Any) -> tuple[Any, Any, Any]:
    log_p = F.linear(X, W, b).log_softmax(-1)
    dz = (log_p.exp() - (target[:, None] == torch.arange(len(W), device=X.device)).to(X.dtype)) / len(X)
    return F.nll_loss(log_p, target, reduction="none").mean(), dz.T @ X, dz.sum(0)


def _linear_autograd(X: Any, W: Any, b: Any, target: Any) -> tuple[Any, ...]:
    W, b = W.detach().requires_grad_(), b.detach().requires_grad_()
    loss = _mean_of_rows(F.linear(X, W, b), target)
    return loss, *torch.autograd.grad(loss, (W, b))


def _step(gradient: Function, X: Any, W: Any, b: Any, target: Any, rows: Any, lr: float) -> Any:
    loss, dW, db = gradient(X[rows], W, b, target[rows])
    W.add_(dW, alpha=-lr)
    b.add_(db, alpha=-lr)
    return loss.detach()


def _formula_step(X: Any, W: Any, b: Any, target: Any, rows: Any, lr: float) -> Any:
    return _step(_linear_gradient, X, W, b, target, rows, lr)


def _epoch(step: Function, X: Any, W: Any, b: Any, target: Any, *, lr: float, batch_size: int, order: Any) -> Any:
    """Nothing waits for the device: the losses stay there until the end."""
    batches = order.split(batch_size)
    losses = torch.stack([step(X, W, b, target, rows, lr) for rows in batches])
    return (losses[:-1].sum() * batch_size + losses[-1] * len(batches[-1])) / len(order)


def _one_hot(labels: Any, classes: int, dtype: str) -> Any:
    zeros = torch.zeros(len(labels), classes, dtype=getattr(torch, dtype), device=labels.device)
    return zeros.scatter_(1, labels[:, None], 1)


def _update(param: Any, grad: Any, lr: float) -> None:
    param.add_(grad, alpha=-lr)


_EAGER: dict[str, dict[str, Function]] = {
    "softmax": {"": lambda x: x.softmax(-1)},
    "log_softmax": {"": lambda x: x.log_softmax(-1)},
    "logsumexp": {"": lambda x: x.logsumexp(-1)},
    "cross_entropy": {"mean": F.cross_entropy, "mean of rows": _mean_of_rows},
    "cross_entropy_grad": {
        "mean": partial(_loss_and_gradient, F.cross_entropy),
        "mean of rows": partial(_loss_and_gradient, _mean_of_rows),
    },
    "one_hot": {"": _one_hot},
    "sgd_update": {"": _update},
    "linear_scores": {"": lambda X, W, b: F.linear(X, W, b)},
    "predict": {"": lambda X, W, b: F.linear(X, W, b).argmax(-1)},
    "predict_proba": {"": lambda X, W, b: F.linear(X, W, b).softmax(-1)},
    "linear_cross_entropy": {"": lambda X, W, b, target: _mean_of_rows(F.linear(X, W, b), target)},
    "linear_cross_entropy_grad": {"autograd": _linear_autograd, "formula": _linear_gradient},
    "sgd_epoch": {
        "autograd": partial(_epoch, partial(_step, _linear_autograd)),
        "formula": partial(_epoch, _formula_step),
    },
}
# What torch.compile is given, where that is not the last eager form.
_TRACED: dict[str, Function] = {"cross_entropy_grad": _traced_loss_and_gradient}
