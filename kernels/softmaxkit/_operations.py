"""The operations on a row of logits. The front ends and the back ends know of one only what its record says."""

import math
from typing import NamedTuple


class RowOperation(NamedTuple):
    """`inputs` names one or two arrays of one shape. A result has that shape, or a number for each row."""

    name: str
    inputs: tuple[str, ...] = ("x",)
    per_class: bool = False
    per_row: bool = False
    # The number for a row that has no classes.
    of_no_classes: float = -math.inf


ROW_OPERATIONS: dict[str, RowOperation] = {}


def declare(operation: RowOperation) -> RowOperation:
    if operation.name in ROW_OPERATIONS or len(operation.inputs) not in (1, 2):
        raise TypeError(f"{operation} needs a name of its own, and one or two inputs")
    if not (operation.per_class or operation.per_row):
        raise TypeError(f"{operation} has no result")
    return ROW_OPERATIONS.setdefault(operation.name, operation)


SOFTMAX = declare(RowOperation("softmax", per_class=True))
SOFTMAX_AND_LOGSUMEXP = declare(RowOperation("softmax_and_logsumexp", per_class=True, per_row=True))
LOG_SOFTMAX = declare(RowOperation("log_softmax", per_class=True))
LOGSUMEXP = declare(RowOperation("logsumexp", per_row=True))
ENTROPY = declare(RowOperation("entropy", per_row=True, of_no_classes=0.0))
SOFTMAX_BACKWARD = declare(RowOperation("softmax_backward", ("p", "upstream"), per_class=True))
LOG_SOFTMAX_BACKWARD = declare(RowOperation("log_softmax_backward", ("log_p", "upstream"), per_class=True))
# The same two gradients, from the logits.
SOFTMAX_GRADIENT = declare(RowOperation("softmax_gradient", ("x", "upstream"), per_class=True))
LOG_SOFTMAX_GRADIENT = declare(RowOperation("log_softmax_gradient", ("x", "upstream"), per_class=True))
