"""The SGD update."""

import functools
import math
from types import MethodType
from typing import Any

import numpy as np

from ..._calls import Form, Plan
from ..._dtypes import compute_dtype
from ..._rules._options import StepOptions
from .. import _tuning
from ..formulas import _sgd
from ..runtime._headers import address
from ..runtime._pointers import packed
from ..runtime._pool import thread_limit
from ..runtime._threads import parts_for, run, team_of
from ._arrays import Array, assign, is_ready, ready


def update(param: Form, grad: Form, velocity: Form | None) -> Plan:
    dtype, size = compute_dtype(param.dtype), math.prod(param.shape)
    entry, cycles = _sgd.update(dtype).entry, _tuning.update_cycles(size * dtype.itemsize, velocity is not None)
    # No bit depends on the parts, so they need not follow the thread count, which is slow to ask for.
    work_for = functools.cache(lambda threads: packed(team_of(parts_for(cycles, size, threads)), size))

    def on_threads(arrays: Any, step: StepOptions) -> None:
        entry(work_for(thread_limit()), arrays, step)

    in_place = MethodType(entry, work_for(1)) if cycles < _tuning.THREADED_CYCLES else on_threads

    def through_copies(arrays: Any, step: StepOptions) -> None:
        in_place(copies := tuple(ready(array, dtype) for array in arrays), step)
        for given, updated in zip(arrays[::2], copies[::2], strict=True):
            if updated is not given:
                assign(given, updated)

    return in_place if all(is_ready(form, dtype) for form in (param, grad, velocity)) else through_copies


def update_table(dtype: np.dtype, table: Array, step: StepOptions, sign: float, undamped: float) -> None:
    """Many contiguous arrays in one launch, by address. Nothing is checked. The rows are `_sgd.update_table`'s."""
    size = int(table[0, -1])
    parts = parts_for(_tuning.update_cycles(size * dtype.itemsize, step.momentum != 0), size)
    run(_sgd.update_table(dtype).entry, parts, None, table, table.shape[1], step, (sign, undamped))


def extent(array: Array) -> tuple[int, int]:
    """The lowest address in the array, and the one just past the highest."""
    if not array.flags.forc:
        return np.lib.array_utils.byte_bounds(array)
    return (start := address().entry(array)), start + array.nbytes
