"""The public losses."""

import torch
from torch import Tensor

from ._criterion import Criterion, LossOptions
from ._head import of_linear_scores
from ._loss_arguments import against_target, against_teacher


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    dim: int | None = None,
    weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float | Tensor = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`softmaxkit.cross_entropy`, differentiable with respect to every tensor. `dtype` is the result's.

    The classes lie along `dim`, by default the last. Shapes that fit torch's `(N, K, ...)` layout need a `dim`.

    >>> import torch, softmaxkit.torch
    >>> logits = torch.zeros(1, 4, requires_grad=True)
    >>> softmaxkit.torch.cross_entropy(logits, torch.tensor([3])).backward()
    >>> logits.grad
    tensor([[ 0.2500,  0.2500,  0.2500, -0.7500]])
    """
    options = LossOptions(ignore_index, label_smoothing, reduction, temperature, softcap, z_loss)
    return against_target(logits, Criterion(target, weight, sample_weight, options), dim, dtype)


def kl_divergence(
    logits: Tensor,
    teacher_logits: Tensor,
    *,
    dim: int = -1,
    temperature: float | Tensor = 1.0,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
    dtype: torch.dtype | None = None,
) -> Tensor:
    """KL(softmax(teacher_logits / T) ‖ softmax(logits / T)), differentiable with respect to every tensor.

    The mean is over rows, and there is no factor T².

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.kl_divergence(torch.zeros(1, 2), torch.tensor([[0.0, -torch.inf]]))
    tensor(0.6931)
    """
    options = LossOptions(reduction=reduction, temperature=temperature)
    return against_teacher(logits, Criterion(teacher_logits, None, sample_weight, options), dim, dtype)


def linear_cross_entropy(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    target: Tensor | None = None,
    *,
    l2: float = 0.0,
    weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float | Tensor = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The cross-entropy of `X Wᵀ + b`, plus `l2/2 · ‖W‖²`, differentiable with respect to every tensor.

    `X` is `(..., D)`, and `W` and `b` are as in `torch.nn.Linear`. Only some rows' scores are held at a time.

    >>> import torch, softmaxkit.torch
    >>> W = torch.zeros(2, 2, requires_grad=True)
    >>> softmaxkit.torch.linear_cross_entropy(torch.tensor([[1.0, 2.0]]), W, None, torch.tensor([0])).backward()
    >>> W.grad
    tensor([[-0.5000, -1.0000],
            [ 0.5000,  1.0000]])
    """
    if target is None:
        raise TypeError(
            "linear_cross_entropy takes (X, W, b, target), where b may be None. For torch's order, "
            "(input, linear_weight, target), use softmaxkit.torch.functional.linear_cross_entropy"
        )
    options = LossOptions(ignore_index, label_smoothing, reduction, temperature, softcap, z_loss)
    return of_linear_scores(X, W, b, Criterion(target, weight, sample_weight, options, l2), dtype)
