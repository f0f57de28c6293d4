"""The losses as modules."""

from typing import Any

import torch
from torch import Tensor

from ._criterion import Criterion, LossOptions
from ._head import of_linear_scores
from ._loss_arguments import as_in_torch
from ._scripting import refusal

# Those that torch's own module lacks.
_OWN_OPTIONS = [name for name in LossOptions._fields if name not in ("ignore_index", "label_smoothing", "reduction")]


def _options_of(module: torch.nn.Module) -> LossOptions:
    return LossOptions(*[getattr(module, name) for name in LossOptions._fields])


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """Replaces `torch.nn.CrossEntropyLoss`, so the classes lie on dim 1. The last options are `cross_entropy`'s.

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
        temperature: float | Tensor = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.temperature, self.softcap, self.z_loss, self.dtype = temperature, softcap, z_loss, dtype

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return as_in_torch(input, Criterion(target, self.weight, None, _options_of(self)), self.dtype)
        return torch.nn.functional.cross_entropy(
            input, target, self.weight, None, self.ignore_index, None, self.reduction, self.label_smoothing
        )

    def __prepare_scriptable__(self) -> "CrossEntropyLoss":
        """Scripted, it is torch's own loss, if that has all its options."""
        defaults = {name: LossOptions._field_defaults[name] for name in _OWN_OPTIONS} | {"dtype": None}
        for name, default in defaults.items():
            if isinstance(value := getattr(self, name), Tensor) or value != default:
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
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        l2: float = 0.0,
        temperature: float | Tensor = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        if sizes or not (weight is None or isinstance(weight, Tensor)):
            raise TypeError(
                "LinearCrossEntropyLoss takes no sizes, and its weight is a tensor with one for each class. Unlike "
                "torch's it owns no layer: make a torch.nn.Linear, and call the loss with (X, W, b, target)"
            )
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction, self.label_smoothing, self.l2 = ignore_index, reduction, label_smoothing, l2
        self.temperature, self.softcap, self.z_loss, self.dtype = temperature, softcap, z_loss, dtype

    def forward(
        self, X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        criterion = Criterion(target, self.weight, sample_weight, _options_of(self), self.l2)
        return of_linear_scores(X, W, b, criterion, self.dtype)

    def __prepare_scriptable__(self) -> None:
        raise refusal("LinearCrossEntropyLoss")
