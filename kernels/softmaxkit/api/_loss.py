"""Cross-entropy, its gradient, and one-hot targets."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..cpu import _tuning
from ..cpu.formulas import _loss as cpu
from ..cpu.formulas._targets import INVALID, Kind, Targets
from ..cpu.layouts._long_rows import parts_for_long_rows, run_long_rows
from ..cpu.runtime._threads import parts_for, run
from ._arrays import (
    Array,
    compute_dtype,
    converted,
    deliver,
    destination,
    fits,
    is_plain,
    is_ready,
    may_overlap,
    real_array,
    result_dtype,
    round_into,
    stages,
)
from ._devices import gpu, on_gpu
from ._options import DEFAULT_IGNORE_INDEX, LossOptions, integer, loss_options
from ._targets import are_plain_labels, checked_indices, checked_targets, count_rows


def one_hot(labels: Any, n_classes: int, *, dtype: DTypeLike = np.float32) -> Any:
    """An array of shape `(..., n_classes)` that holds 1 at each label and 0 elsewhere.

    >>> one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    n_classes = integer("n_classes", n_classes, minimum=0)
    if on_gpu(labels):
        return gpu().one_hot(labels, n_classes, dtype)
    one = np.array(1, dtype)
    if one.dtype.kind not in "biuf" or one.itemsize > 8:
        raise TypeError(f"dtype must be a real number type of at most 64 bits, got {one.dtype}")
    labels = checked_indices("labels", labels, n_classes)
    out = np.empty((*labels.shape, n_classes), one.dtype)
    if out.size:
        parts = parts_for(out.nbytes / _tuning.STREAM_BYTES_PER_CYCLE + 2 * labels.size, labels.size)
        run(cpu.one_hot(np.dtype(f"i{one.itemsize}")).entry, parts, labels, out, one, labels.size, n_classes)
    return out


