"""The public losses."""

from typing import Any

import torch
from torch import Tensor

from ._arguments import cast, check_float, check_tensor, is_autocasting, refuse_gradients, result_dtype
from ._loss_autograd import LOSSES, fused_loss
from ._objective import Objective
from ._routes import must_compose
from ._rules import check_loss

_NAMES_WITH_A_TEACHER = ("teacher_logits", *Objective._fields[1:])


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    dim: int = -1,
    weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`softmaxkit.cross_entropy`, differentiable with respect to `logits`. `dtype` is the result's.

    The classes lie along `dim`; pass 1 for torch's `(N, K, ...)` layout.

    >>> import torch, softmaxkit.torch
    >>> logits = torch.zeros(1, 4, requires_grad=True)
    >>> softmaxkit.torch.cross_entropy(logits, torch.tensor([3])).backward()
    >>> logits.grad
    tensor([[ 0.2500,  0.2500,  0.2500, -0.7500]])
    """
    options = ignore_index, label_smoothing, reduction, temperature, softcap, z_loss
    return loss_on_logits("cross_entropy", logits, Objective(target, weight, sample_weight, *options), dim, dtype)


def kl_divergence(
    logits: Tensor,
    teacher_logits: Tensor,
    *,
    dim: int = -1,
    temperature: float = 1.0,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
    dtype: torch.dtype | None = None,
) -> Tensor:
    """KL(softmax(teacher_logits / T) ‖ softmax(logits / T)), differentiable with respect to `logits`.

    The mean is over rows, and there is no factor T².

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.kl_divergence(torch.zeros(1, 2), torch.tensor([[0.0, -torch.inf]]))
    tensor(0.6931)
    """
    objective = Objective(teacher_logits, sample_weight=sample_weight, reduction=reduction, temperature=temperature)
    return loss_on_logits("kl_divergence", logits, objective, dim, dtype)


def linear_cross_entropy(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    target: Tensor,
    *,
    l2: float = 0.0,
    weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The cross-entropy of `X Wᵀ + b`, plus `l2/2 · ‖W‖²`, differentiable with respect to `X`, `W` and `b`.

    `X` is `(..., D)`, and `W` and `b` are as in `torch.nn.Linear`. Only a block's scores are held at a time.

    >>> import torch, softmaxkit.torch
    >>> W = torch.zeros(2, 2, requires_grad=True)
    >>> softmaxkit.torch.linear_cross_entropy(torch.tensor([[1.0, 2.0]]), W, None, torch.tensor([0])).backward()
    >>> W.grad
    tensor([[-0.5000, -1.0000],
            [ 0.5000,  1.0000]])
    """
    options = ignore_index, label_smoothing, reduction, temperature, softcap, z_loss, l2
    check_tensor("X", X)
    check_tensor("W", W)
    if b is not None:
        check_tensor("b", b)
    check_tensor("target", target)
    _check_weights(weight, sample_weight)
    check_float("W", W.dtype)
    dtype, rows = result_dtype("W", W, dtype), X.shape[:-1]
    if X.ndim != 2:
        X, target = _flat_rows("X", X, rows), _flat_rows("target", target, rows)
        sample_weight = None if sample_weight is None else _flat_rows("sample_weight", sample_weight, rows)
    objective, inputs = Objective(target, weight, sample_weight, *options), _model_to_multiply(X, W, b, dtype)
    if must_compose(W):
        loss = _composed_loss("linear_cross_entropy", inputs, objective)
    else:
        refuse_gradients(Objective._fields, objective)
        # Each row's upstream gradient must be known before the kernel sums over the rows.
        loss = fused_loss("linear_cross_entropy", inputs, objective, deferred=reduction == "none")
    return cast(loss.reshape(rows) if reduction == "none" else loss, dtype)


def loss_on_logits(
    name: str, logits: Tensor, objective: Objective, dim: int, dtype: torch.dtype | None, *, composed: bool = False
) -> Tensor:
    target, is_kl = objective.target, name == "kl_divergence"
    names = _NAMES_WITH_A_TEACHER if is_kl else Objective._fields
    check_tensor("logits", logits)
    check_tensor(names[0], target)
    _check_weights(objective.weight, objective.sample_weight)
    check_float("logits", logits.dtype)
    if (dtype := result_dtype("logits", logits, dtype)) == torch.float64:
        logits = cast(logits, dtype)
    if dim != -1:
        logits = logits.movedim(dim, -1)
        objective = Objective(target.movedim(dim, -1), *objective[1:]) if target.ndim == logits.ndim else objective
    if not (composed := composed or must_compose(logits)):
        refuse_gradients(names, objective)
    # CUDA has no kernel for the divergence.
    if composed or (is_kl and logits.is_cuda):
        return cast(_composed_loss(name, (logits,), objective), dtype)
    # A float16 gradient would underflow before a loss scale could reach it.
    return cast(fused_loss(name, (logits,), objective, deferred=logits.dtype == torch.float16), dtype)


def _composed_loss(name: str, inputs: tuple[Any, ...], objective: Objective) -> Tensor:
    check_loss(name, inputs, objective)
    return LOSSES[name].composed(*inputs, objective)


def _check_weights(weight: Tensor | None, sample_weight: Tensor | None) -> None:
    if weight is not None:
        check_tensor("weight", weight)
    if sample_weight is not None:
        check_tensor("sample_weight", sample_weight)


def _model_to_multiply(X: Tensor, W: Tensor, b: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor, Any]:
    """The kernels compute in W's dtype, and return every gradient in it."""
    if dtype == torch.float64 or W.dtype == torch.float64:
        return X, cast(W, torch.float64), b
    # A GPU multiplies bfloat16 a dozen times as fast as float32.
    if W.is_cuda and is_autocasting(W) and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        return cast(X, torch.bfloat16), cast(W, torch.bfloat16), b
    if W.is_cuda and W.dtype == X.dtype == torch.bfloat16:
        return X, W, b
    return X, cast(W, torch.float32), b


def _flat_rows(name: str, tensor: Tensor, rows: torch.Size) -> Tensor:
    if tensor.shape[: len(rows)] != rows:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but the rows of X have shape {tuple(rows)}")
    return tensor.flatten(0, len(rows) - 1) if rows else tensor.unsqueeze(0)
