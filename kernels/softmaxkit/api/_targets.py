"""Check labels, distributions and weights, and put them in the form the CPU kernels read."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ..cpu import _tuning
from ..cpu.formulas._targets import INVALID, Targets, census
from ..cpu.runtime._threads import parts_for, run
from ._arrays import INT64, Array, check_shape, is_ready, real_array
from ._options import LossOptions, bad_entry, is_distribution

# The float32 kernels compare labels in 32-bit lanes.
_MAX_CLASSES = 2**31 - 1


def checked_targets(
    target: Any, shape: tuple[int, ...], dtype: np.dtype, options: LossOptions
) -> tuple[Targets, float]:
    """The targets for logits of that shape and dtype, and the denominator of the mean.

    Distributions are as large as the logits, so they come back as they are, to be converted piece by piece.
    """
    if shape[-1] > _MAX_CLASSES:
        raise ValueError(f"the loss takes at most {_MAX_CLASSES} classes, got {shape[-1]}")
    target = real_array("target", target)
    weight = _weights("weight", options.weight, shape[-1:], dtype)
    sample_weight = _weights("sample_weight", options.sample_weight, shape[:-1], dtype)
    if is_distribution(target.shape, shape, options.ignore_index):
        labels, distributions = None, target
        if not is_ready(target, dtype):
            _check_non_negative("target", target, dtype)
    else:
        labels, distributions = whole_numbers("target", target), None
    readable = distributions if distributions is not None and is_ready(distributions, dtype) else None
    targets = Targets(labels, readable, weight, sample_weight, options.ignore_index, options.label_smoothing)

    # The split decides the order of the weights' sum, so it must not depend on the target's dtype.
    n_rows = math.prod(shape[:-1])
    count = count_rows(targets, n_rows, shape[-1], dtype, target.size * (dtype.itemsize if labels is None else 8))
    if count == INVALID:
        for name, values in (("weight", weight), ("sample_weight", sample_weight), ("target", distributions)):
            if values is not None:
                _check_non_negative(name, values, dtype)
        check_range("target", target, shape[-1], options.ignore_index)
    return targets if readable is distributions else targets._replace(distributions=distributions), count


def are_plain_labels(target: Any, shape: tuple[int, ...], ignore_index: int, smoothing: float, reduction: str) -> bool:
    """The common call for logits of that shape. On a small batch the general checks would outlast the kernel."""
    return (
        type(target) is ndarray
        and target.dtype == INT64
        and target.flags.c_contiguous
        and shape[:-1] == target.shape != ()
        and shape[-1] <= _MAX_CLASSES
        and type(ignore_index) is int
        and abs(ignore_index) <= _MAX_CLASSES
        and smoothing == 0
        and reduction in ("mean", "sum")
    )


def checked_indices(name: str, values: Any, limit: int) -> Array:
    """Contiguous int64 indices in [0, limit)."""
    values = real_array(name, values)
    indices = whole_numbers(name, values)
    # Ignoring 0 excuses nothing that is out of range, provided 0 is in it.
    as_labels = Targets(indices, None, None, None, 0, 0.0)
    if not limit or count_rows(as_labels, indices.size, limit, np.dtype(np.float32), indices.nbytes) == INVALID:
        check_range(name, values, limit)
    return indices


def whole_numbers(name: str, values: Array) -> Array:
    if values.dtype.kind == "f":
        _refuse(
            name,
            values,
            ~(np.abs(values) < np.float64(2**63)) | (values != np.trunc(values)),
            "expected a whole number",
        )
    elif values.dtype.kind == "u" and values.dtype.itemsize == 8:
        _refuse(name, values, values >= 2**63, "that is out of range")
    return np.asarray(values, np.int64, order="C")


def check_range(name: str, values: Array, limit: int, ignore_index: int | None = None) -> None:
    indices = values.astype(np.int64)
    rule = f"expected a whole number in [0, {limit})" + ("" if ignore_index is None else f" or {ignore_index=}")
    _refuse(name, values, ((indices < 0) | (indices >= limit)) & (indices != ignore_index), rule)


def count_rows(targets: Any, n_rows: int, n_classes: int, dtype: np.dtype, nbytes: int) -> float:
    """The denominator of the mean, or INVALID."""
    parts = parts_for(nbytes / _tuning.STREAM_BYTES_PER_CYCLE, n_rows)
    return run(census(dtype).entry, parts, targets, n_rows, n_classes)


def _weights(name: str, values: Any, shape: tuple[int, ...], dtype: np.dtype) -> Array | None:
    if values is None:
        return None
    values = real_array(name, values)
    check_shape(name, values, shape)
    if values.dtype != dtype:
        # Rounding could hide a tiny negative weight, or make a huge one infinite.
        _check_non_negative(name, values, dtype)
    return np.asarray(values, dtype, order="C")


def _check_non_negative(name: str, values: Array, dtype: np.dtype) -> None:
    largest = np.finfo(dtype).max
    if values.size and not (values.min() >= 0 and values.max() <= largest):
        _refuse(name, values, ~((values >= 0) & (values <= largest)), f"it must be non-negative and finite in {dtype}")


def _refuse(name: str, values: Array, wrong: Array, rule: str) -> None:
    if wrong.any():
        position = np.unravel_index(wrong.argmax(), values.shape)
        raise bad_entry(name, values[position], tuple(map(int, position)), rule)
