"""`torch.nn.functional`, with softmaxkit's kernels in `cross_entropy`, `linear_cross_entropy` and the two softmaxes.

Those keep torch's signatures, class axis and dtypes, and every other name is torch's own. A call that the
kernels cannot take, or that torch has deprecated, goes to torch's function.

>>> import torch
>>> import softmaxkit.torch.functional as F
>>> F.cross_entropy(F.relu(torch.zeros(1, 2, 5)), torch.ones(1, 5, dtype=torch.int64))
tensor(0.6931)
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as torchs
from torch.nn.functional import *  # noqa: F403

from ._arguments import HALVES, is_autocasting
from ._criterion import Criterion, LossOptions
from ._head import of_linear_scores
from ._loss_arguments import as_in_torch
from ._routes import PLAIN_CLASSES, must_compose
from ._row_arguments import for_each_class
from ._scripting import refuse_scripting

# After one of these torch's function is called, to take an argument that we refuse or to raise its own error.
_REFUSALS = (TypeError, ValueError)


def __getattr__(name: str) -> Any:
    return getattr(torchs, name)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.nn.functional.softmax`."""
    if not torch.jit.is_scripting():
        return _along_rows("softmax", input, dim, _stacklevel, dtype)
    return torchs.softmax(input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.nn.functional.log_softmax`."""
    if not torch.jit.is_scripting():
        return _along_rows("log_softmax", input, dim, _stacklevel, dtype)
    return torchs.log_softmax(input, dim, _stacklevel, dtype)


def _along_rows(name: str, input: Tensor, dim: int | None, stacklevel: int, dtype: torch.dtype | None) -> Tensor:
    if dim is not None and _is_ours(input):
        # On the CPU, autocast leaves torch's softmax in its input's dtype.
        own_dtype = input.dtype if input.dtype in HALVES and dtype is None and input.is_cpu else dtype
        try:
            return for_each_class(name, input, dim, -1, 1.0, None, own_dtype).contiguous()
        except _REFUSALS:
            pass
    return getattr(torchs, name)(input, dim, stacklevel + 2, dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, so the classes lie on dim 1."""
    # TorchScript leaves a branch uncompiled only if this is its whole condition.
    if not torch.jit.is_scripting():  # noqa: SIM102
        if size_average is None and reduce is None:
            return _cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    return torchs.cross_entropy(input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing)


def _cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, label_smoothing: float
) -> Tensor:
    is_ours = _is_ours(input) and type(target) in PLAIN_CLASSES
    # torch takes negative weights and targets, and a compiled graph could not turn to it once a kernel refused those.
    if is_ours and not (is_dynamo_compiling() and (weight is not None or target.is_floating_point())):
        options = LossOptions(ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=reduction)
        try:
            return as_in_torch(input, Criterion(target, weight, None, options), None)
        except _REFUSALS:
            pass
    return torchs.cross_entropy(input, target, weight, None, ignore_index, None, reduction, label_smoothing)


def _is_ours(input: Tensor) -> bool:
    return type(input) in PLAIN_CLASSES and not must_compose(input)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """torch 2.13's `linear_cross_entropy`. The kernel chooses its own blocks, so it has no use for `options`."""
    is_ours = _is_ours(input) and type(linear_weight) in PLAIN_CLASSES and type(target) in PLAIN_CLASSES
    if is_ours and (input.dtype == linear_weight.dtype or is_autocasting(input)):
        ignored = -100 if ignore_index is None else ignore_index
        own = LossOptions(ignore_index=ignored, label_smoothing=label_smoothing, reduction=reduction)
        try:
            return of_linear_scores(input, linear_weight, linear_bias, Criterion(target, weight, None, own), None)
        except _REFUSALS:
            # An older torch has no such function to turn to.
            if not hasattr(torchs, "linear_cross_entropy"):
                raise
    return torchs.linear_cross_entropy(
        input,
        linear_weight,
        target,
        linear_bias=linear_bias,
        weight=weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        options=options,
    )


refuse_scripting(linear_cross_entropy)
