"""Apply the front end's rules to a composed call, whose values cannot be seen. A kernel's call meets them anyway."""

from typing import Any

from torch import Tensor

from .. import api
from .._calls import Form
from .._dtypes import dtype_named
from ._objective import N_TENSORS, Objective
from ._routes import can_read_shapes


def check_rows(x: Tensor, temperature: float, where: Tensor | None) -> None:
    if can_read_shapes():
        api.check_row_call(_form(x), _form(where), temperature)


def check_loss(name: str, inputs: tuple[Any, ...], objective: Objective) -> None:
    if not can_read_shapes():
        return
    forms = map(_form, (*inputs, *objective[:N_TENSORS]))
    if name == "linear_cross_entropy":
        api.check_linear_call(*forms, l2=objective.l2, **objective.keywords())
    else:
        api.check_loss_call(*forms, teacher=name == "kl_divergence", **objective.keywords())


def _form(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    return Form(tuple(tensor.shape), None, dtype_named(str(tensor.dtype).removeprefix("torch.")), False)
