"""The losses of logits, and one-hot targets."""

import functools
import math
from typing import Any

import numpy as np
from numpy import empty

from ..._calls import Form, LossForm, Plan
from ..._dtypes import INT64, name_of, result_dtype
from ..._rules._options import LossOptions
from .. import _tuning
from ..formulas import _one_hot
from ..formulas._reduction import UNCOUNTED, LossShape, LossVariant, loss_routine, reduced_loss
from ..formulas._targets import INVALID, Targets, survey
from ..runtime._threads import parts_for, run
from ._arrays import Array, assign, converted, is_ready, pieces, ready, rounded, shared_dtype, stages
from ._launcher import launcher, runs_of
from ._targets import indices, moderator, preparer


def one_hot(dtype: np.dtype) -> Plan:
    one = converted(np.array(1), dtype)

    def run_one_hot(arrays: Any, n_classes: int) -> Array:
        labels = indices("labels", arrays[0], n_classes)
        out = empty((*labels.shape, n_classes), dtype)
        if out.size:
            parts = parts_for(out.nbytes / _tuning.STREAM_BYTES_PER_CYCLE + 2 * labels.size, labels.size)
            run(_one_hot.one_hot(np.dtype(f"i{one.itemsize}")).entry, parts, labels, out, one, labels.size, n_classes)
        return out

    return run_one_hot


def loss(logits: Form, form: LossForm, gradient: bool, wide: bool, has_out: bool) -> Plan:
    shape, dtype, per_row, labelled = form.shape, form.dtype, form.reduction == "none", form.against == "labels"
    teacher, stored = form.target if form.against == "teacher" else None, result_dtype(logits.dtype)
    read_as, loss_dtype = shared_dtype(logits, teacher), dtype if wide else stored
    variant, prepare = LossVariant.of(form.against, gradient, form.on), preparer(form)
    moderate, weighted = moderator(form), bool(form.weight or form.sample_weight)

    def launch_for(n_rows: int, inner: int = 1, runs: Any = None) -> Any:
        rows = LossShape(survey(dtype).address, form.reduction == "mean", n_rows, shape[-1], inner)
        routine = functools.partial(loss_routine, variant, name_of(read_as))
        return launcher(reduced_loss(dtype), routine, rows, read_as, has_out, runs)

    launch, empty_result, target_lies = None, functools.partial(empty, shape, stored), is_ready(form.target, dtype)
    axis = _class_axis(logits, read_as) if wide and not has_out and read_as == stored else None
    if axis is not None and (labelled or _class_axis(form.target, read_as if teacher else dtype) == axis):
        launch, target_lies = launch_for(math.prod(shape[:-1]), math.prod(shape[axis:-1])), True
        empty_result = functools.partial(_empty_with_classes_on, axis, shape, stored)
    elif (runs := runs_of(read_as, logits, teacher)) and (labelled or teacher or target_lies):
        launch = launch_for(math.prod(shape[:-1]), 1, runs)
    # The kernel that sums the losses can also check a target, if no conversion can hide a bad entry.
    checks_target = launch and not teacher and (form.target.dtype.kind == "i" if labelled else target_lies)
    labels_lie = is_ready(form.target, INT64)
    launch_on_piece = functools.cache(launch_for)

    def in_stages(count: float, logits: Array, out: Any, losses: Any, targets: Targets) -> float:
        total = 0.0
        for index in stages(shape, len(shape) - 1):
            piece, place, row_losses, labels, *per_class = pieces(index, logits, out, losses, *targets[:3])
            result = place if place is None or place.dtype == read_as else empty(piece.shape, read_as)
            own = labels, ready(per_class[0], dtype), ready(per_class[1], read_as), targets.weight
            own += (*pieces(index, targets.sample_weight), targets.options)
            total += launch_on_piece(math.prod(piece.shape[:-1]))(count, ready(piece, read_as), result, row_losses, own)
            if result is not place:
                assign(place, result)
        return total

    def run_loss(arrays: Any, options: LossOptions) -> Any:
        logits, target, out, weight, sample_weight = arrays
        if gradient and out is None:
            out = empty_result()
        losses, loss = np.zeros(shape[:-1], dtype) if per_row else None, INVALID
        if checks_target and (weights := moderate(weight, sample_weight) if weighted else (None, None)):
            labels = None if not labelled else target if labels_lie else target.astype(INT64, "C")
            targets = labels, None if labelled else target, None, weights[0], weights[1], options
            loss = launch(UNCOUNTED, logits, out, losses, targets)  # type: ignore[misc]
        if loss == INVALID:
            targets, count = prepare(target, weight, sample_weight, options)
            loss = (launch or in_stages)(count, logits, out, losses, targets)
        loss = rounded(losses if per_row else loss, loss_dtype)
        return (loss, out) if gradient else loss

    return run_loss


def _class_axis(form: Form, dtype: np.dtype) -> int | None:
    """Where the last axis would have to go for the array to be contiguous, with enough rows side by side after it."""
    for axis in range(len(form.shape) - 1 if form.dtype == dtype and not form.contiguous else 0):
        shape, strides = ((*each[:axis], each[-1], *each[axis:-1]) for each in (form.shape, form.strides))
        if form._replace(shape=shape, strides=strides).contiguous:
            return axis if math.prod(shape[axis + 1 :]) >= _tuning.COLUMNS_MIN_ROWS else None
    return None


def _empty_with_classes_on(axis: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    order = *range(axis), *range(axis + 1, len(shape)), axis
    return empty((*shape[:axis], shape[-1], *shape[axis:-1]), dtype).transpose(order)
