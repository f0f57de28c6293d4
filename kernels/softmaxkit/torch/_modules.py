"""The losses as modules."""

import torch
from torch import Tensor

from ._arguments import check_tensor
from ._losses import linear_cross_entropy, loss_on_logits
from ._objective import Objective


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
        temperature: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.temperature, self.softcap, self.z_loss, self.dtype = temperature, softcap, z_loss, dtype

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        check_tensor("input", input)
        check_tensor("target", target)
        if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():
            target = target[0]
        options = self.ignore_index, self.label_smoothing, self.reduction, self.temperature, self.softcap, self.z_loss
        objective, dim = Objective(target, self.weight, None, *options), 1 if input.ndim > 2 else -1
        # torch's module differentiates a target distribution too, which no kernel does.
        composed = target.requires_grad and torch.is_grad_enabled()
        return loss_on_logits("cross_entropy", input, objective, dim, self.dtype, composed=composed)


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
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        l2: float = 0.0,
        temperature: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction, self.label_smoothing, self.l2 = ignore_index, reduction, label_smoothing, l2
        self.temperature, self.softcap, self.z_loss, self.dtype = temperature, softcap, z_loss, dtype

    def forward(
        self, X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return linear_cross_entropy(
            X,
            W,
            b,
            target,
            l2=self.l2,
            weight=self.weight,
            sample_weight=sample_weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            reduction=self.reduction,
            temperature=self.temperature,
            softcap=self.softcap,
            z_loss=self.z_loss,
            dtype=self.dtype,
        )
