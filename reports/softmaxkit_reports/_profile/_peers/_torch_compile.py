"""torch's forms under `torch.compile`, specialised to the point's shape."""

import inspect
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from ..._arrays import Function
from ..._operations._workloads import Inputs
from . import _torch as eager
from ._forms import Forms, Table, is_list, is_sparse, suited


def forms(op: str, inputs: Inputs) -> Forms:
    if is_sparse(inputs) or is_list(inputs):
        return
    # torch gives up on a function after a few shapes.
    torch.compiler.reset()
    # Compiled code allocates its result.
    without_out = replace(inputs, kwargs={name: value for name, value in inputs.kwargs.items() if name != "out"})
    for label, function, own in islice(suited(eager.FUNCTIONS | _TRACED, op, without_out), 1):
        if op == "sgd_epoch":
            yield "one step", eager.bind(partial(function, step=torch.compile(eager.sgd_step, dynamic=False)), own)
        else:
            yield label, eager.bind(torch.compile(function, dynamic=False), own)


def _with_gradient(loss: Function, positions: tuple[int, ...] = (0,)) -> Function:
    """One graph for both passes, which autograd would compile apart."""

    def both(*args: Any, **options: Any) -> tuple[Any, ...]:
        gradients, value = torch.func.grad_and_value(loss, positions)(*args, **options)
        return value, *gradients

    both.__signature__ = inspect.signature(loss)  # type: ignore[attr-defined]
    return both


_TRACED: Table = {
    "softmax_backward": lambda p, upstream: p * (upstream - (p * upstream).sum(-1, keepdim=True)),
    "log_softmax_backward": lambda log_p, upstream: upstream - log_p.exp() * upstream.sum(-1, keepdim=True),
    "cross_entropy_grad": _with_gradient(eager.cross_entropy),
    "kl_divergence_grad": _with_gradient(eager.kl_divergence),
    "linear_cross_entropy_grad": _with_gradient(eager.linear_cross_entropy, (1, 2)),
}
