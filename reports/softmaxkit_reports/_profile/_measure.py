"""Measure one point on the CPU: check every contender's result, then time them all beside the hardware's limit."""

from dataclasses import replace

import numba
import numpy as np

from softmaxkit.cpu.runtime._notice import compile_notice

from .._operations._table import OPERATIONS
from .._results._records import Effort, Measurement, Point
from ._checking import checker
from ._contenders import Entry, contenders, fastest_forms
from ._limits import BareWork
from ._load import LoadMeter
from ._timing import Stopwatch, extra_bytes, race
from ._yardsticks import yardstick_call, yardstick_name

_ROUNDS = {Effort.QUICK: 3, Effort.USUAL: 4, Effort.FULL: 4}


@compile_notice()
@np.errstate(all="ignore")
def measure(point: Point, effort: Effort, entry: Entry) -> Measurement:
    operation = OPERATIONS[point.op]
    inputs, cost = operation.inputs(point), operation.cost(point)
    entrants, check = contenders(point, inputs, entry), checker(point.op, inputs)
    problems = [entrant.problem(check) for entrant in entrants]
    watches = [Stopwatch(entrant.call, is_peer=entrant.role == "peer") for entrant in entrants]
    bare, beside = BareWork(cost, point.dtype), None if problems[0] else yardstick_call(point)
    yardstick = [Stopwatch(beside)] if beside else []
    sound = [watch for watch, problem in zip(watches, problems, strict=True) if not problem]
    ours = [] if problems[0] or effort == Effort.QUICK else [watches[0], *yardstick]
    meter = LoadMeter()
    race([*yardstick, *sound, *bare.watches], _ROUNDS[effort], ours)
    load = meter.share()

    # torch and JAX allocate where tracemalloc cannot see.
    timings = fastest_forms(
        entrant.timing(watch, problem, None if problem or entrant.role == "peer" else extra_bytes(entrant.call))
        for entrant, watch, problem in zip(entrants, watches, problems, strict=True)
    )
    found = Measurement(
        point, numba.get_num_threads(), cost.bytes, cost.flops, timings, *bare.limit(), background_load=load
    )
    return (
        replace(found, ordinary_seconds=yardstick[0].seconds, yardstick=yardstick_name(point)) if yardstick else found
    )
