"""Draws from rows of logits."""

import math
from typing import Any

import numpy as np
from numpy import empty, zeros

from ..._calls import Form, Plan
from ..._dtypes import INT64, compute_dtype, name_of, result_dtype
from ..._rules._entries import nothing_to_draw
from .. import _tuning
from ..formulas import _sample
from ..runtime._threads import parts_for, run
from ._arrays import is_ready, pieces, ready, stages
from ._rows import mask_steps


def sample(logits: Form, where: Form | None, with_log_p: bool) -> Plan:
    shape, stored, dtype = logits.shape, result_dtype(logits.dtype), compute_dtype(logits.dtype)
    rows, n_classes, as_it_lies = shape[:-1], shape[-1], is_ready(logits, stored)
    entry, routine = _sample.sample().entry, _sample.sample_routine(name_of(stored), where is not None).address
    room = _sample.SCRATCH_ARRAYS * _sample.scratch_size(n_classes)
    cycles, steps = (
        2 * n_classes * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE + 300,
        mask_steps(where, shape, len(rows)),
    )

    def draw(logits: Any, where: Any, steps: Any, options: Any, shares: Any, drawn: Any, log_p: Any) -> float:
        parts, step = parts_for(cycles * drawn.size, drawn.size), options.shape[-1] * (options.ndim > 1)
        arrays = logits, where, steps, options, shares, drawn, log_p, empty(parts * room, dtype)
        return run(entry, parts, routine, (drawn.size, n_classes, step, *arrays))

    def in_stages(logits: Any, where: Any, steps: Any, options: Any, *per_row: Any) -> float:
        where = None if where is None else np.broadcast_to(where, shape)
        for index in stages(shape, len(rows)) if math.prod(rows) else ():
            piece, flags, *own = pieces(index, logits, where, *per_row)
            numbers = options[index] if options.ndim > 1 else options
            if draw(ready(piece, stored), flags, mask_steps(flags, None, len(rows)), numbers, *own):
                return 1
        return 0

    compute: Any = draw if as_it_lies else in_stages

    def run_sample(arrays: Any, values: Any) -> Any:
        drawn, log_p = zeros(rows, INT64), zeros(rows, dtype) if with_log_p else None
        if compute(*arrays, steps, *values, drawn, log_p):
            raise nothing_to_draw(np.unravel_index(drawn.argmin(), rows))
        return drawn[()] if log_p is None else (drawn[()], log_p[()])

    return run_sample
