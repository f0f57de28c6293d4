"""The SGD update."""

import math
from typing import Any

from ..._calls import Form, Plan
from ..._dtypes import compute_dtype
from ..._rules._options import StepOptions
from .. import _tuning
from ..formulas import _sgd
from ..runtime._threads import parts_for, run
from ._arrays import assign, is_ready, ready


def update(param: Form, grad: Form, velocity: Form | None) -> Plan:
    dtype, size = compute_dtype(param.dtype), math.prod(param.shape)
    entry, cycles = _sgd.update(dtype).entry, 3 * size * dtype.itemsize / _tuning.STREAM_BYTES_PER_CYCLE

    def in_place(arrays: Any, step: StepOptions) -> None:
        run(entry, parts_for(cycles, size), *arrays, step, size)

    def through_copies(arrays: Any, step: StepOptions) -> None:
        in_place(copies := [ready(array, dtype) for array in arrays], step)
        for given, updated in zip(arrays[::2], copies[::2], strict=True):
            if updated is not given:
                assign(given, updated)

    return in_place if all(is_ready(form, dtype) for form in (param, grad, velocity)) else through_copies
