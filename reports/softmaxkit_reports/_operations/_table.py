"""The table of operations. Verification, profiling, the report and the pytest benchmarks all follow from it."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

import softmaxkit
import softmaxkit_reference

from .._arrays import HALVES, Array, Function, numpy_dtype
from .._results._records import Effort, Point
from . import _bounds as bounds
from . import _cases as cases
from . import _costs as costs
from . import _head_cases as heads
from . import _options as options
from . import _sweeps as sweeps
from . import _workloads as work
from ._case import REQUIRED_OPTIONS, Case
from ._cases import row_inputs
from ._combinations import Inputs, option_cases
from ._options import Option


class Verified(NamedTuple):
    cases: Callable[[str, Effort], Iterator[Case]]
    judge: bounds.Judge
    # Makes an `out` from the arguments. It is for a user's function that requires one.
    result: Callable[..., Array] | None = None
    logits: int = 0  # how many of the first arguments are logits
    options: tuple[Option, ...] = ()
    option_inputs: Inputs = row_inputs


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
    needs_torch: bool = False  # softmaxkit has it for tensors only

    @property
    def is_installed(self) -> bool:
        """Whether softmaxkit's own function can run here. A user's can be verified either way."""
        return self.can_run("")

    @property
    def kernel(self) -> Function:
        if not self.needs_torch:
            return getattr(softmaxkit, self.name)
        from ._tensors import in_adapter, on_arrays

        return partial(on_arrays, in_adapter(self.name))

    @property
    def reference(self) -> Function:
        return getattr(softmaxkit_reference, self.name)

    @property
    def defaults(self) -> dict[str, Any]:
        """Each option's value when it is off."""
        names = {name for option in self.verified.options for name in (option.name, *option.brings)}
        return {name: p.default for name, p in inspect.signature(self.reference).parameters.items() if name in names}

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

    def cases(self, dtype: str, effort: Effort, keywords: Collection[str] | None = None) -> Iterator[Case]:
        """Those for softmaxkit's own function, or for a user's function that takes these keywords."""
        verified = self.verified
        taken = [option for option in verified.options if keywords is None or option.name in keywords]
        derived = option_cases(taken, verified.option_inputs, dtype, effort) if taken else ()
        for case in chain(verified.cases(dtype, effort), derived):
            if keywords is None or (not case.library_only and case.options.keys() <= {*keywords, *REQUIRED_OPTIONS}):
                with np.errstate(over="ignore"):
                    rounded = case.cast(dtype)
                yield replace(rounded, dtype=dtype)

    def inputs(self, point: Point) -> work.Inputs:
        return self.timed.inputs(point)

    def cost(self, point: Point) -> costs.Cost:
        return self.timed.cost(point)

    def points(self, effort: Effort, dtype: str, only: Callable[[sweeps.Size], bool] = bool) -> list[Point]:
        """Those that can run here. SciPy has no sparse matrices of 16-bit numbers."""
        sizes = [s for s in self.timed.sweep if s.effort <= effort and (dtype not in HALVES or s.variant != "sparse")]
        return [self.point(size, dtype) for size in sizes if only(size) and self.can_run(size.variant)]

    def point(self, size: sweeps.Size, dtype: str) -> Point:
        return Point(self.name, size.shape, dtype, size.variant, size.batch)

    def can_run(self, variant: str) -> bool:
        return not (self.needs_torch or variant in work.TORCH_VARIANTS) or bool(find_spec("torch"))


def _unfilled(shape: tuple[int, ...], like: Array | None = None) -> Array:
    """NaN, or -1 for classes, shows an entry that was never written."""
    return np.full(shape, -1, np.int64) if like is None else np.full(shape, np.nan, like.dtype.newbyteorder("="))


def _each_entry(x: Array, *rest: Any, **options: Any) -> Array:
    return _unfilled(x.shape, x)


def _each_row(x: Array, *rest: Any, **options: Any) -> Array:
    return _unfilled(x.shape[:-1], x)


def _a_class_each_row(x: Array, *rest: Any, **options: Any) -> Array:
    return _unfilled(x.shape[:-1])


def _each_score(X: Array, W: Array, *rest: Any, **options: Any) -> Array:
    return _unfilled((len(X), len(W)), W)


def _each_weight(X: Array, W: Array, *rest: Any, **options: Any) -> Array:
    return _each_entry(W)


def _each_class(labels: Array, n_classes: int, *, dtype: Any) -> Array:
    return np.full((*labels.shape, n_classes), np.nan, numpy_dtype(dtype))


_ROWS = sweeps.ROWS + sweeps.HARD_LOGITS
_SOFTMAX = _ROWS + sweeps.WIDE_OUT + sweeps.OUT + sweeps.ATTENTION + sweeps.ON_TENSORS
_LOSSES = _ROWS + sweeps.SOFT_TARGETS + sweeps.CAPPED
_DIVERGENCES = sweeps.VOCABULARY + sweeps.DISTILLATION
_DISTILLATION = Verified(
    heads.divergences, bounds.linear_divergence, None, 0, options.LINEAR_DIVERGENCE, heads.divergence_inputs
)
_on_tensors = partial(Operation, on_gpu=False, needs_torch=True)

