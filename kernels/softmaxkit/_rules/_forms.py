"""The shapes and dtypes of arrays."""

from typing import Any

import numpy as np

from .._calls import Form, LossForm
from .._dtypes import compute_dtype, dtype_named, is_float, is_real, name_of
from ._shared import OptionTypeError, refuse, rule

# The float32 kernels compare labels in 32-bit lanes.
_MAX_CLASSES = 2**31 - 1
_TARGET_SHAPE = "target has shape {}; expected labels of shape {} or distributions of shape {}"


def check_real(**forms: Form | None) -> None:
    for name, form in forms.items():
        if form is not None and not is_real(form.dtype):
            raise TypeError(f"{name} must hold real numbers, but its dtype is {form.dtype}")


def check_writable(name: str, form: Form | None, dtype: np.dtype | None = None) -> None:
    """An array of floats, of that `dtype` in either byte order, that is to be changed in place."""
    if form is None:
        return
    if not is_float(form.dtype) or form.dtype.itemsize > 8:
        raise TypeError(f"{name} is written in place, so it must hold floats of at most 64 bits, not {form.dtype}")
    if dtype is not None and name_of(form.dtype) != name_of(dtype):
        raise TypeError(f"{name} has dtype {name_of(form.dtype)}; expected {name_of(dtype)}")
    if not form.writable:
        raise ValueError(f"{name} is read-only")
    if 0 not in form.shape:
        check_unbroadcast(name, form)


@rule
def check_unbroadcast(name: str, array: Any) -> None:
    for axis in range(len(array.shape)):
        if array.shape[axis] > 1 and array.strides[axis] == 0:
            refuse("{} is broadcast, so it cannot be written", name)


@rule
def check_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array is not None and array.shape != shape:
        refuse("{} has shape {}; expected {}", name, array.shape, shape)


def check_logits(logits: Form) -> None:
    check_real(logits=logits)
    if not logits.shape:
        refuse("logits has shape (); it needs a last axis of classes")


def check_booleans(where: Form | None) -> None:
    if where is not None and where.dtype != bool:
        raise OptionTypeError(f"where must hold booleans, but its dtype is {name_of(where.dtype)}")


def check_mask(where: Form | None, shape: tuple[int, ...]) -> None:
    check_booleans(where)
    if where is not None and (
        len(where.shape) > len(shape)
        or any(own not in (1, length) for own, length in zip(where.shape[::-1], shape[::-1], strict=False))
    ):
        refuse("where has shape {}, which does not broadcast to {}", where.shape, shape)


def loss_form(logits: Form, target: Form, weight: Any, sample_weight: Any, teacher: bool = False) -> LossForm:
    """With every option at its default."""
    check_logits(logits)
    check_real(**{"teacher_logits" if teacher else "target": target}, weight=weight, sample_weight=sample_weight)
    check_target_shapes(logits.shape, target, weight, sample_weight, teacher)
    against = "teacher" if teacher else "distributions" if target.shape == logits.shape else "labels"
    return LossForm(logits.shape, compute_dtype(logits.dtype), against, target, weight, sample_weight)


@rule
def check_target_shapes(shape: tuple[int, ...], target: Any, weight: Any, sample_weight: Any, teacher: bool) -> None:
    """The shape alone tells distributions from labels."""
    if shape[-1] > _MAX_CLASSES:
        refuse("the loss takes at most {} classes, got {}", _MAX_CLASSES, shape[-1])
    check_shape("weight", weight, shape[-1:])
    check_shape("sample_weight", sample_weight, shape[:-1])
    if teacher:
        check_shape("teacher_logits", target, shape)
    elif target.shape != shape and target.shape != shape[:-1]:
        refuse(_TARGET_SHAPE, target.shape, shape[:-1], shape)


def check_model(X: Form, W: Form, b: Form | None) -> Form:
    """Returns the form of the scores."""
    check_real(W=W, b=b, X=X)
    if len(W.shape) != 2:
        refuse("W has shape {}; expected (n_classes, n_features)", W.shape)
    check_shape("b", b, W.shape[:1])
    if len(X.shape) != 2 or X.shape[1] != W.shape[1]:
        refuse("X has shape {0}; expected (n_rows, {1}), as W has {1} columns", X.shape, W.shape[1])
    return W._replace(shape=(X.shape[0], W.shape[0]))


def check_trained_model(X: Form, W: Form, b: Form | None) -> Form:
    """The loss of one class would be 0 whatever the row, and would hide that a two-class model was meant."""
    if (scores := check_model(X, W, b)).shape[1] == 1:
        refuse(
            "W has one row, and a loss needs one for each class. For the log-odds of class 1, such as scikit-learn's "
            "two-class coef_, pass W = np.vstack([0 * coef_, coef_]) and b = np.r_[0, intercept_]"
        )
    return scores


def check_order(order: Form | None) -> None:
    check_real(order=order)
    if order is not None and len(order.shape) != 1:
        refuse("order has shape {}; expected one axis of row numbers", order.shape)
    if order is not None and order.dtype == bool:
        raise TypeError("order must hold row numbers, not a mask; use np.flatnonzero")


def element_dtype(dtype: Any) -> np.dtype:
    """A NumPy or torch dtype for a new array."""
    result = dtype_named(str(dtype).removeprefix("torch.")) if str(dtype).startswith("torch.") else np.dtype(dtype)
    if not is_real(result) or result.itemsize > 8:
        raise TypeError(f"dtype must be a real number type of at most 64 bits, got {result}")
    return result
