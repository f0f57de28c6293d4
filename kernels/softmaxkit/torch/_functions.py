"""The public functions on tensors: checks, dtypes and shapes."""

from typing import Any

import torch
from torch import Tensor

from ..api import integer, penalty
from . import _autograd

_HALVES = (torch.float16, torch.bfloat16)


def softmax(x: Tensor, dim: int = -1, *, axis: int = -1) -> Tensor:
    """exp(x) / Σ exp(x) along `dim`, for which `axis` is another name.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.softmax(torch.tensor([0.0, 0.0, -torch.inf]))
    tensor([0.5000, 0.5000, 0.0000])
    """
    return _along(_autograd.Softmax, x, dim, axis)


def log_softmax(x: Tensor, dim: int = -1, *, axis: int = -1) -> Tensor:
    """x − log Σ exp(x) along `dim`, for which `axis` is another name.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.log_softmax(torch.tensor([0.0, -30.0]))
    tensor([-9.3576e-14, -3.0000e+01])
    """
    return _along(_autograd.LogSoftmax, x, dim, axis)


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
) -> Tensor:
    """`softmaxkit.cross_entropy`, differentiable once with respect to `logits`.

    The classes lie along `dim`; pass 1 for torch's `(N, K, ...)` layout.

    >>> import torch, softmaxkit.torch
    >>> logits = torch.zeros(1, 4, requires_grad=True)
    >>> softmaxkit.torch.cross_entropy(logits, torch.tensor([3])).backward()
    >>> logits.grad
    tensor([[ 0.2500,  0.2500,  0.2500, -0.7500]])
    """
    dtype = _float_dtype("logits", logits)
    target, weight, sample_weight = _constants(target, weight, sample_weight)
    if dim != -1:
        logits, target = logits.movedim(dim, -1), target.movedim(dim, -1) if target.ndim == logits.ndim else target
    with_grad = logits.requires_grad and torch.is_grad_enabled()
    # A float16 gradient would underflow before a loss scale could reach it.
    logits = logits.float() if dtype == torch.float16 and with_grad else _readable(logits)
    options = weight, sample_weight, ignore_index, label_smoothing, reduction
    return _rounded(_autograd.CrossEntropy.apply(logits, target, with_grad, options), dtype)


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
) -> Tensor:
    """The cross-entropy of `X Wᵀ + b`, plus `l2/2 · ‖W‖²`, differentiable once with respect to `X`, `W` and `b`.

    `X` is `(..., D)`, and `W` and `b` are as in `torch.nn.Linear`. The scores are never stored, unless
    `reduction="none"` needs a gradient.

    >>> import torch, softmaxkit.torch
    >>> W = torch.zeros(2, 2, requires_grad=True)
    >>> softmaxkit.torch.linear_cross_entropy(torch.tensor([[1.0, 2.0]]), W, None, torch.tensor([0])).backward()
    >>> W.grad
    tensor([[-0.5000, -1.0000],
            [ 0.5000,  1.0000]])
    """
    dtype = _float_dtype("W", W)
    X, W = _readable(_tensor("X", X)), W.float() if W.dtype in _HALVES else W
    b = None if b is None else _readable(_tensor("b", b))
    target, weight, sample_weight = _constants(target, weight, sample_weight)
    rows = X.shape[:-1]
    if X.ndim != 2:
        X, target = _flat_rows("X", X, rows), _flat_rows("target", target, rows)
        sample_weight = None if sample_weight is None else _flat_rows("sample_weight", sample_weight, rows)

    with_grad = torch.is_grad_enabled() and (W.requires_grad or X.requires_grad or (b is not None and b.requires_grad))
    options = weight, sample_weight, ignore_index, label_smoothing, reduction
    if reduction == "none" and with_grad:
        # Each row's upstream gradient is known only in the backward pass, too late for the fused sum.
        penalty(l2, reduction)
        scores = _stored_scores(X, W, b, target, sample_weight, ignore_index)
        loss = _autograd.CrossEntropy.apply(scores, target, True, options)
    else:
        loss = _autograd.LinearCrossEntropy.apply(X, W, b, target, l2, with_grad, options)
    return _rounded(loss.reshape(rows) if reduction == "none" else loss, dtype)


def _stored_scores(
    X: Tensor, W: Tensor, b: Tensor | None, target: Tensor, sample_weight: Tensor | None, ignore_index: int
) -> Tensor:
    if W.ndim != 2 or X.shape[1] != W.shape[1] or (b is not None and b.shape != W.shape[:1]):
        shapes = (None if tensor is None else tuple(tensor.shape) for tensor in (X, W, b))
        raise ValueError("X, W and b have shapes {}, {} and {}; expected (N, D), (K, D) and (K,)".format(*shapes))
    # A NaN in an ignored row would reach W's gradient as 0 · NaN. The loss refuses other shapes.
    for values, ignored in ((target, ignore_index), (sample_weight, 0)):
        if values is not None and values.shape == X.shape[:1]:
            X = X.masked_fill((values.double() == ignored).to(X.device)[:, None], 0)
    return torch.nn.functional.linear(X.to(W.dtype), W, None if b is None else b.to(W.dtype)).to(W.dtype)


def _along(function: Any, x: Tensor, dim: int, axis: int) -> Tensor:
    if dim != -1 and axis != -1:
        raise TypeError("give dim or axis, not both")
    dtype = _float_dtype("x", x)
    return _rounded(function.apply(_readable(x), integer("dim", dim if axis == -1 else axis)), dtype)


def _tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def _float_dtype(name: str, value: Any) -> torch.dtype:
    """The dtype of the result. Autocast keeps softmax and losses in float32."""
    dtype = _tensor(name, value).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"{name} must have a real floating-point dtype, got {dtype}")
    return torch.float32 if dtype in _HALVES and torch.is_autocast_enabled(value.device.type) else dtype


def _constants(target: Tensor, weight: Tensor | None, sample_weight: Tensor | None) -> tuple[Any, Any, Any]:
    return (
        _constant("target", target),
        None if weight is None else _constant("weight", weight),
        None if sample_weight is None else _constant("sample_weight", sample_weight),
    )


def _constant(name: str, value: Any) -> Tensor:
    if _tensor(name, value).requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, which softmaxkit.torch does not compute; pass {name}.detach()")
    return _readable(value)


def _readable(tensor: Tensor) -> Tensor:
    """Widen the half-precision tensors that the kernels cannot read, or that autocast would widen."""
    if tensor.dtype in _HALVES and (not tensor.is_cuda or torch.is_autocast_enabled("cuda")):
        return tensor.float()
    return tensor


def _rounded(result: Tensor, dtype: torch.dtype) -> Tensor:
    return result if result.dtype == dtype else result.to(dtype)


def _flat_rows(name: str, tensor: Tensor, rows: torch.Size) -> Tensor:
    if tensor.shape[: len(rows)] != rows:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but the rows of X have shape {tuple(rows)}")
    return tensor.flatten(0, len(rows) - 1) if rows else tensor.unsqueeze(0)
