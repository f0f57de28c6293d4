"""Apply the front end's rules to a composed call. A kernel's call meets them anyway."""

from typing import Any

import torch
from torch import Tensor

from .. import api
from .._calls import Form
from .._dtypes import dtype_named
from ._arguments import compute_dtype
from ._arrays import as_array
from ._criterion import Criterion, LossOptions
from ._routes import can_read_shapes, can_read_values


def check_rows(x: Tensor, temperature: Any, where: Tensor | None) -> None:
    if can_read_shapes():
        api.check_row_call(_form(x), _form(where), _number(temperature, 1.0))


def check_loss(name: str, inputs: tuple[Any, ...], criterion: Criterion) -> None:
    if not can_read_shapes():
        return
    options = LossOptions(*map(_number, criterion.options, LossOptions()))
    targets = _form(criterion.target), _form(criterion.weight), _form(criterion.sample_weight)
    is_linear, is_kl = name == "linear_cross_entropy", name == "kl_divergence"
    scores = api.check_trained_model(*map(_form, inputs)) if is_linear else _form(inputs[0])
    api.check_loss_call(scores, targets, options, is_kl)
    api.penalty(_number(criterion.l2, 0.0), options.reduction)
    if can_read_values(inputs[0]):
        shape = (len(inputs[0]), len(inputs[1])) if is_linear else inputs[0].shape
        logits = torch.zeros((), dtype=compute_dtype(inputs[is_linear]), device="cpu").expand(shape)
        _check_entries(logits, criterion._replace(target=logits if is_kl else criterion.target, options=options))


def _check_entries(logits: Tensor, criterion: Criterion) -> None:
    """A quick look where the tensors lie. If it leaves a doubt, the CPU's kernel judges them and words the error."""
    target, weight, sample_weight, options, _ = criterion
    weights, doubts = [each for each in (weight, sample_weight) if each is not None], []
    if target.ndim < logits.ndim:
        labels = target.long()
        is_outside = (labels < 0) | (labels >= logits.shape[-1])
        doubts.append((labels != target) | (is_outside & (labels != options.ignore_index)))
    elif target is not logits:
        weights.append(target)
    doubts += [(each < 0) | ~each.to(logits.dtype).isfinite() for each in weights]
    if any(doubt.any() for doubt in doubts):
        target, weight, sample_weight = (None if each is None else as_array(each.cpu()) for each in criterion[:3])
        api.wide_loss((as_array(logits), target, None, weight, sample_weight), options, gradient=False)


def _number(option: Any, stand_in: Any) -> Any:
    if not isinstance(option, Tensor):
        return option
    return option.item() if can_read_values(option) else stand_in


def _form(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    return Form(tuple(tensor.shape), None, dtype_named(str(tensor.dtype).removeprefix("torch.")), False)
