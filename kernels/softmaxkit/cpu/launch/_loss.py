"""The losses of logits, and one-hot targets."""

import functools
import math
from typing import Any

import numpy as np
from numpy import empty

from ..._calls import NONE, BadTargets, LossCall, LossOptions, OneHotCall, Run
from ..._dtypes import name_of, result_dtype
from .. import _tuning
from ..formulas import _one_hot
from ..formulas._reduction import LossPlan, LossVariant, loss_routine, reduced_loss
from ..formulas._targets import INVALID, Targets, census
from ..layouts._shares import division, layout_of
from ..runtime._threads import ALONE, parts_for, run, team_of, thread_count
from ._arrays import Array, assign, converted, is_ready, may_stream, ready, rounded, shared_dtype, stages, streams
from ._targets import indices, is_plain, preparer


def one_hot(call: OneHotCall) -> Run:
    one, n_classes = converted(np.array(1), call.dtype), call.n_classes

    def run_one_hot(labels: Array) -> Array:
        labels = indices("labels", labels, n_classes)
        out = empty((*labels.shape, n_classes), call.dtype)
        if out.size:
            parts = parts_for(out.nbytes / _tuning.STREAM_BYTES_PER_CYCLE + 2 * labels.size, labels.size)
            run(_one_hot.one_hot(np.dtype(f"i{one.itemsize}")).entry, parts, labels, out, one, labels.size, n_classes)
        return out

    return run_one_hot


def loss(call: LossCall) -> Run:
    objective, gradient, stored = call.objective, call.gradient, result_dtype(call.logits.dtype)
    shape, dtype, per_row = objective.shape, objective.dtype, objective.options.reduction == NONE
    loss_dtype, labelled = stored if call.rounded else dtype, objective.against == "labels"
    # The kernel that sums the losses can also check a target that needs no conversion.
    plain = objective.against != "teacher" and is_plain(objective) and is_ready(call.logits, stored)
    launch, prepare = (
        _launcher(call, math.prod(shape[:-1]), None, objective.options) if plain else None,
        preparer(objective),
    )

    def run_loss(logits: Array, target: Array, out: Any, weight: Any, sample_weight: Any) -> Any:
        if gradient and out is None:
            out = empty(shape, stored)
        losses = np.zeros(shape[:-1], dtype) if per_row else None
        if launch is None:
            loss = _in_stages(call, logits, out, losses, *prepare(target, weight, sample_weight))
        else:
            labels, distributions = (target, None) if labelled else (None, target)
            if (loss := launch(logits, out, losses, labels, distributions, None, None, None)) == INVALID:
                raise BadTargets(objective, target, None, None)
        loss = rounded(losses if per_row else loss, loss_dtype)
        return (loss, out) if gradient else loss

    return run_loss


def _read_as(call: LossCall) -> np.dtype:
    return shared_dtype(call.logits, call.objective.target if call.objective.against == "teacher" else None)


def _launcher(call: LossCall, n_rows: int, count: float | None, options: LossOptions) -> Run:
    """`reduced_loss`, as a function of its arrays. Without the mean's denominator, it checks the targets to find it."""
    objective, stored = call.objective, name_of(_read_as(call))
    dtype, n_classes = objective.dtype, objective.shape[-1]
    variant = LossVariant.of(objective.against, call.gradient, objective.options)
    entry, cycles = reduced_loss(dtype).entry, n_rows * n_classes * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE

    whole = layout_of(n_rows, n_classes, dtype)
    large = call.has_out and may_stream(whole, n_rows * n_classes, stored)

    def plan(layout: str) -> LossPlan:
        counting = (census(dtype).address, 0.0) if count is None else (0, count)
        sweeps = (layout == "segments") * (2 + call.gradient)
        return LossPlan(*counting, loss_routine(variant, stored, layout).address, sweeps, n_rows, n_classes, options)

    if cycles < _tuning.THREADED_CYCLES:
        return functools.partial(entry, ALONE, plan(whole))

    @functools.cache
    def launch_for(threads: int, streamed: bool) -> Run:
        parts, segments = division(cycles, n_rows, dtype)
        layout = "segments" if segments else "streamed" if streamed else whole
        return functools.partial(entry, team_of(parts), plan(layout))

    def on_threads(logits: Array, out: Any, *others: Any) -> float:
        return launch_for(thread_count(), large and streams(out, logits))(logits, out, *others)

    return on_threads


def _in_stages(call: LossCall, logits: Array, out: Any, losses: Any, targets: Targets, count: float) -> float:
    objective, stored, total = call.objective, _read_as(call), 0.0
    target_dtype = stored if objective.against == "teacher" else objective.dtype
    whole = is_ready(call.logits, stored) and (
        objective.against == "labels" or is_ready(objective.target, target_dtype)
    )
    for index in [(...,)] if whole else stages(logits.shape, logits.ndim - 1):
        piece = ready(logits[index], stored)
        place, row_losses, labels, sample_weight = (
            None if array is None else array[index] for array in (out, losses, targets.labels, targets.sample_weight)
        )
        per_class = (
            None if array is None else ready(array[index], target_dtype)
            for array in (targets.distributions, targets.teacher)
        )
        launch = _launcher(call, math.prod(piece.shape[:-1]), count, targets.options)
        result = place if place is None or place.dtype == stored else np.empty(piece.shape, stored)
        total += launch(piece, result, row_losses, labels, *per_class, targets.weight, sample_weight)
        if place is not None and result is not None and result is not place:
            assign(place, result)
    return total