def cross_entropy(
    logits: Any,
    target: Any,
    *,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """The negative log-likelihood of `target` under `softmax(logits)`, each row's to 8 ULP.

    `logits` is `(..., K)`. `target` holds labels of shape `(...)`, or distributions of shape `(..., K)`.
    `weight` (per class), `ignore_index`, `label_smoothing` and `reduction` ("mean", "sum" or "none") are
    PyTorch's. `sample_weight` scales a row's loss and its share of the mean's denominator.

    >>> cross_entropy([[0.0, 0.0], [9.0, -np.inf]], [1, 0], reduction="none")
    array([0.69314718, 0.        ])
    """
    common = weight is sample_weight is None and is_plain(logits)
    if common and are_plain_labels(target, logits.shape, ignore_index, label_smoothing, reduction):
        loss = _common_loss(logits, None, target, ignore_index, reduction)
        if loss is not None:
            return loss
    options = loss_options(weight, sample_weight, ignore_index, label_smoothing, reduction)
    if on_gpu(logits, target, weight, sample_weight):
        return gpu().cross_entropy(logits, target, options)
    logits, targets, count = _checked(logits, target, options)
    return _loss(logits, None, targets, count, reduction)


def cross_entropy_grad(
    logits: Any,
    target: Any,
    *,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> tuple[Any, Any]:
    """`cross_entropy`, and its gradient with respect to `logits`, from one pass.

    With `reduction="none"` the gradient is that of the sum. `out` takes the gradient, and may be `logits` itself.

    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    common = weight is sample_weight is None and is_plain(logits)
    common = common and are_plain_labels(target, logits.shape, ignore_index, label_smoothing, reduction)
    if common and (out is None or (fits(out, logits) and not may_overlap(out, target))):
        grad = np.empty(logits.shape, logits.dtype) if out is None else out
        loss = _common_loss(logits, grad, target, ignore_index, reduction)
        if loss is not None:
            return loss, grad
    options = loss_options(weight, sample_weight, ignore_index, label_smoothing, reduction)
    if on_gpu(logits, target, out, weight, sample_weight):
        return gpu().cross_entropy_grad(logits, target, out, options)
    logits, targets, count = _checked(logits, target, options)
    grad = destination(out, logits, result_dtype(logits.dtype), *targets[:4])
    return _loss(logits, grad, targets, count, reduction), deliver(grad, out)


def divisor_for(count: float, reduction: str) -> float:
    return count if reduction == "mean" else 1.0


def reduced(total: float, count: float, reduction: str) -> float:
    if reduction != "mean":
        return total
    return total / count if count else math.nan


def rounded(loss: Any, dtype: np.dtype) -> Any:
    """A float64 loss, or an array of losses, in the result's dtype. One too large for it becomes inf."""
    # Within float16's normal range, no warning needs silencing.
    if type(loss) is float and (1e-4 < loss < 6e4 or loss == 0):
        return dtype.type(loss)
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(loss, dtype)[()]


def _common_loss(logits: Array, grad: Array | None, labels: Array, ignore_index: int, reduction: str) -> Any:
    """None, with nothing written, if a label is bad or no row counts."""
    dtype, n_rows, n_classes = logits.dtype, labels.size, logits.shape[-1]
    if logits.nbytes < _tuning.UNTHREADED_ROW_BYTES:
        entry, loss_rows = _small_kernels(dtype, grad is not None)
        loss = entry(loss_rows, logits, grad, labels, ignore_index, reduction == "mean", n_rows, n_classes)
        return None if loss == INVALID else rounded(loss, dtype)
    targets = labels, None, None, None, ignore_index, 0.0
    if (count := count_rows(targets, n_rows, n_classes, dtype, labels.nbytes)) <= 0:
        return None
    divisor = divisor_for(count, reduction)
    return rounded(_launch(logits, grad, None, targets, Kind.LABELS, divisor) / divisor, dtype)


@functools.cache
def _small_kernels(dtype: np.dtype, gradient: bool) -> tuple[Callable[..., float], int]:
    return cpu.small_loss(dtype).entry, cpu.loss_kernel(dtype, Kind.LABELS, gradient).address


def _checked(logits: Any, target: Any, options: LossOptions) -> tuple[Array, Targets, float]:
    logits = real_array("logits", logits)
    if logits.ndim == 0:
        raise ValueError("logits has shape (); it needs a last axis of classes")
    return logits, *checked_targets(target, logits.shape, compute_dtype(logits.dtype), options)


def _loss(logits: Array, grad: Array | None, targets: Targets, count: float, reduction: str) -> Any:
    dtype = compute_dtype(logits.dtype)
    losses = np.zeros(logits.shape[:-1], dtype) if reduction == "none" else None
    divisor = divisor_for(count, reduction)
    if logits.size == 0:
        total = 0.0
    elif is_ready(logits, dtype) and (targets.distributions is None or is_ready(targets.distributions, dtype)):
        total = _launch(logits, grad, losses, targets, targets.kind, divisor)
    else:
        total = _in_stages(logits, grad, losses, targets, divisor)
    return rounded(reduced(total, count, reduction) if losses is None else losses, result_dtype(logits.dtype))


def _in_stages(logits: Array, grad: Array | None, losses: Array | None, targets: Targets, divisor: float) -> float:
    dtype, matrix = compute_dtype(logits.dtype), (-1, logits.shape[-1])
    logits = logits.reshape(matrix)
    distributions = None if targets.distributions is None else targets.distributions.reshape(matrix)
    total = 0.0
    for rows in stages(logits.shape):
        staged = converted(logits[rows], dtype)
        labels, sample_weight, row_losses = (
            None if array is None else array.reshape(-1)[rows]
            for array in (targets.labels, targets.sample_weight, losses)
        )
        some = targets._replace(labels=labels, sample_weight=sample_weight)
        if distributions is not None:
            some = some._replace(distributions=converted(distributions[rows], dtype))
        total += _launch(staged, None if grad is None else staged, row_losses, some, some.kind, divisor)
        if grad is not None:
            round_into(grad.reshape(matrix)[rows], staged)
    return total


def _launch(logits: Array, grad: Array | None, losses: Array | None, targets: Any, kind: Kind, divisor: float) -> float:
    dtype, n_classes = logits.dtype, logits.shape[-1]
    n_rows, cycles, parts = logits.size // n_classes, logits.nbytes * _tuning.ROW_CYCLES_PER_BYTE, 1
    args = logits, grad, losses, targets, divisor, n_rows, n_classes
    if cycles >= _tuning.THREADED_CYCLES:
        if segments := parts_for_long_rows(cycles, n_rows, dtype):
            return run_long_rows(cpu.long_row_loss_kernel(dtype, kind, grad is not None), segments, args)
        parts = parts_for(cycles, n_rows)
    loss_rows = cpu.loss_kernel(dtype, kind, grad is not None)
    if parts == 1:
        return loss_rows.entry(args, 0, n_rows)
    return run(cpu.total_loss(dtype).entry, parts, loss_rows.address, args)
