"""Put labels, distributions and weights in the form that the kernels read. No conversion may hide a bad entry."""

import math
from typing import Any

import numpy as np

from ..._calls import MEAN, BadIndices, BadTargets, LossOptions, Objective
from ..._dtypes import FLOAT32, FLOAT64, INT64, compute_dtype, is_float
from .. import _tuning
from ..formulas._targets import INVALID, Targets, balancing_exponent, census, largest_weight
from ..runtime._threads import parts_for, run
from ._arrays import Array, is_ready, ready, stages

# Ignoring 0 excuses nothing that is out of range, provided 0 is in it.
_OF_INDICES = LossOptions(ignore_index=0)


class _Invalid(Exception):
    pass


def is_plain(objective: Objective) -> bool:
    """Whether the target can go to the kernels as it is, with no weights beside it."""
    dtype = INT64 if objective.against == "labels" else objective.dtype
    return objective.weight is objective.sample_weight is None and is_ready(objective.target, dtype)


def prepared(objective: Objective, target: Array, weight: Any, sample_weight: Any) -> tuple[Targets, float]:
    """The targets, and the denominator of the mean.

    Distributions and a teacher's logits are as large as the logits, so they are left to be converted in stages.
    """
    dtype, against, averaged = objective.dtype, objective.against, objective.options.reduction == MEAN
    try:
        labels = _whole_numbers(target) if against == "labels" else None
        weights = _weights(weight, dtype, averaged and labels is not None), _weights(sample_weight, dtype, averaged)
        distributions = target if against == "distributions" else None
        unread = distributions is not None and not is_ready(objective.target, dtype)
        if unread:
            _largest(target, dtype)
        targets = Targets(labels, None if unread else distributions, None, *weights, objective.options)
        # The split decides the order of the weights' sum, so it must not depend on the target's dtype.
        nbytes = target.size * (dtype.itemsize if labels is None else 8)
        count = _count(targets, math.prod(objective.shape[:-1]), objective.shape[-1], dtype, nbytes)
    except _Invalid:
        raise BadTargets(objective, target, weight, sample_weight) from None
    if unread or against == "teacher":
        targets = targets._replace(**{against: target})
    return targets, count


def indices(name: str, values: Array, limit: int) -> Array:
    """Contiguous int64 indices in [0, limit)."""
    try:
        result = _whole_numbers(values)
        if result.size and not limit:
            raise _Invalid
        _count(Targets(result, None, None, None, None, _OF_INDICES), result.size, limit, FLOAT32, result.nbytes)
    except _Invalid:
        raise BadIndices(name, values, limit) from None
    return result


def _count(targets: Targets, n_rows: int, n_classes: int, dtype: np.dtype, nbytes: int) -> float:
    parts = parts_for(nbytes / _tuning.STREAM_BYTES_PER_CYCLE, n_rows)
    if (count := run(census(dtype).entry, parts, targets, n_rows, n_classes)) == INVALID:
        raise _Invalid
    return count


def _whole_numbers(values: Array) -> Array:
    if values.dtype.kind in "bi":
        return ready(values, INT64)
    values = ready(values, FLOAT32) if is_float(values.dtype) and values.itemsize == 2 else values
    with np.errstate(invalid="ignore"):
        result = values.astype(INT64, order="C")
    if (result != values).any():
        raise _Invalid
    return result


def _weights(values: Array | None, dtype: np.dtype, any_scale: bool) -> Array | None:
    """A mean is the same at `any_scale`, so it takes one at which nothing overflows or underflows."""
    if values is None:
        return None
    exponent = balancing_exponent(_largest(values, dtype))
    if exponent and any_scale:
        with np.errstate(under="ignore"):
            values = np.asarray(np.ldexp(ready(values, FLOAT64), exponent))
    return ready(values, dtype)


def _largest(values: Array, dtype: np.dtype) -> float:
    """Found before rounding to `dtype`, which could hide a tiny negative value or make a huge one infinite."""
    exact, largest = compute_dtype(values.dtype), 0.0
    for index in [(...,)] if values.dtype == exact and values.flags.c_contiguous else stages(values.shape, values.ndim):
        piece = ready(values[index], exact)
        found = largest_weight(exact).entry(piece, piece.size)
        if found == INVALID or (exact != dtype and found > float(np.finfo(dtype).max)):
            raise _Invalid
        largest = max(largest, found)
    return largest
