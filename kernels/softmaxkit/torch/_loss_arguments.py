"""From a loss's arguments, as the user gave them, to a kernel or a composed formula."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._arguments import (
    HALVES,
    PLAIN,
    as_scalar,
    cast,
    check_float,
    check_tensor,
    compute_dtype,
    flat_rows,
    is_autocasting,
    is_learned,
    plain_number,
    result_dtype,
)
from ._composed_rows import stretched
from ._criterion import Criterion, LossOptions
from ._loss_autograd import fused_loss
from ._loss_operators import LOSSES
from ._routes import has_kernels, must_compose
from ._rules import check_loss


def against_target(logits: Tensor, criterion: Criterion, dim: int | None, dtype: torch.dtype | None) -> Tensor:
    """The cross-entropy. With no `dim`, the classes are last, unless the call could mean torch's dim 1."""
    logits, dtype = _ready(logits, dtype)
    _check_tensors("target", criterion)
    if dim is None and logits.ndim > 2:
        _refuse_classes_on_dim_1(logits, criterion)
    elif dim is not None and dim != -1:
        logits, criterion = _with_classes_last(logits, criterion, dim)
    return cast(_loss("cross_entropy", (logits,), criterion, _is_beyond_kernels(criterion.target)), dtype)


def as_in_torch(input: Tensor, criterion: Criterion, dtype: torch.dtype | None) -> Tensor:
    """The cross-entropy, with the shapes that torch's takes and gives."""
    target = criterion.target
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        check_tensor("input", input)
        check_tensor("target", target)
    if target.is_floating_point():
        if dtype is None and target.ndim == input.ndim and target.dtype != input.dtype:
            dtype = torch.promote_types(result_dtype("input", input, None), target.dtype)
    elif input.ndim == 1 and target.shape == (1,):
        criterion = criterion._replace(target=target[0])
    return against_target(input, criterion, 1 if input.ndim > 2 else -1, dtype).contiguous()


def against_teacher(logits: Tensor, criterion: Criterion, dim: int, dtype: torch.dtype | None) -> Tensor:
    """The KL divergence."""
    logits, dtype = _ready(logits, dtype)
    _check_tensors("teacher_logits", criterion)
    if dim != -1:
        logits, criterion = _with_classes_last(logits, criterion, dim)
    teacher_logits = criterion.target
    if teacher_logits.requires_grad:
        teacher_logits = cast(teacher_logits, compute_dtype(logits))
        criterion = criterion._replace(target=teacher_logits.detach())
    # CUDA has no kernel for the divergence.
    return cast(_loss("kl_divergence", (logits, teacher_logits), criterion, logits.is_cuda), dtype)


def of_linear_scores(X: Tensor, W: Tensor, b: Tensor | None, criterion: Criterion, dtype: torch.dtype | None) -> Tensor:
    """The cross-entropy of `X Wᵀ + b`."""
    check_tensor("X", X)
    check_tensor("W", W)
    if b is not None:
        check_tensor("b", b)
        if not b.is_floating_point():
            raise TypeError(f"b is the bias, but its dtype is {b.dtype}; the order is (X, W, b, target)")
    _check_tensors("target", criterion)
    check_float("W", W.dtype)
    dtype, rows = result_dtype("W", W, dtype), X.shape[:-1]
    if X.ndim != 2:
        X, target, sample_weight = flat_rows("X", X, rows), criterion.target, criterion.sample_weight
        sample_weight = None if sample_weight is None else flat_rows("sample_weight", sample_weight, rows)
        criterion = criterion._replace(target=flat_rows("target", target, rows), sample_weight=sample_weight)
    composed = _is_beyond_kernels(criterion.target) or not (has_kernels(X) and (b is None or has_kernels(b)))
    loss = _loss("linear_cross_entropy", _model_to_multiply(X, W, b, dtype), criterion, composed)
    return cast(loss.reshape(rows) if criterion.options.reduction == "none" else loss, dtype)


def _loss(name: str, inputs: tuple[Any, ...], criterion: Criterion, composed: bool) -> Tensor:
    """By the route that the call needs. The kernels differentiate the inputs, and a temperature by way of those."""
    _, weight, sample_weight, options, l2 = criterion
    is_linear = name == "linear_cross_entropy"
    composed = composed or must_compose(inputs[1] if is_linear else inputs[0])
    if weight is not None or sample_weight is not None:
        composed = composed or _is_beyond_kernels(weight) or _is_beyond_kernels(sample_weight)
    if type(l2) not in PLAIN or not _are_plain(options):
        temperature, others = options.temperature, (*options._replace(temperature=1.0), l2)
        # The cap comes before the temperature, so the inputs cannot stand for that.
        composed = composed or True in [is_learned(each) for each in others]
        composed = composed or (is_learned(temperature) and options.softcap is not None)
        criterion = _with_each_option(as_scalar if composed else plain_number, criterion)
        if is_learned(temperature) and not composed:
            inputs = _with_learned_temperature(inputs, temperature, is_linear)
    if composed:
        check_loss(name, inputs, criterion)
        return LOSSES[name].composed(*inputs, criterion)
    return fused_loss(name, inputs, criterion, _must_defer(inputs[1 if is_linear else 0].dtype, options, is_linear))


