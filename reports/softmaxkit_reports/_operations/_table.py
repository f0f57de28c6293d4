"""The table of operations. Verification, profiling, the report and the pytest benchmarks all follow from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import softmaxkit
import softmaxkit_reference

from .._results._records import Effort, Point
from . import _bounds as bounds
from . import _cases as cases
from . import _sweeps as sweeps
from . import _workloads as work
from ._case import Case

DTYPES = ("float32", "float64")


class Verified(NamedTuple):
    cases: Callable[[str, Effort], Iterator[Case]]
    judge: Callable[..., list[bounds.Expected]]
    candidates: bool = False  # whether users may bring their own function


class Timed(NamedTuple):
    inputs: Callable[[Point], work.Inputs]
    cost: Callable[[Point], work.Cost]
    sweep: sweeps.Sweep


@dataclass(frozen=True)
class Operation:
    name: str  # in softmaxkit, the reference and the peers
    verified: Verified
    timed: Timed

    @property
    def kernel(self) -> Callable[..., Any]:
        return getattr(softmaxkit, self.name)

    @property
    def reference(self) -> Callable[..., Any]:
        return getattr(softmaxkit_reference, self.name)

    @property
    def variants(self) -> set[str]:
        return {size.variant for size in self.timed.sweep}

    @property
    def takes_batch(self) -> bool:
        return any(size.batch for size in self.timed.sweep)

    @property
    def dimensions(self) -> str:
        return "NxK" if len(self.timed.sweep[0].shape) == 2 else "NxDxK"

    def takes(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.timed.sweep[0].shape)

    def inputs(self, point: Point) -> work.Inputs:
        return self.timed.inputs(point)

    def cost(self, point: Point) -> work.Cost:
        return self.timed.cost(point)

    def points(self, effort: Effort, dtype: str) -> list[Point]:
        sizes = [size for size in self.timed.sweep if size.effort <= effort]
        return [Point(self.name, size.shape, dtype, size.variant, size.batch) for size in sizes]


_ROWS = sweeps.ROWS + sweeps.HARD_LOGITS
_LOSSES = _ROWS + sweeps.SOFT_TARGETS

_TABLE = (
    Operation(
        "softmax",
        Verified(cases.rows, bounds.softmax, candidates=True),
        Timed(work.logits, work.row_cost, _ROWS + sweeps.OUT),
    ),
    Operation(
        "log_softmax",
        Verified(cases.rows, bounds.log_softmax, candidates=True),
        Timed(work.logits, work.row_cost, _ROWS + sweeps.OUT),
    ),
    Operation(
        "logsumexp",
        Verified(partial(cases.rows, out=False), bounds.logsumexp, candidates=True),
        Timed(work.logits, partial(work.row_cost, output=False), _ROWS),
    ),
    Operation(
        "cross_entropy",
        Verified(cases.losses, bounds.cross_entropy, candidates=True),
        Timed(work.logits_and_target, partial(work.row_cost, target=True, output=False), _LOSSES),
    ),
    Operation(
        "cross_entropy_grad",
        Verified(partial(cases.losses, out=True), bounds.cross_entropy_grad, candidates=True),
        Timed(work.logits_and_target, partial(work.row_cost, target=True), _LOSSES + sweeps.OUT),
    ),
    Operation(
        "one_hot",
        Verified(cases.one_hot, bounds.exactly),
        Timed(work.labels, work.one_hot_cost, sweeps.ONE_HOT),
    ),
    Operation(
        "sgd_update",
        Verified(cases.updates, bounds.sgd_update, candidates=True),
        Timed(work.param_and_grad, work.update_cost, sweeps.UPDATE),
    ),
    Operation(
        "linear_scores",
        Verified(cases.scored_models, bounds.linear_scores),
        Timed(work.model, partial(work.linear_cost, output=True), sweeps.SCORES),
    ),
    Operation(
        "predict",
        Verified(cases.models, bounds.exactly),
        Timed(work.model, work.linear_cost, sweeps.SCORES),
    ),
    Operation(
        "predict_proba",
        Verified(cases.scored_models, bounds.linear),
        Timed(work.model, partial(work.linear_cost, output=True), sweeps.ONE_ROW + sweeps.SCORES),
    ),
    Operation(
        "linear_cross_entropy",
        Verified(cases.linear_losses, bounds.linear),
        Timed(work.model_and_target, work.linear_cost, sweeps.SCORES),
    ),
    Operation(
        "linear_cross_entropy_grad",
        Verified(partial(cases.linear_losses, gradient=True), bounds.linear),
        Timed(work.model_and_target, partial(work.linear_cost, products=2), sweeps.GRADIENT),
    ),
    Operation(
        "sgd_epoch",
        Verified(cases.epochs, bounds.linear),
        Timed(work.epoch, partial(work.linear_cost, products=2), sweeps.EPOCH),
    ),
)

OPERATIONS = {operation.name: operation for operation in _TABLE}
