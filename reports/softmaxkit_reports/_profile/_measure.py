"""Measure one point: check every contender's result, then time them all beside the hardware's limit."""

from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np

from .._candidates import candidate_call, load_candidate
from .._errors import describe
from .._operations._table import OPERATIONS
from .._operations._workloads import Call, Inputs
from .._results._records import LIBRARY, Effort, Limits, Measurement, Point, Timing
from ._checking import arrays, disagreement
from ._limits import PRODUCT_FLOPS, is_copy, limit_of, product_watch, stream_watches
from ._peers import peer_calls
from ._timing import Stopwatch, extra_bytes, race

_ROUNDS = {Effort.QUICK: 3, Effort.USUAL: 4, Effort.FULL: 5}
# Above this, the multiply-add rate is timed again beside the point, in case the first timing was unlucky.
_MANY_FLOPS = 10**9


class Contender(NamedTuple):
    name: str
    role: str
    form: str
    call: Call


def contenders(op: str, inputs: Inputs, candidate: str | None) -> list[Contender]:
    found = [Contender(LIBRARY, "library", "", inputs.fresh().bind(OPERATIONS[op].kernel))]
    if candidate:
        found.append(Contender(candidate, "candidate", "", candidate_call(load_candidate(candidate), inputs)))
    return found + [Contender(name, "peer", form, call) for name, form, call in peer_calls(op, inputs)]


@np.errstate(all="ignore")
def measure(point: Point, limits: Limits, effort: Effort, candidate: str | None) -> Measurement:
    operation = OPERATIONS[point.op]
    cost = operation.cost(point)
    entrants = contenders(point.op, operation.inputs(point), candidate)
    problems = _problems(entrants)
    watches = [Stopwatch(entrant.call, is_peer=entrant.role == "peer") for entrant in entrants]
    streams = stream_watches(cost.working_set, write=is_copy(cost))
    products = [product_watch(point.dtype)] if cost.flops > _MANY_FLOPS else []
    ordinary = _on_ordinary_logits(point)
    sound = [watch for watch, problem in zip(watches, problems, strict=True) if not problem]
    race([*ordinary, *sound, *streams, *products], _ROUNDS[effort])
    rate = max([limits.flops_per_second[point.dtype], *(PRODUCT_FLOPS / watch.seconds for watch in products)])

    timings = sorted(map(_timing, entrants, watches, problems), key=lambda timing: -(timing.seconds or np.inf))
    best_form = {timing.name: timing for timing in timings}
    return Measurement(
        point,
        numba.get_num_threads(),
        cost.bytes,
        cost.flops,
        tuple(best_form[name] for name in dict.fromkeys(entrant.name for entrant in entrants)),
        *limit_of(cost, min(watch.seconds for watch in streams), rate),
        ordinary_seconds=ordinary[0].seconds if ordinary else None,
    )


def _problems(entrants: list[Contender]) -> list[str]:
    """Run each once, and compare its result with NumPy's."""
    judge = next(entrant for entrant in entrants if entrant.name == "NumPy")
    expected = arrays(judge.call())
    return ["" if entrant is judge else _problem(entrant.call, expected) for entrant in entrants]


def _problem(call: Call, expected: Any) -> str:
    try:
        return disagreement(call(), expected)
    except Exception as error:
        return f"raised {describe(error)}"


def _on_ordinary_logits(point: Point) -> list[Stopwatch]:
    if point.variant not in ("masked", "spread"):
        return []
    operation = OPERATIONS[point.op]
    return [Stopwatch(operation.inputs(replace(point, variant="")).bind(operation.kernel))]


def _timing(entrant: Contender, watch: Stopwatch, problem: str) -> Timing:
    if problem:
        return Timing(entrant.name, entrant.role, None, form=entrant.form, problem=problem)
    # torch and JAX allocate where tracemalloc cannot see.
    memory = None if entrant.role == "peer" else extra_bytes(entrant.call)
    return Timing(entrant.name, entrant.role, watch.seconds, watch.spread, entrant.form, memory)