_TABLE = (
    Operation(
        "softmax",
        Verified(cases.rows, bounds.softmax, _each_entry, 1, options.SOFTMAX),
        Timed(
            work.logits, costs.rows, _SOFTMAX + sweeps.WITH_LOGSUMEXP + sweeps.LARGE_RESULT + sweeps.THROUGH_AUTOGRAD
        ),
    ),
    Operation(
        "log_softmax",
        Verified(cases.rows, bounds.log_softmax, _each_entry, 1, options.ROWS),
        Timed(work.logits, costs.rows, _SOFTMAX),
    ),
    Operation(
        "logsumexp",
        Verified(partial(cases.rows, out=False), bounds.logsumexp, _each_row, 1, options.ROWS),
        Timed(work.logits, partial(costs.rows, writes=0), _ROWS),
    ),
    Operation(
        "entropy",
        Verified(partial(cases.rows, out=False), bounds.entropy, _each_row, 1, options.ROWS),
        Timed(work.logits, partial(costs.rows, writes=0), sweeps.VOCABULARY),
    ),
    Operation(
        "softmax_backward",
        Verified(cases.backward, bounds.softmax_backward, _each_entry, 0, options.BACKWARD, cases.backward_inputs),
        Timed(work.result_and_upstream, partial(costs.rows, reads=2, exps=0), sweeps.BACKWARD),
    ),
    Operation(
        "log_softmax_backward",
        Verified(
            partial(cases.backward, log=True),
            bounds.log_softmax_backward,
            _each_entry,
            0,
            options.BACKWARD,
            partial(cases.backward_inputs, log=True),
        ),
        Timed(partial(work.result_and_upstream, log=True), partial(costs.rows, reads=2), sweeps.BACKWARD),
    ),
    Operation(
        "cross_entropy",
        Verified(cases.losses, bounds.cross_entropy, _each_row, 1, options.LOSS, cases.loss_inputs),
        Timed(work.logits_and_target, partial(costs.rows, writes=0, labels=True), _LOSSES + sweeps.LOSS_ON_TENSORS),
    ),
    Operation(
        "cross_entropy_grad",
        Verified(
            partial(cases.losses, out=True), bounds.cross_entropy_grad, _each_entry, 1, options.LOSS, cases.loss_inputs
        ),
        Timed(work.logits_and_target, partial(costs.rows, labels=True), _LOSSES + sweeps.OUT),
    ),
    Operation(
        "kl_divergence",
        Verified(cases.divergences, bounds.kl_divergence, _each_row, 2, options.DIVERGENCE, cases.divergence_inputs),
        Timed(work.student_and_teacher, partial(costs.rows, reads=2, writes=0, exps=2), _DIVERGENCES),
        on_gpu=False,
    ),
    Operation(
        "kl_divergence_grad",
        Verified(
            partial(cases.divergences, out=True),
            bounds.kl_divergence_grad,
            _each_entry,
            2,
            options.DIVERGENCE,
            cases.divergence_inputs,
        ),
        Timed(work.student_and_teacher, partial(costs.rows, reads=2, exps=2), _DIVERGENCES),
        on_gpu=False,
    ),
    Operation(
        "sample",
        Verified(cases.draws, bounds.sample, _a_class_each_row, 1, options.SAMPLING, cases.draw_inputs),
        Timed(work.logits_and_generator, partial(costs.rows, writes=0), sweeps.DRAWS),
        on_gpu=False,
    ),
    Operation(
        "one_hot",
        Verified(cases.one_hot, bounds.exactly, _each_class),
        Timed(work.labels, partial(costs.rows, reads=0, exps=0, labels=True), sweeps.ONE_HOT),
    ),
    Operation(
        "sgd_update",
        Verified(cases.updates, bounds.sgd_update, _each_entry, 0, options.UPDATE, cases.update_inputs),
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
        Verified(cases.linear_losses, bounds.linear_loss, _each_row, 0, options.LINEAR_LOSS, cases.linear_loss_inputs),
        Timed(work.model_and_target, costs.linear, sweeps.SCORES + sweeps.HEAD),
    ),
    Operation(
        "linear_cross_entropy_grad",
        Verified(
            cases.linear_losses, bounds.linear_loss, _each_weight, 0, options.LINEAR_GRADIENT, cases.linear_loss_inputs
        ),
        Timed(work.model_and_target, partial(costs.linear, gradient=True), sweeps.GRADIENT),
    ),
    Operation(
        "sgd_epoch",
        Verified(cases.epochs, bounds.sgd_epoch, None, 0, options.EPOCH, cases.epoch_inputs),
        Timed(work.epoch, costs.epoch, sweeps.EPOCH),
    ),
    _on_tensors(
        "linear_log_probs",
        Verified(heads.log_probs, bounds.linear_log_probs, _each_row, 0, options.LOG_PROBS, cases.linear_loss_inputs),
        Timed(work.model_and_labels, costs.linear, sweeps.LOG_PROBS_ALONE),
    ),
    _on_tensors(
        "linear_log_probs_grad",
        Verified(
            partial(heads.with_upstream, heads.log_probs),
            bounds.linear_log_probs_grad,
            None,
            0,
            options.LOG_PROBS_GRADIENT,
            partial(heads.with_upstream, cases.linear_loss_inputs),
        ),
        Timed(
            partial(work.model_and_labels, gradient=True), partial(costs.linear, both_gradients=True), sweeps.LOG_PROBS
        ),
    ),
    _on_tensors(
        "linear_kl_divergence",
        _DISTILLATION._replace(result=_each_row),
        Timed(work.student_and_teacher_heads, costs.two_heads, sweeps.HEAD_DISTILLATION),
    ),
    _on_tensors(
        "linear_kl_divergence_grad",
        _DISTILLATION,
        Timed(work.student_and_teacher_heads, partial(costs.two_heads, both_gradients=True), sweeps.SMALL_HEAD),
    ),
)

OPERATIONS = {operation.name: operation for operation in _TABLE}


def tracked_points() -> dict[Point, str]:
    """The points that pytest and asv time as well as the report, each with the peer that is its rival."""
    return {
        operation.point(size, dtype): size.rival
        for operation in _TABLE
        for size in operation.timed.sweep
        if size.rival
        for dtype in ("float32", "bfloat16")[: 1 + size.half]
    }
