"""From the arguments as the user gave them, to the kernels or to torch's own operations."""

import torch
from torch import Tensor

from .._arguments import are_plain, as_scalar, cast, check_float, check_tensor, is_learned, plain_number, result_dtype
from .._criterion import Criterion, LossOptions, replaced
from .._routes import has_kernels, must_compose
from . import _autograd, _composed
from ._call import Call, Operands
from ._one_slab import loss_if_usual
from ._products import product_dtype


def of_linear_scores(X: Tensor, W: Tensor, b: Tensor | None, criterion: Criterion, dtype: torch.dtype | None) -> Tensor:
    """The cross-entropy of `X Wᵀ + b`."""
    head, (target, weight, sample_weight, options, l2) = flat_head("", X, W, b), criterion
    rows, dtype = X.shape[:-1], result_dtype("W", W, dtype)
    check_tensor("target", target)
    if weight is not None:
        check_tensor("weight", weight)
    if sample_weight is not None:
        sample_weight = one_for_each_row("sample_weight", sample_weight, rows)
    if len(rows) != 1:
        if target.shape[: len(rows)] != rows:
            raise _other_rows("target", target, rows)
        criterion = Criterion(_flat(target, len(rows)), weight, sample_weight, options, l2)
    products = product_dtype(X, W, torch.float64 in (dtype, W.dtype))
    if products == torch.bfloat16 and W.is_cpu and (loss := loss_if_usual(*head, criterion, dtype)) is not None:
        return loss
    loss = evaluate(Call(criterion, "cross_entropy", rows, dtype, products), Operands(*head))
    return loss.reshape(rows) if len(rows) != 1 and options.reduction == "none" else loss


def evaluate(call: Call, operands: Operands) -> Tensor:
    """By the route that the call needs."""
    target, weight, sample_weight, options, l2 = call.criterion
    composed = must_compose(operands.W) or not (operands.W.is_cpu or _suits_the_gpu(call, operands))
    if target.requires_grad or weight is not None or sample_weight is not None:
        composed = composed or is_learned(target) or is_learned(weight) or is_learned(sample_weight)
    if not are_plain(l2, *options):
        composed = composed or True in [is_learned(each) for each in (l2, *replaced(options, temperature=1.0))]
        if is_learned(options.temperature):
            operands = replaced(operands, learned_temperature=as_scalar("temperature", options.temperature))
            # Only the CPU's loop over slabs finds this gradient, and it has no penalty.
            composed = composed or not operands.W.is_cpu or isinstance(l2, Tensor) or l2 != 0
        convert = as_scalar if composed else plain_number
        options = LossOptions(*[convert(name, each) for name, each in zip(LossOptions._fields, options, strict=True)])
        call = replaced(call, criterion=Criterion(target, weight, sample_weight, options, convert("l2", l2)))
    return cast((_composed if composed else _autograd).evaluate(call, operands), call.result_dtype)


def _suits_the_gpu(call: Call, operands: Operands) -> bool:
    tensors = operands.X, operands.b, *call.criterion[:3]
    return call.function == "cross_entropy" and False not in [each is None or has_kernels(each) for each in tensors]


def flat_head(prefix: str, X: Tensor, W: Tensor, b: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    check_tensor(prefix + "X", X)
    check_tensor(prefix + "W", W)
    check_float(prefix + "W", W.dtype)
    if b is not None:
        check_tensor(prefix + "b", b)
        if not b.is_floating_point():
            raise TypeError(f"{prefix}b is the bias, but its dtype is {b.dtype}; the order is (X, W, b, target)")
    if X.ndim == 0:
        raise ValueError(f"{prefix}X has shape (); it needs a last axis of features")
    return X if X.ndim == 2 else _flat(X, X.ndim - 1), W, b


def one_for_each_row(name: str, tensor: Tensor, rows: torch.Size) -> Tensor:
    check_tensor(name, tensor)
    if tensor.shape != rows:
        raise _other_rows(name, tensor, rows)
    return tensor.flatten()


def _flat(tensor: Tensor, n_row_dims: int) -> Tensor:
    return tensor.flatten(0, n_row_dims - 1) if n_row_dims else tensor.unsqueeze(0)


def _other_rows(name: str, tensor: Tensor, rows: torch.Size) -> ValueError:
    return ValueError(f"{name} has shape {tuple(tensor.shape)}, but the rows of X have shape {tuple(rows)}")
