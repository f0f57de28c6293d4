"""Choose the layout and the threads for a routine over rows."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from types import MethodType
from typing import Any

import numpy as np

from ..._calls import Form
from ..._dtypes import compute_dtype
from .. import _tuning
from ..layouts._shares import GRAIN, Runs, division, layout_of
from ..runtime._compile import Kernel
from ..runtime._pointers import packed
from ..runtime._threads import ALONE, parts_for, team_of, thread_count


def runs_of(dtype: np.dtype, first: Form, second: Form | None = None) -> Runs | None:
    """How inputs of one shape lie, if they have that dtype, and their rows are adjacent but for even gaps."""
    forms, shape = [form for form in (first, second) if form], first.shape
    for axis in range(max(len(shape), 1) * all(form.dtype == dtype for form in forms)):
        size = math.prod(shape[axis:]) * dtype.itemsize
        if all(form._replace(shape=shape[axis:], strides=form.strides[axis:]).contiguous for form in forms):
            steps = [_even_step(shape[:axis], form.strides[:axis]) if axis else size for form in forms]
            if None in steps or (axis and size < _tuning.LEAST_RUN_BYTES):
                return None
            return Runs(math.prod(shape[axis:-1]), steps[0] - size, steps[-1] - size if second else 0)
    return None


def _even_step(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """The one stride that these axes amount to, or None."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    return axes[-1][1] if all(outer[1] == math.prod(inner) for outer, inner in pairwise(axes)) else None


def launcher(
    driver: Kernel, routine: Any, shape: Any, stored: np.dtype, has_out: bool, runs: Runs | None, masked: bool = False
) -> Callable[..., Any]:
    """The driver as a function of `(number, source, out, ...)`. `routine` gives the kernel for a layout."""
    dtype, size = compute_dtype(stored), shape.n_rows * shape.n_classes
    whole = "columns" if shape.inner > 1 else "rows" if masked else layout_of(shape.n_rows, shape.n_classes, dtype)
    runs = runs if runs and any(runs[1:]) else Runs(shape.n_rows, 0, 0)
    cycles = size * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE
    if cycles < _tuning.THREADED_CYCLES:
        return MethodType(driver.entry, packed(ALONE, routine(whole).address, False, shape, runs))
    # A new result gains nothing from streaming, since the system has just cleared its pages into the cache.
    large = (
        has_out and whole == "rows" and stored == dtype and size * dtype.itemsize >= _tuning.PROCESSOR.streamed_bytes
    )

    @functools.cache
    def launch_for(threads: int, streamed: bool) -> Callable[..., Any]:
        if whole == "columns" or runs.length < shape.n_rows:
            parts, segmented = parts_for(cycles, shape.n_rows // (GRAIN if whole == "columns" else 1)), False
        else:
            parts, segmented = division(cycles, shape.n_rows, dtype)
        address = routine("segments" if segmented else "streamed" if streamed else whole).address
        return MethodType(driver.entry, packed(team_of(parts), address, segmented, shape, runs))

    def on_threads(number: float, source: Any, out: Any, *others: Any) -> Any:
        # In place, the output's lines have been read already.
        streamed = large and out.flags.aligned and not np.may_share_memory(out, source)
        return launch_for(thread_count(), streamed)(number, source, out, *others)

    return on_threads