def _must_defer(dtype: torch.dtype, options: LossOptions, is_linear: bool) -> bool:
    """Whether a gradient of that dtype has to wait for the upstream one."""
    if dtype not in HALVES:
        # The linear kernel sums over the rows.
        return is_linear and options.reduction == "none"
    # float16 would underflow before a loss scale could reach it. A bfloat16 gradient is found again unless the
    # upstream one is 1, which is likely only for a scalar, and which a compiled graph cannot ask.
    return dtype == torch.float16 or options.reduction == "none" or is_dynamo_compiling()


def _is_beyond_kernels(tensor: Tensor | None) -> bool:
    """For a target or a weight, which no kernel differentiates."""
    return tensor is not None and ((tensor.requires_grad and torch.is_grad_enabled()) or not has_kernels(tensor))


def _are_plain(options: LossOptions) -> bool:
    for option in options:  # noqa: SIM110  (a generator takes twice as long)
        if type(option) not in PLAIN:
            return False
    return True


def _with_each_option(convert: Any, criterion: Criterion) -> Criterion:
    options = [convert(name, value) for name, value in zip(LossOptions._fields, criterion.options, strict=True)]
    return criterion._replace(options=LossOptions(*options), l2=convert("l2", criterion.l2))


def _with_learned_temperature(inputs: tuple[Any, ...], temperature: Tensor, is_linear: bool) -> tuple[Any, ...]:
    if not is_linear:
        dtype = compute_dtype(inputs[0])
        return tuple([stretched(cast(x, dtype), temperature) for x in inputs])
    X, W, b = inputs
    dtype = compute_dtype(W)
    b = None if b is None else stretched(cast(b, dtype), temperature)
    return stretched(cast(X, dtype), temperature), cast(W, dtype), b


def _ready(logits: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, torch.dtype]:
    """The logits as they are to be read, and the result's dtype."""
    check_tensor("logits", logits)
    if dtype is None:
        return logits, result_dtype("logits", logits, None)
    check_float("logits", logits.dtype)
    check_float("the result", dtype)
    return cast(logits, dtype) if dtype == torch.float64 else logits, dtype


def _check_tensors(target_name: str, criterion: Criterion) -> None:
    check_tensor(target_name, criterion.target)
    if criterion.weight is not None:
        check_tensor("weight", criterion.weight)
    if criterion.sample_weight is not None:
        check_tensor("sample_weight", criterion.sample_weight)


def _with_classes_last(logits: Tensor, criterion: Criterion, dim: int) -> tuple[Tensor, Criterion]:
    if criterion.target.ndim == logits.ndim:
        criterion = criterion._replace(target=criterion.target.movedim(dim, -1))
    return logits.movedim(dim, -1), criterion


def _refuse_classes_on_dim_1(logits: Tensor, criterion: Criterion) -> None:
    if torch.jit.is_tracing() or not _fits(logits.shape, 1, criterion):
        return
    given = f"logits of shape {tuple(logits.shape)} and a target of shape {tuple(criterion.target.shape)}"
    if _fits(logits.shape, logits.ndim - 1, criterion):
        raise ValueError(
            f"{given} fit classes on the last dim and on dim 1, where torch has them; pass dim=-1 or dim=1"
        )
    raise ValueError(
        f"{given} fit classes only on dim 1, where torch has them, and the default is the last; pass dim=1"
    )


def _fits(shape: torch.Size, dim: int, criterion: Criterion) -> bool:
    target, weight, sample_weight, _, _ = criterion
    rows = (*shape[:dim], *shape[dim + 1 :])
    return (
        _has_shape(target, shape if target.ndim == len(shape) else rows)
        and (weight is None or _has_shape(weight, (shape[dim],)))
        and (sample_weight is None or _has_shape(sample_weight, rows))
    )


def _has_shape(tensor: Tensor, shape: Any) -> bool:
    if tensor.ndim != len(shape):
        return False
    # To ask whether a free length equals another would make an exported graph refuse that length.
    holds = torch.fx.experimental.symbolic_shapes.statically_known_true if torch.compiler.is_exporting() else bool
    return False not in [holds(own == length) for own, length in zip(tensor.shape, shape, strict=True)]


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
