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
from ._launcher import launcher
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


def loss(logits: Form, form: LossForm, gradient: bool, loss_dtype: np.dtype, has_out: bool) -> Plan:
    shape, dtype, per_row, labelled = form.shape, form.dtype, form.reduction == "none", form.against == "labels"
    stored, read_as = (
        result_dtype(logits.dtype),
        shared_dtype(logits, form.target if form.against == "teacher" else None),
    )
    target_dtype = INT64 if labelled else read_as if form.against == "teacher" else dtype
    as_they_lie = is_ready(logits, read_as) and is_ready(form.target, target_dtype)
    variant, prepare = LossVariant.of(form.against, gradient, form.on), preparer(form)
    moderate, weighted = moderator(form), bool(form.weight or form.sample_weight)

    @functools.cache
    def launch_for(n_rows: int) -> Any:
        rows = LossShape(survey(dtype).address, form.reduction == "mean", n_rows, shape[-1])
        routine = functools.partial(loss_routine, variant, name_of(read_as))
        return launcher(reduced_loss(dtype), routine, rows, read_as, has_out)

    def in_stages(logits: Array, out: Any, losses: Any, targets: Targets, count: float) -> float:
        total, whole = 0.0, as_they_lie or (labelled and logits.dtype == read_as and logits.flags.c_contiguous)
        for index in [(...,)] if whole else stages(shape, len(shape) - 1):
            piece, place, row_losses, labels, *per_class = pieces(index, logits, out, losses, *targets[:3])
            result = place if place is None or place.dtype == read_as else empty(piece.shape, read_as)
            own = labels, *(ready(array, target_dtype) for array in per_class), targets.weight
            own += (*pieces(index, targets.sample_weight), targets.options)
            total += launch_for(math.prod(piece.shape[:-1]))(count, ready(piece, read_as), result, row_losses, own)
            if result is not place:
                assign(place, result)
        return total

    # The kernel that sums the losses can also check a target that needs no conversion.
    launch = launch_for(math.prod(shape[:-1])) if as_they_lie and form.against != "teacher" else None

    def run_loss(arrays: Any, options: LossOptions) -> Any:
        logits, target, out, weight, sample_weight = arrays
        if gradient and out is None:
            out = empty(shape, stored)
        losses, loss = np.zeros(shape[:-1], dtype) if per_row else None, INVALID
        if launch and (weights := moderate(weight, sample_weight) if weighted else (None, None)):
            labels, distributions = (target, None) if labelled else (None, target)
            loss = launch(
                UNCOUNTED, logits, out, losses, (labels, distributions, None, weights[0], weights[1], options)
            )
        if loss == INVALID:
            loss = in_stages(logits, out, losses, *prepare(target, weight, sample_weight, options))
        loss = rounded(losses if per_row else loss, loss_dtype)
        return (loss, out) if gradient else loss

    return run_loss
