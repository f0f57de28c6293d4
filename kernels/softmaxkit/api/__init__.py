"""Private: the one front end. It holds the public signatures, and the rules that every argument must meet.

The names here are what the estimators, the torch adapter and the suite use beside the public functions.
"""

from typing import Any

from .._dtypes import BFLOAT16
from ._linear import linear_gradients
from ._loss import wide_cross_entropy, wide_kl_divergence
from ._route import cuda_backend
from .rules._entries import bad_entry
from .rules._options import class_axes, integer, penalty
from .rules._sparse import check_sparse_structure
from .rules._unseen import check_linear_call, check_loss_call, check_row_call

__all__ = [
    "BFLOAT16",
    "bad_entry",
    "check_linear_call",
    "check_loss_call",
    "check_row_call",
    "check_sparse_structure",
    "class_axes",
    "integer",
    "linear_gradients",
    "linear_objective",
    "multiply_on_device",
    "penalty",
    "to_device",
    "to_host",
    "wide_cross_entropy",
    "wide_kl_divergence",
]

linear_objective = linear_gradients


def multiply_on_device(array: Any, factor: Any) -> None:
    """`array *= factor`, for a 0-d `factor`. A factor of 1 costs no traffic, and the host does not wait."""
    cuda_backend().multiply_in_place(array, factor)


def to_device(array: Any) -> Any:
    return cuda_backend().to_device(array)


def to_host(array: Any) -> Any:
    return cuda_backend().to_host(array)
