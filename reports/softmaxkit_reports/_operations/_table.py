"""The table of operations. Verification, profiling, the report and the pytest benchmarks all follow from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import softmaxkit
import softmaxkit_reference

from .._arrays import HALVES, Array, Function
from .._results._records import Effort, Point
from . import _bounds as bounds
from . import _cases as cases
from . import _costs as costs
from . import _sweeps as sweeps
from . import _workloads as work
from ._case import Case


class Verified(NamedTuple):
    cases: Callable[[str, Effort], Iterator[Case]]
    judge: bounds.Judge
    # Makes an `out` from the arguments. Users may bring their own function for an operation that has this.
    result: Callable[..., Array] | None = None
    logits: int = 0  # how many of the first arguments are logits


class Timed(NamedTuple):
    inputs: Callable[[Point], work.Inputs]
    cost: Callable[[Point], costs.Cost]
    sweep: sweeps.Sweep


@dataclass(frozen=True)
class Operation:
    name: str  # in softmaxkit, the reference and the peers
    verified: Verified
    timed: Timed
    on_gpu: bool = True

    @property
    def kernel(self) -> Function:
        return getattr(softmaxkit, self.name)

    @property
    def reference(self) -> Function:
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

    def cases(self, dtype: str, effort: Effort) -> Iterator[Case]:
        for case in self.verified.cases(dtype, effort):
            with np.errstate(over="ignore"):
                case = case.cast(dtype)
            yield replace(case, dtype=dtype)

    def inputs(self, point: Point) -> work.Inputs:
        return self.timed.inputs(point)

    def cost(self, point: Point) -> costs.Cost:
        return self.timed.cost(point)

    def points(self, effort: Effort, dtype: str, only: Callable[[sweeps.Size], bool] = bool) -> list[Point]:
        """SciPy has no sparse matrices of 16-bit numbers."""
        sizes = [s for s in self.timed.sweep if s.effort <= effort and (dtype not in HALVES or s.variant != "sparse")]
        return [Point(self.name, size.shape, dtype, size.variant, size.batch) for size in filter(only, sizes)]


def _unfilled(shape: tuple[int, ...], like: Array | None = None) -> Array:
    """NaN, or -1 for classes, shows an entry that was never written."""
    return np.full(shape, -1, np.int64) if like is None else np.full(shape, np.nan, like.dtype.newbyteorder("="))


def _each_entry(x: Array, *rest: Any) -> Array:
    return _unfilled(x.shape, x)


def _each_row(x: Array, *rest: Any) -> Array:
    return _unfilled(x.shape[:-1], x)


def _a_class_each_row(x: Array, *rest: Any) -> Array:
    return _unfilled(x.shape[:-1])


def _each_score(X: Array, W: Array, *rest: Any) -> Array:
    return _unfilled((len(X), len(W)), W)


def _each_weight(X: Array, W: Array, *rest: Any) -> Array:
    return _each_entry(W)


_ROWS = sweeps.ROWS + sweeps.HARD_LOGITS
_SOFTMAX = _ROWS + sweeps.WIDE_OUT + sweeps.OUT + sweeps.ATTENTION + sweeps.ON_TENSORS
_LOSSES = _ROWS + sweeps.SOFT_TARGETS + sweeps.CAPPED
_DIVERGENCES = sweeps.VOCABULARY + sweeps.DISTILLATION

_TABLE = (
    Operation(
        "softmax",
        Verified(cases.softmax, bounds.softmax, _each_entry, logits=1),
        Timed(work.logits, costs.rows, _SOFTMAX + sweeps.WITH_LOGSUMEXP),
    ),
    Operation(
        "log_softmax",
        Verified(cases.rows, bounds.log_softmax, _each_entry, logits=1),
        Timed(work.logits, costs.rows, _SOFTMAX),
    ),
    Operation(
        "logsumexp",
        Verified(partial(cases.rows, out=False), bounds.logsumexp, _each_row, logits=1),
        Timed(work.logits, partial(costs.rows, writes=0), _ROWS),
    ),
    Operation(
        "entropy",
        Verified(partial(cases.rows, out=False), bounds.entropy, _each_row, logits=1),
        Timed(work.logits, partial(costs.rows, writes=0), sweeps.VOCABULARY),
    ),
    Operation(
        "softmax_backward",
        Verified(cases.backward, bounds.softmax_backward, _each_entry),
        Timed(work.result_and_upstream, partial(costs.rows, reads=2, exps=0), sweeps.BACKWARD),
    ),
    Operation(
        "log_softmax_backward",
        Verified(partial(cases.backward, log=True), bounds.log_softmax_backward, _each_entry),
        Timed(partial(work.result_and_upstream, log=True), partial(costs.rows, reads=2), sweeps.BACKWARD),
    ),
    Operation(
        "cross_entropy",
        Verified(cases.losses, bounds.cross_entropy, _each_row, logits=1),
        Timed(work.logits_and_target, partial(costs.rows, writes=0, labels=True), _LOSSES + sweeps.LOSS_ON_TENSORS),
    ),
    Operation(
        "cross_entropy_grad",
        Verified(partial(cases.losses, out=True), bounds.cross_entropy_grad, _each_entry, logits=1),
        Timed(work.logits_and_target, partial(costs.rows, labels=True), _LOSSES + sweeps.OUT),
    ),
    Operation(
        "kl_divergence",
        Verified(cases.divergences, bounds.kl_divergence, _each_row, logits=2),
        Timed(work.student_and_teacher, partial(costs.rows, reads=2, writes=0, exps=2), _DIVERGENCES),
        on_gpu=False,
    ),
    Operation(
        "kl_divergence_grad",
        Verified(partial(cases.divergences, out=True), bounds.kl_divergence_grad, _each_entry, logits=2),
        Timed(work.student_and_teacher, partial(costs.rows, reads=2, exps=2), _DIVERGENCES),
        on_gpu=False,
    ),
    Operation(
        "sample",
        Verified(cases.draws, bounds.sample, _a_class_each_row, logits=1),
        Timed(work.logits_and_generator, partial(costs.rows, writes=0), sweeps.DRAWS),
        on_gpu=False,
    ),
    Operation(
        "one_hot",
        Verified(cases.one_hot, bounds.exactly),
        Timed(work.labels, partial(costs.rows, reads=0, exps=0, labels=True), sweeps.ONE_HOT),
    ),
    Operation(
        "sgd_update",
        Verified(cases.updates, bounds.sgd_update, _each_entry),
        Timed(work.param_and_grad, costs.update, sweeps.UPDATE),
    ),
    Operation(
        "linear_scores",
        Verified(cases.scored_models, bounds.linear_scores, _each_score),
        Timed(work.model, partial(costs.linear, scores=True, exps=False), sweeps.SCORES),
    ),
    Operation(
        "predict",
        Verified(cases.models, bounds.exactly, _a_class_each_row),
        Timed(work.model, partial(costs.linear, exps=False), sweeps.SCORES),
    ),
    Operation(
        "predict_proba",
        Verified(cases.scored_models, bounds.predict_proba, _each_score),
        Timed(work.model, partial(costs.linear, scores=True), sweeps.ONE_ROW + sweeps.SCORES),
    ),
    Operation(
        "linear_cross_entropy",
        Verified(cases.linear_losses, bounds.linear_loss, _each_row),
        Timed(work.model_and_target, costs.linear, sweeps.SCORES + sweeps.HEAD),
    ),
    Operation(
        "linear_cross_entropy_grad",
        Verified(partial(cases.linear_losses, gradient=True), bounds.linear_loss, _each_weight),
        Timed(work.model_and_target, partial(costs.linear, gradient=True), sweeps.GRADIENT),
    ),
    Operation(
        "sgd_epoch",
        Verified(cases.epochs, bounds.sgd_epoch),
        Timed(work.epoch, costs.epoch, sweeps.EPOCH),
    ),
)

OPERATIONS = {operation.name: operation for operation in _TABLE}
