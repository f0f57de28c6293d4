"""The kernels of the losses, on tensors and with no autograd.

Each takes its inputs, a flag for each that says whether its gradient is wanted, and the fields of an `Objective`.
It returns the loss, unrounded, and then the wanted gradients. Those named `_backward` return only the gradients, of
the rows' losses summed with the weights in `upstream`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import api
from .._dtypes import FLOAT32, FLOAT64
from ._arguments import HALVES
from ._arrays import as_array, as_tensor
from ._library import operator
from ._objective import OBJECTIVE_SCHEMA, Objective

_ON_LOGITS = f"Tensor logits, bool[] wanted, {OBJECTIVE_SCHEMA}"
_ON_A_MODEL = f"Tensor X, Tensor W, Tensor? b, bool[] wanted, {OBJECTIVE_SCHEMA}"


def _keywords(objective: Objective) -> dict[str, Any]:
    keywords = objective.keywords()
    keywords["weight"], keywords["sample_weight"] = as_array(objective.weight), as_array(objective.sample_weight)
    return keywords


def _tensors(results: Sequence[Any]) -> list[Tensor]:
    return [as_tensor(result) for result in results if result is not None]


def _describe(rows: Any, model: Tensor, inputs: Sequence[Any], wanted: Sequence[bool], fields: Any) -> list[Tensor]:
    shape = rows if Objective(*fields).reduction == "none" else ()
    loss = model.new_empty(shape, dtype=torch.float32 if model.dtype in HALVES else model.dtype)
    return [loss, *(model.new_empty(tensor.shape) for tensor, flag in zip(inputs, wanted, strict=True) if flag)]


def _describe_on_logits(logits: Tensor, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    return _describe(logits.shape[:-1], logits, [logits], wanted, fields)


def _describe_on_a_model(X: Tensor, W: Tensor, b: Tensor | None, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    return _describe(X.shape[:-1], W, [X, W, b], wanted, fields)


@operator("cross_entropy", _ON_LOGITS, "Tensor[]", _describe_on_logits, waits=True)
def cross_entropy(logits: Tensor, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    objective = Objective(*fields)
    arrays = as_array(logits), as_array(objective.target)
    return _tensors(api.wide_cross_entropy(*arrays, gradient=wanted[0], **_keywords(objective)))


@operator("kl_divergence", _ON_LOGITS, "Tensor[]", _describe_on_logits, waits=True)
def kl_divergence(logits: Tensor, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    objective = Objective(*fields)
    results = api.wide_kl_divergence(
        as_array(logits),
        as_array(objective.target),
        gradient=wanted[0],
        temperature=objective.temperature,
        sample_weight=as_array(objective.sample_weight),
        reduction=objective.reduction,
    )
    return _tensors(results)


@operator("linear_cross_entropy", _ON_A_MODEL, "Tensor[]", _describe_on_a_model, waits=True)
def linear_cross_entropy(X: Tensor, W: Tensor, b: Tensor | None, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    objective = Objective(*fields)
    arrays = as_array(X), as_array(W), as_array(b), as_array(objective.target)
    flags: dict[str, Any] = {"input_grad": wanted[0], "weight_grad": wanted[1], "bias_grad": wanted[2]}
    loss_dtype = FLOAT64 if W.dtype == torch.float64 else FLOAT32
    loss, dW, db, dX = api.linear_gradients(
        *arrays, l2=objective.l2, loss_dtype=loss_dtype, **flags, **_keywords(objective)
    )
    return _tensors([loss, dX, dW, db])


def _sizes_and_signs(upstream: Tensor, objective: Objective) -> tuple[Objective, Tensor]:
    """The kernels take each row's upstream gradient as a sample weight, which must be finite and not negative.

    Return an objective with its size, and the factor left over: 1, −1 or NaN.
    """
    if objective.sample_weight is not None:
        upstream = (upstream * objective.sample_weight).to(upstream.dtype)
    finite = upstream.isfinite()
    signs = torch.where(finite, torch.where(upstream < 0, -1.0, 1.0), math.nan)
    return objective._replace(sample_weight=torch.where(finite, upstream.abs(), 1), reduction="sum"), signs


def _backward_on_logits(name: str, loss: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    def describe(upstream: Tensor, *arguments: Any) -> list[Tensor]:
        return _describe_on_logits(*arguments)[1:]

    @operator(name, f"Tensor upstream, {_ON_LOGITS}", "Tensor[]", describe, waits=True)
    def backward(upstream: Tensor, logits: Tensor, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
        objective, signs = _sizes_and_signs(upstream, Objective(*fields))
        _, gradient = loss(logits, wanted, *objective)
        return [gradient if (signs == 1).all() else gradient.mul_(signs.to(gradient.dtype).unsqueeze(-1))]

    return backward


cross_entropy_backward = _backward_on_logits("cross_entropy_backward", cross_entropy)
kl_divergence_backward = _backward_on_logits("kl_divergence_backward", kl_divergence)


@operator(
    "linear_cross_entropy_backward",
    f"Tensor upstream, {_ON_A_MODEL}",
    "Tensor[]",
    lambda upstream, *arguments: _describe_on_a_model(*arguments)[1:],
    waits=True,
)
def linear_cross_entropy_backward(
    upstream: Tensor, X: Tensor, W: Tensor, b: Tensor | None, wanted: Sequence[bool], *fields: Any
) -> list[Tensor]:
    objective, signs = _sizes_and_signs(upstream, Objective(*fields))
    if (signs == 1).all():
        return linear_cross_entropy(X, W, b, wanted, *objective)[1:]
    # The kernel sums over its rows, so the rows of each sign take a call of their own.
    totals = [W.new_zeros(tensor.shape) for tensor, flag in zip((X, W, b), wanted, strict=True) if flag]  # type: ignore[union-attr]
    for sign, rows in ((1, signs == 1), (-1, signs == -1), (math.nan, signs.isnan())):
        if rows.any():
            part = objective._replace(target=objective.target[rows], sample_weight=objective.sample_weight[rows])  # type: ignore[index]
            _add_part(totals, linear_cross_entropy(X[rows], W, b, wanted, *part)[1:], sign, rows if wanted[0] else None)
    return totals


def _add_part(totals: list[Tensor], gradients: list[Tensor], sign: float, rows_of_dX: Tensor | None) -> None:
    for i, (total, gradient) in enumerate(zip(totals, gradients, strict=True)):
        if i == 0 and rows_of_dX is not None:
            total[rows_of_dX] = gradient.mul_(sign)
        else:
            total.add_(gradient, alpha=sign)


def rescale(gradient: Tensor, factor: Tensor) -> Tensor:
    """`gradient *= factor`, with no pass over memory where the factor is 1, and no wait for a GPU to find that out."""
    if factor.ndim:
        # With mixed dtypes torch would make a float32 copy.
        return gradient if factor.is_cpu and (factor == 1).all() else gradient.mul_(factor.to(gradient.dtype))
    if factor.is_cuda:
        api.multiply_on_device(gradient.detach(), as_array(factor))
        return gradient
    return gradient if (number := factor.item()) == 1 else gradient.mul_(number)
