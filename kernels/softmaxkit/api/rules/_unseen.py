"""The rules that need no values, for a call that no back end will run, such as a traced one."""

from typing import Any

from ..._calls import Form
from ..._dtypes import compute_dtype
from ._forms import check_classes, check_mask, check_model, objective_of
from ._options import factor, in_order, limits_of, loss_options, penalty, reduction_code


def check_row_call(x: Form, where: Form | None, temperature: float) -> None:
    check_mask(where, x.shape)
    factor("temperature", temperature, limits_of(compute_dtype(x.dtype)))


def check_loss_call(
    logits: Form, target: Form, weight: Form | None, sample_weight: Form | None, *, teacher: bool, **given: Any
) -> None:
    check_classes("logits", logits)
    dtype, (reduction, *others) = compute_dtype(logits.dtype), in_order(**given)
    options = loss_options(limits_of(dtype), reduction_code(reduction), *others)
    objective_of(logits.shape, dtype, target, weight, sample_weight, options, teacher)


def check_linear_call(X: Form, W: Form, b: Form | None, *targets: Any, l2: float, **given: Any) -> None:
    check_loss_call(W._replace(shape=check_model(X, W, b)), *targets, teacher=False, **given)
    penalty(l2, given["reduction"])
