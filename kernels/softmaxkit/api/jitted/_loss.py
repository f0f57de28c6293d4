"""Cross-entropy and its gradient."""

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError

from ...cpu.formulas import _loss
from ...cpu.formulas._targets import INVALID, Kind, Targets, census
from ...cpu.runtime._compile import named
from ...cpu.runtime._pointers import data_of
from ...cpu.runtime._threads import alone
from .._loss import cross_entropy, cross_entropy_grad
from .._options import DEFAULT_IGNORE_INDEX
from ._arrays import (
    borrowed,
    check_shape,
    check_writable,
    deliver,
    destination,
    helper,
    is_none,
    literal,
    overlap,
    overloads,
    pointer_or_null,
    ready,
    real_type,
)


def _labels(target: Any) -> Any:
    """Labels as a contiguous int64 array."""


@overloads(_labels)
def _labels_jitted(target: Any) -> Any:
    def signed(target: Any) -> Any:
        return ready(target, np.int64)

    def checked(target: Any) -> Any:
        for label in np.asarray(target).flat:
            if not (abs(label) < 2.0**63 and label == np.int64(label)):
                raise ValueError("target holds a label that is not a whole number in range:", label)
        return ready(target, np.int64)

    element = types.unliteral(getattr(target, "dtype", target))
    return checked if isinstance(element, types.Float) or element == types.uint64 else signed


@helper
def _explain(labels: Any, n_classes: int, ignore_index: int) -> None:
    if labels is not None:
        for position, label in enumerate(labels.flat):
            if label != ignore_index and not 0 <= label < n_classes:
                raise ValueError("target holds a label out of range, at this position and value:", position, label)
    raise ValueError("weight, sample_weight and a target of distributions must be finite and non-negative")


def _loss_runner(logits: Any, target: Any, label_smoothing: Any, reduction: Any, gradient: bool) -> Any:
    """A jitted `(logits, target, out, *options) -> (loss, gradient)` for these argument types."""
    real, reduction = real_type("logits", logits), literal(reduction)
    if reduction not in ("mean", "sum", "none"):
        raise TypingError(f"reduction must be the constant 'mean', 'sum' or 'none' in jitted code, got {reduction}")
    dtype, averaged, per_row = np.dtype(real), reduction == "mean", reduction == "none" and logits.ndim > 1
    soft = getattr(target, "ndim", 0) == logits.ndim
    if not soft and getattr(target, "ndim", 0) != logits.ndim - 1:
        raise TypingError(f"target must have the axes of logits, or all but the last, got {target}")
    plain_kind = Kind.DISTRIBUTIONS if soft else Kind.LABELS
    smoothed_kind = plain_kind if soft or literal(label_smoothing) == 0 else Kind.SMOOTHED_LABELS
    plain, smoothed = (_loss.loss_kernel(dtype, kind, gradient).function for kind in (plain_kind, smoothed_kind))
    count_rows = census(dtype).function

    def compute_as(logits: Any, grad: Any, losses: Any, arrays: Any, ignore_index: int, smoothing: float) -> float:
        labels, distributions, weight, sample_weight = arrays
        n_rows, n_classes = 1, logits.shape[-1]
        for axis in range(logits.ndim - 1):
            n_rows *= logits.shape[axis]
        targets = Targets(
            pointer_or_null(labels, np.int64),
            pointer_or_null(distributions, real),
            pointer_or_null(weight, real),
            pointer_or_null(sample_weight, real),
            np.int64(ignore_index),
            np.float64(smoothing),
        )
        count = count_rows(alone(), targets, n_rows, n_classes)
        if count == INVALID:
            _explain(labels, n_classes, ignore_index)
        divisor = count if averaged else 1.0
        args = (
            data_of(logits),
            pointer_or_null(grad, real),
            pointer_or_null(losses, real),
            targets,
            divisor,
            n_rows,
            n_classes,
        )
        total = 0.0 if logits.size == 0 else smoothed(args, 0, n_rows) if smoothing else plain(args, 0, n_rows)
        return total / divisor if divisor else np.nan

    variant = f"{reduction}_{smoothed_kind.name}_{gradient}"
    compute = helper(named(compute_as, variant))

    def run(logits: Any, target: Any, out: Any, weight: Any, sample_weight: Any, ignore: int, smoothing: float) -> Any:
        if not 0 <= smoothing <= 1:
            raise ValueError("label_smoothing must lie in [0, 1]")
        check_shape(weight, logits.shape[-1:], "weight must have one entry for each class")
        check_shape(sample_weight, logits.shape[:-1], "sample_weight must have one entry for each row")
        weights = ready(weight, real), ready(sample_weight, real)
        if soft:
            check_shape(target, logits.shape, "a target of distributions must have the shape of logits")
            if ignore >= 0:
                raise ValueError("ignore_index applies to labels, but target holds distributions")
            arrays = None, ready(target, real), weights[0], weights[1]
        else:
            check_shape(target, logits.shape[:-1], "target must have one label for each row")
            arrays = _labels(target), None, weights[0], weights[1]
        source = ready(logits, real)
        if gradient:
            grad = destination(out, source)
            if overlap(grad, arrays[1]) or overlap(grad, arrays[2]) or overlap(grad, arrays[3]):
                grad = grad.copy()
        else:
            grad = None
        if per_row:
            losses = np.zeros(logits.shape[:-1], real)
            compute(source, grad, losses, arrays, ignore, smoothing)
            return losses, grad
        return real(compute(source, grad, None, arrays, ignore, smoothing)), grad

    return helper(named(run, variant))


@overloads(cross_entropy)
def _cross_entropy_jitted(
    logits: Any,
    target: Any,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = DEFAULT_IGNORE_INDEX,
    label_smoothing: Any = 0.0,
    reduction: Any = "mean",
) -> Any:
    run = _loss_runner(logits, target, label_smoothing, reduction, gradient=False)

    def loss(
        logits: Any,
        target: Any,
        weight: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = DEFAULT_IGNORE_INDEX,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
    ) -> Any:
        return run(borrowed(logits), borrowed(target), None, weight, sample_weight, ignore_index, label_smoothing)[0]

    return loss


@overloads(cross_entropy_grad)
def _cross_entropy_grad_jitted(
    logits: Any,
    target: Any,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = DEFAULT_IGNORE_INDEX,
    label_smoothing: Any = 0.0,
    reduction: Any = "mean",
) -> Any:
    run = _loss_runner(logits, target, label_smoothing, reduction, gradient=True)
    if not is_none(out):
        check_writable("out", out, real_type("logits", logits), logits.ndim)

    def loss_and_gradient(
        logits: Any,
        target: Any,
        out: Any = None,
        weight: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = DEFAULT_IGNORE_INDEX,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
    ) -> Any:
        loss, grad = run(
            borrowed(logits), borrowed(target), borrowed(out), weight, sample_weight, ignore_index, label_smoothing
        )
        return loss, deliver(grad, out)

    return loss_and_gradient
