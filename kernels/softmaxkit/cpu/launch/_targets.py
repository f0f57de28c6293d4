"""Put labels, distributions and weights in the form that the kernels read. No conversion may hide a bad entry."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._calls import LossForm, record
from ..._dtypes import FLOAT32, FLOAT64, INT64, compute_dtype, is_half
from ..._rules._entries import bad_indices, bad_targets, only_visited
from ..._rules._options import CHECKED_DEFAULT, LossOptions
from .. import _tuning
from ..formulas._targets import INVALID, Targets, survey
from ..formulas._weights import are_moderate, balance
from ..runtime._threads import parts_for, run
from ._arrays import Array, is_ready, ready, stages

# Ignoring 0 excuses nothing that is out of range, provided 0 is in it.
_OF_INDICES = CHECKED_DEFAULT._replace(ignore_index=0)


def moderator(form: LossForm) -> Callable[[Any, Any], list[Any] | None]:
    """From `(weight, sample_weight)` to the same as the kernels read them, or None if they need a closer look."""
    dtype, limit, checks = form.dtype, float(np.finfo(form.dtype).max), []
    for i, name in enumerate(("weight", "sample_weight")):
        if given := getattr(form, name):
            # They are checked before rounding, which could hide a tiny negative value or make a huge one infinite.
            exact = compute_dtype(given.dtype)
            checks.append((i, is_ready(given, exact), exact, are_moderate(exact).entry, form.scales_freely(name)))

    def moderate(weight: Any, sample_weight: Any) -> list[Any] | None:
        weights = [weight, sample_weight]
        for i, as_it_lies, exact, are_sound, any_scale in checks:
            values = weights[i] if as_it_lies else ready(weights[i], exact)
            if not are_sound(values, values.size, any_scale, limit):
                return None
            weights[i] = values if exact is dtype else values.astype(dtype)
        return weights

    return moderate


def preparer(form: LossForm) -> Callable[..., tuple[Targets, float]]:
    """From `(target, weight, sample_weight, options, order=None)` to the targets, and the denominator of the mean.

    Distributions and a teacher's logits are as large as the logits, so they are left to be converted in stages.
    """
    dtype, against, labelled, moderate = form.dtype, form.against, form.against == "labels", moderator(form)
    as_it_lies = against != "teacher" and is_ready(form.target, INT64 if labelled else dtype)
    n_rows, n_classes, entry = math.prod(form.shape[:-1]), form.shape[-1], survey(dtype).entry
    weighted = form.weight or form.sample_weight
    # The split decides the order of the weights' sum, so it must not depend on the target's dtype.
    cycles = math.prod(form.target.shape) * (8 if labelled else dtype.itemsize) / _tuning.STREAM_BYTES_PER_CYCLE

    def prepare(target: Array, weight: Any, sample_weight: Any, options: LossOptions, order: Any = None) -> Any:
        read = target if as_it_lies else _whole_numbers(target) if labelled else None
        if read is None and (labelled or (against == "distributions" and not _are_sound(target, dtype))):
            raise bad_targets(form, options, target)
        by_class, by_row = (weights := moderate(weight, sample_weight) if weighted else (None, None)) or (None, None)
        labels, distributions = (read, None) if labelled else (None, read)
        targets = record(Targets, (labels, distributions, None, by_class, by_row, options))
        if not weights:
            sample_weight = sample_weight if order is None else only_visited(sample_weight, order, n_rows)
            targets = _balanced(form, targets, target, weight, sample_weight)
        if (count := run(entry, parts_for(cycles, n_rows), targets, n_rows, n_classes)) == INVALID:
            raise bad_targets(form, options, target)
        return targets._replace(**{against: target}) if read is None else targets, count

    return prepare


def _balanced(form: LossForm, targets: Targets, target: Array, weight: Any, sample_weight: Any) -> Targets:
    given = ready(weight, FLOAT64), ready(sample_weight, FLOAT64)
    used = [None if each is None else np.zeros(each.shape, form.dtype) for each in given]
    into = targets = targets._replace(weight=used[0], sample_weight=used[1])
    n_rows, limit, options = math.prod(form.shape[:-1]), float(np.finfo(form.dtype).max), targets.options
    if form.against == "distributions" and given[0] is not None and (given[0] > limit).any():
        into = targets._replace(distributions=ready(target, form.dtype))
    if (
        z_loss := balance(form.dtype).entry(into, *given, n_rows, form.shape[-1], form.reduction == "mean", limit)
    ) == INVALID:
        raise bad_targets(form, options, target, weight, sample_weight)
    return targets._replace(options=options._replace(z_loss=z_loss))


def indices(name: str, values: Array, limit: int, dtype: np.dtype = FLOAT32) -> Array:
    """Contiguous int64 indices in [0, limit). The check is the same for any `dtype` that is compiled already."""
    result = _whole_numbers(values)
    if result is not None and (limit or not result.size):
        parts = parts_for(result.nbytes / _tuning.STREAM_BYTES_PER_CYCLE, result.size)
        targets = Targets(result, None, None, None, None, _OF_INDICES)
        if run(survey(dtype).entry, parts, targets, result.size, limit) != INVALID:
            return result
    raise bad_indices(name, values, limit)


def _whole_numbers(values: Array) -> Array | None:
    if values.dtype.kind in "bi":
        return ready(values, INT64)
    values = ready(values, FLOAT32) if is_half(values.dtype) else values
    with np.errstate(invalid="ignore"):
        result = values.astype(INT64, order="C")
    return None if (result != values).any() else result


def _are_sound(distributions: Array, dtype: np.dtype) -> bool:
    exact, limit = compute_dtype(distributions.dtype), float(np.finfo(dtype).max)
    pieces = (ready(distributions[index], exact) for index in stages(distributions.shape, distributions.ndim))
    return all(are_moderate(exact).entry(piece, piece.size, False, limit) for piece in pieces)
