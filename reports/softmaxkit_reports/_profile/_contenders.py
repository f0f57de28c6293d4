"""Who is timed at a point: the library, users' candidates, and peers."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .._arrays import DTYPES, Call
from .._candidates import Candidate, load_candidate
from .._errors import describe
from .._operations._table import OPERATIONS
from .._operations._workloads import TORCH_VARIANTS, Inputs
from .._results._records import LIBRARY, Effort, Point, Timing
from ._peers import COMPILED, peer_calls
from ._timing import Stopwatch

# Those that differ in their data alone, which every candidate takes.
CANDIDATE_VARIANTS = ("", "masked", "spread", "tiny")


class Entry(NamedTuple):
    """Who takes part beside the library."""

    candidates: tuple[str, ...]  # each as module:function
    peers: tuple[str, ...]


class Field(NamedTuple):
    """Who takes part in a run."""

    peers: tuple[str, ...]
    candidates: tuple[str, ...] = ()
    candidates_op: str = ""
    candidates_variants: tuple[str, ...] = CANDIDATE_VARIANTS
    compiles_everywhere: bool = False  # and not only at the points that the sweeps mark
    candidates_dtypes: tuple[str, ...] = DTYPES

    def at(self, point: Point) -> Entry:
        has_candidates = point.op == self.candidates_op and point.variant in self.candidates_variants
        has_candidates &= point.dtype in self.candidates_dtypes
        marked = OPERATIONS[point.op].points(Effort.FULL, point.dtype, lambda size: size.compiled)
        compiles = self.compiles_everywhere or (point in marked and point.dtype != "float64")
        return Entry(self.candidates * has_candidates, tuple(p for p in self.peers if compiles or p != COMPILED))


class Contender(NamedTuple):
    name: str
    role: str
    form: str
    call: Call

    def problem(self, check: Callable[[Any], str]) -> str:
        """Run once, and say why the result is not to be timed, or return ""."""
        try:
            return check(self.call())
        except Exception as error:  # A contender that fails is a result, and the others still run.
            return f"raised {describe(error)}"

    def timing(self, watch: Stopwatch, problem: str, extra_bytes: int | None = None) -> Timing:
        if problem:
            return Timing(self.name, self.role, None, form=self.form, problem=problem)
        return Timing(self.name, self.role, watch.seconds, watch.spread, self.form, extra_bytes)


def contenders(point: Point, inputs: Inputs, entry: Entry) -> list[Contender]:
    return [
        Contender(LIBRARY, "library", "", library_call(point, inputs)),
        *(Contender(spec, "candidate", "", _candidate_call(spec, point.op, inputs)) for spec in entry.candidates),
        *(Contender(name, "peer", form, call) for name, form, call in peer_calls(point.op, inputs, entry.peers)),
    ]


def library_call(point: Point, inputs: Inputs) -> Call:
    if point.variant not in TORCH_VARIANTS:
        return inputs.fresh().bind(OPERATIONS[point.op].kernel)
    from ._peers._torch import bind, optimizer_step

    if point.variant == "optimizer":
        return optimizer_step(import_module("softmaxkit.torch").SGD, inputs)
    return bind(getattr(import_module("softmaxkit.torch"), point.op), inputs)


def fastest_forms(timings: Iterable[Timing]) -> tuple[Timing, ...]:
    """One timing for each contender, in their order."""
    best: dict[str, Timing] = {}
    for timing in timings:
        best[timing.name] = min(best.get(timing.name, timing), timing, key=lambda t: t.seconds or np.inf)
    return tuple(best.values())


def _candidate_call(spec: str, op: str, inputs: Inputs) -> Call:
    """On the candidate's own copies of the arguments. An update may return its new values."""
    candidate, own = Candidate(load_candidate(spec), op), inputs.map(deepcopy)
    takes_out = "out" in candidate.keywords
    call = candidate.bind(own.args, {name: value for name, value in own.kwargs.items() if name != "out" or takes_out})
    updated = [own.args[i] for i in own.updated]

    def update() -> Any:
        returned = call()
        parts = [part for part in (returned if isinstance(returned, tuple) else (returned,)) if part is not None]
        new_values = [part for part in parts if np.ndim(part)][: len(updated)]
        return [part for part in parts if not np.ndim(part)], new_values or updated

    return update if updated else call
