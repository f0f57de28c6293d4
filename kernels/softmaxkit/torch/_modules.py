"""The losses as modules."""

from typing import Any

import torch
from torch import Tensor

from ._composed_rows import is_off
from ._criterion import OWN_OPTIONS, Criterion, LossOptions
from ._head import of_linear_scores
from ._loss_arguments import as_in_torch
from ._scripting import refusal


def _options_of(module: torch.nn.Module) -> LossOptions:
    return LossOptions(*[getattr(module, name) for name in LossOptions._fields])


def _store_options(module: torch.nn.Module, options: LossOptions) -> None:
    """As attributes, so that a parameter among them belongs to the module."""
    for name, value in options._asdict().items():
        setattr(module, name, value)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """Replaces `torch.nn.CrossEntropyLoss`, so the classes lie on dim 1. Other `options` are `cross_entropy`'s.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.CrossEntropyLoss()(torch.zeros(1, 2, 5), torch.ones(1, 5, dtype=torch.int64))
    tensor(0.6931)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        shared = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": self.reduction}
        _store_options(self, LossOptions(**shared, **options))
        self.dtype = dtype

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return as_in_torch(input, Criterion(target, self.weight, None, _options_of(self)), self.dtype)
        return torch.nn.functional.cross_entropy(
            input, target, self.weight, None, self.ignore_index, None, self.reduction, self.label_smoothing
        )

    def __prepare_scriptable__(self) -> "CrossEntropyLoss":
        """Scripted, it is torch's own loss, if that has all its options."""
        for name, default in (*OWN_OPTIONS, ("dtype", None)):
            if not is_off(getattr(self, name), default):
                raise refusal(f"CrossEntropyLoss with {name}")
        return self


class LinearCrossEntropyLoss(torch.nn.Module):
    """`linear_cross_entropy` with its options. It is called with `(X, W, b, target)`, and `X` is `(..., D)`.

    >>> import torch, softmaxkit.torch
    >>> features, tokens = torch.ones(3, 7, 4), torch.zeros(3, 7, dtype=torch.int64)
    >>> softmaxkit.torch.LinearCrossEntropyLoss()(features, torch.zeros(2, 4), None, tokens)
    tensor(0.6931)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        *sizes: Any,
        l2: float = 0.0,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        if sizes or not (weight is None or isinstance(weight, Tensor)):
            raise TypeError(
                "LinearCrossEntropyLoss takes no sizes, and its weight is a tensor with one for each class. Unlike "
                "torch's it owns no layer: make a torch.nn.Linear, and call the loss with (X, W, b, target)"
            )
        super().__init__()
        self.register_buffer("weight", weight)
        _store_options(self, LossOptions(**options))
        self.l2, self.dtype = l2, dtype

    def forward(
        self, X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        criterion = Criterion(target, self.weight, sample_weight, _options_of(self), self.l2)
        return of_linear_scores(X, W, b, criterion, self.dtype)

    def __prepare_scriptable__(self) -> None:
        raise refusal("LinearCrossEntropyLoss")
