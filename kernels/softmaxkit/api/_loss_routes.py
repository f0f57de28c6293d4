"""The routes of the losses, and the forms of them that the estimators and the torch adapter need."""

import functools
from typing import Any

import numpy as np

from .._calls import Backend, Form, LinearGradient, Plan
from .._dtypes import FLOAT64, result_dtype
from .._rules._forms import check_real, check_shape, check_trained_model, check_writable, loss_form
from .._rules._options import LossOptions, penalty
from ._route import by_options, into_out, route

# A line search needs the loss in float64.
_FOR_A_FIT = FLOAT64, True, True, False


def wide_loss(arrays: Any, options: LossOptions, gradient: bool, teacher: bool = False) -> tuple[Any, Any]:
    """The loss of `(logits, target, out, weight, sample_weight)`, and its gradient or None.

    The loss stays in the dtype that it was computed in, which autocast needs of 16-bit logits.
    """
    result = (against_teacher if teacher else against_target)(arrays, (gradient, True), options)
    return result if gradient else (result, None)


def linear_gradients(
    *arrays: Any,
    weight: Any = None,
    sample_weight: Any = None,
    l2: float = 0.0,
    wanted: Any = _FOR_A_FIT,
    **options: Any,
) -> LinearGradient:
    """`linear_cross_entropy_grad`, where `wanted` holds the loss's dtype, and a flag for each of dW, db and dX."""
    return against_model((*arrays, weight, sample_weight), wanted, (LossOptions(**options), l2))


def _planner(teacher: bool, backend: Backend, *forms_and_switches: Any) -> Plan:
    logits, target, out, weight, sample_weight, gradient, *wide = forms_and_switches
    form = loss_form(logits, target, weight, sample_weight, teacher)
    check_writable("out", out, result_dtype(logits.dtype))
    check_shape("out", out, logits.shape)
    plan = by_options(form, lambda form: backend.loss(logits, form, gradient, bool(wide), out is not None))
    return into_out(plan, backend, (logits, target, out, weight, sample_weight), 1)


against_target, against_teacher = (
    route("logits", name, "out?!", "weight?", "sample_weight?")(functools.partial(_planner, name != "target"))
    for name in ("target", "teacher_logits")
)


@route("X", "W", "b?", "target", "weight?", "sample_weight?")
def against_model(backend: Backend, *forms_and_switches: Any) -> Plan:
    X, W, b, target, weight, sample_weight, dtype, dW, db, dX = forms_and_switches
    form = loss_form(check_trained_model(X, W, b), target, weight, sample_weight)
    wanted = LinearGradient(result_dtype(W.dtype) if dtype is None else dtype, dW, db and b is not None, dX)
    plan = by_options(form, lambda form: backend.linear_loss(X, W, b, form, wanted))
    return lambda arrays, values: plan((*arrays, penalty(values[1], values[0].reduction)), values[0])


@route("labels")
def from_labels(backend: Backend, labels: Form, dtype: np.dtype) -> Plan:
    check_real(labels=labels)
    return backend.one_hot(dtype)
