"""The SGD update."""

import math
from typing import Any

from ..._calls import Run, StepOptions, UpdateCall
from ..._dtypes import compute_dtype
from .. import _tuning
from ..formulas import _sgd
from ..runtime._threads import parts_for, run
from ._arrays import Array, assign, is_ready, ready


def update(call: UpdateCall) -> Run:
    dtype, size = compute_dtype(call.param.dtype), math.prod(call.param.shape)
    entry, cycles = _sgd.update(dtype).entry, 3 * size * dtype.itemsize / _tuning.STREAM_BYTES_PER_CYCLE

    def in_place(param: Array, grad: Array, velocity: Any, step: StepOptions) -> None:
        run(entry, parts_for(cycles, size), param, grad, velocity, step, size)

    def through_copies(param: Array, grad: Array, velocity: Any, step: StepOptions) -> None:
        copies = ready(param, dtype), None if velocity is None else ready(velocity, dtype)
        in_place(copies[0], ready(grad, dtype), copies[1], step)
        for given, updated in zip((param, velocity), copies, strict=True):
            if updated is not None and updated is not given:
                assign(given, updated)

    return in_place if all(is_ready(form, dtype) for form in call) else through_copies
