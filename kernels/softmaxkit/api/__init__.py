"""Private: the one front end. It holds the public signatures, and takes each call to a back end.

The names here are what the estimators, the torch adapter and the suite use beside the public functions.
"""

from typing import Any

from .._calls import Form
from .._dtypes import BFLOAT16, compute_dtype
from .._rules._entries import bad_entry
from .._rules._forms import check_mask, check_trained_model, loss_form
from .._rules._memory import overlapping_pairs
from .._rules._options import LossOptions, StepOptions, class_axes, factor, integer, limits_of, loss_options, penalty
from ..cpu._backend import update_table
from ._loss_routes import linear_gradients, wide_loss
from ._route import cuda_backend
from ._rows import gradient_from_logits
from ._sparse import check_sparse_structure

__all__ = ["BFLOAT16", "LossOptions", "bad_entry", "check_sparse_structure", "check_trained_model", "class_axes"]
__all__ += ["gradient_from_logits", "integer", "linear_gradients", "penalty", "wide_loss"]
__all__ += ["StepOptions", "overlapping_pairs", "update_table"]


def check_row_call(x: Form, where: Form | None, temperature: float) -> None:
    """The rules that need no values, for a call that no back end will run, such as a traced one."""
    check_mask(where, x.shape)
    factor("temperature", temperature, limits_of(compute_dtype(x.dtype)))


def check_loss_call(logits: Form, targets: Any, options: LossOptions, teacher: bool = False) -> None:
    """The same, with the forms of `(target, weight, sample_weight)`."""
    form = loss_form(logits, *targets, teacher=teacher)  # type: ignore[misc]
    loss_options(options, limits_of(form.dtype), form.against)


def multiply_on_device(array: Any, factor: Any) -> None:
    cuda_backend().multiply_in_place(array, factor)


def to_device(array: Any) -> Any:
    return cuda_backend().to_device(array)


def to_host(array: Any) -> Any:
    return cuda_backend().to_host(array)
