"""Check labels, distributions and weights on the device, and name the bad entry if there is one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...cuda.formulas import _targets as kernels
from ...cuda.formulas._copy import contiguous
from ...cuda.formulas._targets import Targets
from ...cuda.runtime._arrays import DeviceArray, absent
from ...cuda.runtime._queue import Queue
from .._options import LossOptions, is_distribution
from .._targets import check_range, whole_numbers
from .._targets import checked_targets as check_on_host
from ._arrays import download, optional, placed, view

# The row kernels count classes in 32 bits.
MAX_CLASSES = 2**31 - 1


def checked_targets(
    queue: Queue, target: Any, shape: tuple[int, ...], dtype: str, options: LossOptions
) -> tuple[Targets, Callable[[], None]]:
    """The targets of logits of that shape, and a function that waits for the check and raises if it failed.

    Kernels can be queued in between, so the GPU does not idle while the host waits.
    """
    if shape[-1] > MAX_CLASSES:
        raise ValueError(f"the loss takes at most {MAX_CLASSES} classes, got {shape[-1]}")
    given, matrix = view("target", target), (math.prod(shape[:-1]), shape[-1])
    weight = optional(queue, "weight", options.weight, shape[-1:], dtype)
    sample_weight = optional(queue, "sample_weight", options.sample_weight, shape[:-1], dtype).reshape(matrix[0])
    labels, distributions = absent("int64"), absent(dtype)
    if is_distribution(given.shape, shape, options.ignore_index):
        distributions = contiguous(queue, given, dtype).reshape(*matrix)
    else:
        labels = contiguous(queue, given)
    arrays = labels, distributions, weight, sample_weight
    mean = options.reduction == "mean"
    targets, passed = kernels.survey(queue, matrix, *arrays, options.ignore_index, options.label_smoothing, mean)

    def confirm() -> None:
        if passed():
            return
        # The CPU's checks find the entry, so both devices give the same message.
        copies = {
            name: download(queue, placed(queue, name, value))
            for name in ("weight", "sample_weight")
            if (value := getattr(options, name)) is not None
        }
        check_on_host(download(queue, given), shape, np.dtype(dtype), options._replace(**copies))
        raise ValueError("weight, sample_weight and target must be finite and non-negative")

    return targets, confirm


def checked_indices(queue: Queue, name: str, given: DeviceArray, limit: int) -> DeviceArray:
    """Flat int64 indices in [0, limit)."""
    indices, passed = kernels.survey_indices(queue, contiguous(queue, given), limit)
    if not passed():
        host = download(queue, given)
        whole_numbers(name, host)
        check_range(name, host, limit)
    return indices
