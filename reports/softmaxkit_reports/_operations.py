"""The table of operations. Verification, profiling, the report and the pytest benchmarks all follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import softmaxkit
import softmaxkit_reference

from . import _sweeps as sweeps
from . import _workloads as work
from ._records import Effort, Point

DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Operation:
    name: str  # in softmaxkit, the reference and the peers
    dimensions: str
    inputs: Callable[[Point], work.Inputs]
    cost: Callable[[Point], work.Cost]
    sweep: sweeps.Sweep

    @property
    def kernel(self) -> Callable[..., Any]:
        return getattr(softmaxkit, self.name)

    @property
    def reference(self) -> Callable[..., Any]:
        return getattr(softmaxkit_reference, self.name)

    @property
    def variants(self) -> set[str]:
        return {size.variant for size in self.sweep}

    @property
    def takes_batch(self) -> bool:
        return any(size.batch for size in self.sweep)

    def points(self, effort: Effort, dtype: str) -> list[Point]:
        return [Point(self.name, shape, dtype, *options) for least, shape, *options in self.sweep if least <= effort]


_ROWS = sweeps.ROWS + sweeps.HARD_LOGITS

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("softmax", "NxK", work.logits, work.row_cost, _ROWS + sweeps.OUT),
        Operation("log_softmax", "NxK", work.logits, work.row_cost, _ROWS + sweeps.OUT),
        Operation("logsumexp", "NxK", work.logits, partial(work.row_cost, output=False), _ROWS),
        Operation(
            "cross_entropy",
            "NxK",
            work.logits_and_target,
            partial(work.row_cost, target=True, output=False),
            _ROWS + sweeps.SOFT_TARGETS,
        ),
        Operation(
            "cross_entropy_grad",
            "NxK",
            work.logits_and_target,
            partial(work.row_cost, target=True),
            _ROWS + sweeps.SOFT_TARGETS + sweeps.OUT,
        ),
        Operation("one_hot", "NxK", work.labels, work.one_hot_cost, sweeps.ONE_HOT),
        Operation("sgd_update", "NxK", work.param_and_grad, work.update_cost, sweeps.UPDATE),
        Operation("linear_scores", "NxDxK", work.model, partial(work.linear_cost, output=True), sweeps.SCORES),
        Operation("predict", "NxDxK", work.model, work.linear_cost, sweeps.SCORES),
        Operation(
            "predict_proba",
            "NxDxK",
            work.model,
            partial(work.linear_cost, output=True),
            sweeps.ONE_ROW + sweeps.SCORES,
        ),
        Operation("linear_cross_entropy", "NxDxK", work.model_and_target, work.linear_cost, sweeps.SCORES),
        Operation(
            "linear_cross_entropy_grad",
            "NxDxK",
            work.model_and_target,
            partial(work.linear_cost, products=2),
            sweeps.GRADIENT,
        ),
        Operation("sgd_epoch", "NxDxK", work.epoch, partial(work.linear_cost, products=2), sweeps.EPOCH),
    )
}
