"""Measure one point on the CPU: check every contender's result, then time them all beside the hardware's limit."""

from dataclasses import replace

import numba
import numpy as np

from softmaxkit.cpu.runtime._notice import compile_notice

from .._operations._table import OPERATIONS
from .._results._records import Effort, Measurement, Point
from ._checking import checker
from ._contenders import Entry, contenders, fastest_forms, library_call
from ._limits import BareWork, unpassed
from ._timing import Stopwatch, extra_bytes, race

_ROUNDS = {Effort.QUICK: 3, Effort.USUAL: 4, Effort.FULL: 4}
# Data that may slow a kernel down, so that the library is also timed on ordinary data.
_AWKWARD_VARIANTS = ("masked", "spread", "tiny")


@compile_notice()
@np.errstate(all="ignore")
def measure(point: Point, effort: Effort, entry: Entry) -> Measurement:
    operation = OPERATIONS[point.op]
    inputs, cost = operation.inputs(point), operation.cost(point)
    entrants, check = contenders(point, inputs, entry), checker(point.op, inputs)
    problems = [entrant.problem(check) for entrant in entrants]
    watches = [Stopwatch(entrant.call, is_peer=entrant.role == "peer") for entrant in entrants]
    bare, ordinary = BareWork(cost, point.dtype), []
    if point.variant in _AWKWARD_VARIANTS and not problems[0]:
        ordinary.append(Stopwatch(library_call(point, operation.inputs(replace(point, variant="")))))
    sound = [watch for watch, problem in zip(watches, problems, strict=True) if not problem]
    ours = [] if problems[0] or effort == Effort.QUICK else [watches[0], *ordinary]
    race([*ordinary, *sound, *bare.watches], _ROUNDS[effort], ours)

    # torch and JAX allocate where tracemalloc cannot see.
    timings = fastest_forms(
        entrant.timing(watch, problem, None if problem or entrant.role == "peer" else extra_bytes(entrant.call))
        for entrant, watch, problem in zip(entrants, watches, problems, strict=True)
    )
    limit = unpassed(*bare.limit(), timings)
    ordinary_seconds = ordinary[0].seconds if ordinary else None
    return Measurement(point, numba.get_num_threads(), cost.bytes, cost.flops, timings, *limit, ordinary_seconds)
