"""From a loss's arguments, as the user gave them, to a kernel or a composed formula."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._arguments import (
    HALVES,
    PLAIN,
    are_plain,
    as_scalar,
    cast,
    check_float,
    check_tensor,
    compute_dtype,
    is_learned,
    plain_number,
    result_dtype,
)
from ._composed_rows import finite_top, is_off, stretched
from ._criterion import OWN_OPTIONS, Criterion, LossOptions, replaced
from ._loss_autograd import fused_loss, ordinary_cross_entropy
from ._loss_operators import LOSSES
from ._routes import IS_RECENT, has_kernels, is_ordinary, is_plain_on_cpu, must_compose
from ._rules import check_loss


def against_target(logits: Tensor, criterion: Criterion, dim: int | None, dtype: torch.dtype | None) -> Tensor:
    """The cross-entropy. With no `dim`, the classes are last, unless the call could mean torch's dim 1."""
    is_usual = dtype is None and is_ordinary(logits) and _is_plain(criterion)
    if not is_usual:
        logits, dtype = _ready(logits, dtype)
        _check_tensors("target", criterion)
    if dim is None:
        if logits.ndim > 2:
            _refuse_classes_on_dim_1(logits, criterion)
    elif dim != -1:
        logits, criterion = _with_classes_last(logits, criterion, dim)
    if is_usual:
        return ordinary_cross_entropy(logits, criterion)
    return cast(_loss("cross_entropy", (logits,), criterion, _is_beyond_kernels(criterion.target)), dtype)


def _is_plain(criterion: Criterion) -> bool:
    """Whether the kernel takes it as it is, and nothing in it needs a gradient."""
    for tensor in criterion[:3]:
        if tensor is not None and (not is_plain_on_cpu(tensor) or tensor.requires_grad or tensor.is_inference()):
            return False
    return criterion.target is not None and PLAIN.issuperset(map(type, criterion.options))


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
        criterion = replaced(criterion, target=target[0])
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
        criterion = replaced(criterion, target=teacher_logits.detach())
    # CUDA has no kernel for the divergence.
    return cast(_loss("kl_divergence", (logits, teacher_logits), criterion, logits.is_cuda), dtype)


def _loss(name: str, inputs: tuple[Any, ...], criterion: Criterion, composed: bool) -> Tensor:
    """By the route that the call needs. The kernels differentiate the inputs, and a temperature by way of those."""
    _, weight, sample_weight, options, l2 = criterion
    composed = composed or must_compose(inputs[0])
    if weight is not None or sample_weight is not None:
        composed = composed or _is_beyond_kernels(weight) or _is_beyond_kernels(sample_weight)
    # TorchDynamo fails on a float that is first read inside an autograd function, so l2 is read here.
    if not are_plain(l2, *options):
        temperature, others = options.temperature, replaced(options, temperature=1.0)
        composed = composed or True in [is_learned(each) for each in others]
        composed = composed or (is_learned(temperature) and not _sees_only_gaps(options))
        criterion = _with_each_option(as_scalar if composed else plain_number, criterion)
        if is_learned(temperature) and not composed:
            inputs = tuple([_tempered(cast(x, compute_dtype(inputs[0])), temperature) for x in inputs])
    if composed:
        check_loss(name, inputs, criterion)
        return LOSSES[name].composed(*inputs, criterion)
    return fused_loss(name, inputs, criterion, _must_defer(inputs[0].dtype, options))


def _sees_only_gaps(options: LossOptions) -> bool:
    """Whether the loss is a function of the logits' gaps over the temperature, as with torch's own options."""
    return False not in [
        is_off(getattr(options, name), default) for name, default in OWN_OPTIONS if name != "temperature"
    ]


def _tempered(logits: Tensor, temperature: Tensor) -> Tensor:
    """Measured from zero, a large offset such as padding would drown the temperature's gradient in rounding."""
    return stretched(logits, temperature.reshape(()), about=finite_top(logits, -1))


def _must_defer(dtype: torch.dtype, options: LossOptions) -> bool:
    """Whether a gradient of that dtype has to wait for the upstream one."""
    if dtype not in HALVES:
        return False
    # float16 would underflow before a loss scale could reach it. A bfloat16 gradient is found again unless the
    # upstream one is a power of two, which is likely only for a scalar, and which a compiled graph cannot ask.
    return dtype == torch.float16 or options.reduction == "none" or is_dynamo_compiling()


def _is_beyond_kernels(tensor: Tensor | None) -> bool:
    """For a target or a weight, which no kernel differentiates."""
    return tensor is not None and ((tensor.requires_grad and torch.is_grad_enabled()) or not has_kernels(tensor))


def _with_each_option(convert: Any, criterion: Criterion) -> Criterion:
    options = [convert(name, value) for name, value in zip(LossOptions._fields, criterion.options, strict=True)]
    return replaced(criterion, options=LossOptions(*options))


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
    if dim == logits.ndim - 1:
        return logits, criterion
    if criterion.target.ndim == logits.ndim:
        criterion = replaced(criterion, target=criterion.target.movedim(dim, -1))
    return logits.movedim(dim, -1), criterion


def _refuse_classes_on_dim_1(logits: Tensor, criterion: Criterion) -> None:
    shape = _shape_of(logits)
    if not _fits(shape, 1, criterion):
        return
    given = f"logits of shape {shape} and a target of shape {_shape_of(criterion.target)}"
    if _fits(shape, len(shape) - 1, criterion):
        raise ValueError(
            f"{given} fit classes on the last dim and on dim 1, where torch has them; pass dim=-1 or dim=1"
        )
    raise ValueError(
        f"{given} fit classes only on dim 1, where torch has them, and the default is the last; pass dim=1"
    )


def _fits(shape: tuple[int, ...], dim: int, criterion: Criterion) -> bool:
    target, weight, sample_weight, _, _ = criterion
    rows = (*shape[:dim], *shape[dim + 1 :])
    return (
        _has_shape(target, shape if target.ndim == len(shape) else rows)
        and (weight is None or _has_shape(weight, (shape[dim],)))
        and (sample_weight is None or _has_shape(sample_weight, rows))
    )


def _has_shape(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    if tensor.ndim != len(shape):
        return False
    # To ask whether a free length equals another would make an exported graph refuse that length.
    is_free = torch.compiler.is_exporting() and (IS_RECENT or not is_dynamo_compiling())
    holds = torch.fx.experimental.symbolic_shapes.statically_known_true if is_free else bool
    return False not in [holds(own == length) for own, length in zip(_shape_of(tensor), shape, strict=True)]


def _shape_of(tensor: Tensor) -> tuple[int, ...]:
    """TorchScript's tracer makes tensors of the lengths, and warns of any other way to read them."""
    return tuple(map(operator.index, tensor.shape) if torch.jit.is_tracing() else tensor.shape)
