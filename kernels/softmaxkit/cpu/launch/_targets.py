"""Put labels, distributions and weights in the form that the kernels read. No conversion may hide a bad entry."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._calls import BadIndices, BadTargets, LossOptions, Objective
from ..._dtypes import FLOAT32, FLOAT64, INT64, compute_dtype, is_float
from .. import _tuning
from ..formulas._targets import (
    INVALID,
    Targets,
    balancing_exponent,
    census,
    for_scaled_classes,
    largest_weight,
    sparing_exponent,
)
from ..runtime._threads import parts_for, run
from ._arrays import Array, is_ready, ready, record, stages

# Ignoring 0 excuses nothing that is out of range, provided 0 is in it.
_OF_INDICES = LossOptions(ignore_index=0)


class _Invalid(Exception):
    pass


def is_plain(objective: Objective) -> bool:
    """Whether the target can go to the kernels as it is, with no weights beside it."""
    dtype = INT64 if objective.against == "labels" else objective.dtype
    return objective.weight is objective.sample_weight is None and is_ready(objective.target, dtype)


def preparer(objective: Objective) -> Callable[[Array, Any, Any], tuple[Targets, float]]:
    """From `(target, weight, sample_weight)` to the targets, and the denominator of the mean.

    Distributions and a teacher's logits are as large as the logits, so they are left to be converted in stages.
    """
    dtype, against, options = objective.dtype, objective.against, objective.options
    labelled = against == "labels"
    as_it_lies = against != "teacher" and is_ready(objective.target, INT64 if labelled else dtype)
    # The split decides the order of the weights' sum, so it must not depend on the target's dtype.
    nbytes = math.prod(objective.target.shape) * (8 if labelled else dtype.itemsize)
    count = _counter(math.prod(objective.shape[:-1]), objective.shape[-1], dtype, nbytes)

    def prepare(target: Array, weight: Any, sample_weight: Any) -> tuple[Targets, float]:
        try:
            by_class, by_row, scaled = None, None, options
            if weight is not None:
                by_class, exponent = _weights(weight, dtype, objective.scales_freely("weight"))
                scaled = for_scaled_classes(options, exponent)
            if sample_weight is not None:
                by_row, _ = _weights(sample_weight, dtype, objective.scales_freely("sample_weight"))
            read = target if as_it_lies else _whole_numbers(target) if labelled else None
            labels, distributions = (read, None) if labelled else (None, read)
            targets = record(Targets, (labels, distributions, None, by_class, by_row, scaled))
            if read is not None:
                return targets, count(targets)
            if against == "distributions":
                _largest(target, dtype)
            return targets._replace(**{against: target}), count(targets)
        except _Invalid:
            raise BadTargets(objective, target, weight, sample_weight) from None

    return prepare


def indices(name: str, values: Array, limit: int, dtype: np.dtype = FLOAT32) -> Array:
    """Contiguous int64 indices in [0, limit). The check is the same for any `dtype` that is compiled already."""
    try:
        result = _whole_numbers(values)
        if result.size and not limit:
            raise _Invalid
        _counter(result.size, limit, dtype, result.nbytes)(Targets(result, None, None, None, None, _OF_INDICES))
    except _Invalid:
        raise BadIndices(name, values, limit) from None
    return result


def _counter(n_rows: int, n_classes: int, dtype: np.dtype, nbytes: int) -> Callable[[Targets], float]:
    entry, cycles = census(dtype).entry, nbytes / _tuning.STREAM_BYTES_PER_CYCLE

    def count(targets: Targets) -> float:
        if (total := run(entry, parts_for(cycles, n_rows), targets, n_rows, n_classes)) == INVALID:
            raise _Invalid
        return total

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


def _weights(values: Array, dtype: np.dtype, any_scale: bool) -> tuple[Array, int]:
    """A mean is the same at `any_scale`, so it takes a power of two that keeps all in range, which is returned."""
    exponent = any_scale * balancing_exponent(_largest(values, FLOAT64 if any_scale else dtype))
    if exponent:
        values = ready(values, FLOAT64)
        if exponent < 0:
            exponent = sparing_exponent(exponent, values[values > 0].min(), np.finfo(dtype).maxexp)
        with np.errstate(under="ignore"):
            values = np.asarray(np.ldexp(values, exponent))
    return ready(values, dtype), exponent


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
