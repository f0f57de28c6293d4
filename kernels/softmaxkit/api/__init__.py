"""Private: the one front end. It holds the public signatures, and the rules that every argument must meet.

The names here are what the estimators, the torch adapter and the suite use beside the public functions.
"""

from typing import Any

from ._devices import gpu
from ._features import check_sparse_structure
from ._linear import linear_objective
from ._options import bad_entry, integer, penalty

__all__ = ["bad_entry", "check_sparse_structure", "integer", "linear_objective", "penalty", "to_device", "to_host"]


def to_device(array: Any) -> Any:
    return gpu().to_device(array)


def to_host(array: Any) -> Any:
    return gpu().to_host(array)
