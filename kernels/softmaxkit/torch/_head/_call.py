"""The records of one call: the tensors that the kernels can differentiate, and all the rest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._criterion import Criterion
from .._gradients import Gradients

# From the upstream gradient to the operands', up to the last that the call has. It can be called only once.
Finish = Callable[[Tensor], Gradients]


class Head(NamedTuple):
    """A linear layer and its input, of shape (N, D)."""

    X: Tensor
    W: Tensor
    b: Tensor | None


class Operands(NamedTuple):
    """A `learned_temperature` is 0-d, and equals the criterion's."""

    X: Tensor
    W: Tensor
    b: Tensor | None
    teacher_X: Tensor | None = None
    teacher_W: Tensor | None = None
    teacher_b: Tensor | None = None
    learned_temperature: Tensor | None = None

    def heads(self) -> list[Head]:
        X, W, b, teacher_X, teacher_W, teacher_b, _ = self
        student = Head(X, W, b)
        return [student] if teacher_X is None or teacher_W is None else [student, Head(teacher_X, teacher_W, teacher_b)]


class Call(NamedTuple):
    """The result is the criterion's loss, or with `entropy` a (2, N) tensor of each row's loss and entropy.

    `function` is "cross_entropy", "log_probs" or "kl_divergence". The last has labels only to stand for its rows.
    `row_shape` is the caller's own, for errors.
    """

    criterion: Criterion
    function: str
    row_shape: Sequence[int]
    result_dtype: torch.dtype
    product_dtype: torch.dtype
    teacher_product_dtype: torch.dtype | None = None
    entropy: bool = False

    def product_dtypes(self) -> list[torch.dtype]:
        return [dtype for dtype in (self.product_dtype, self.teacher_product_dtype) if dtype is not None]

    def dtype(self) -> torch.dtype:
        """What every value and sum is computed in."""
        return torch.float64 if self.product_dtype == torch.float64 else torch.float32

    def is_reduced(self) -> bool:
        return self.criterion.options.reduction != "none"


# The fields as an operator's parameters, apart from the criterion.
OPERANDS_SCHEMA = "Tensor X, Tensor W, " + ", ".join(f"Tensor? {name}" for name in Operands._fields[2:])
CALL_SCHEMA = (
    "str function, SymInt[] row_shape, ScalarType result_dtype, ScalarType product_dtype, "
    "ScalarType? teacher_product_dtype, bool entropy"
)
