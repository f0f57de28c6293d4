"""Which estimate of the curvature to use, and when to renew it.

A finer estimate saves iterations and costs time. Each renewal takes the finest that costs about as much as the
iterations since the last one. Costs are counted, never timed, so that a fit is reproducible.
"""

import numpy as np

from ...data._blocks import Array
from . import _curvature
from ._objective import Objective

# Costs are in multiply-adds of a large matrix product, of which a core does about 50 in a nanosecond.
_CALL_COST = 2e6
_RENEWAL_COST = 5e7
_DISPATCH_COST = 1e8
_TRANSFER_COST = 200
# A fit seldom needs fewer iterations than this, so that much may be spent before the first.
_OPENING_BUDGET = 8
# Two classes iterate so cheaply that a well-scaled fit ends before any estimate would pay. They get none before this
# iteration, nor with fewer than this many still to go. A new diagonal helps them only in a long search.
_FIRST_RENEWAL, _LEAST_OUTLOOK, _LONG_SEARCH = 5, 12, 20
# A covariance from this many rows for each column has eigenvalues within a factor of about two of the truth.
_ROWS_PER_COLUMN = 8
_LEAST_SAMPLE = 512
# The matrices may hold a quarter as many values as X, within these limits.
_LEAST_ROOM, _MOST_ROOM = 1 << 19, 1 << 26
# LAPACK cannot be interrupted, and takes about half a second for each stage of inverting a matrix this wide.
_WIDEST = 4100
# float32 cannot resolve the directions in which columns this collinear differ.
_FLOAT32_INFLATION = 1e4


class Preconditioner:
    """Approximates the inverse Hessian, within the subspace where each column's weights sum to zero.

    `n_classes` counts the rows of θ, so it is 1 for two classes.
    """

    def __init__(self, objective: Objective, n_classes: int, is_warm: bool) -> None:
        self._objective, self._n_classes, self._is_warm = objective, n_classes, is_warm
        blocks, moments = objective.data.block_rows, objective.moments
        self._n_rows, self._width = sum(blocks), objective.data.n_features + 1
        self._n_sent = len(blocks) if len(blocks) > 1 else 0
        self._room = min(max(moments.n_stored // 4, _LEAST_ROOM), _MOST_ROOM) // self._width**2
        self._room *= self._width <= _WIDEST
        self.iteration_cost = (
            moments.n_stored * (n_classes + 4) * (6 if moments.is_sparse else 2)
            + n_classes * (50 * self._n_rows + (200 + _TRANSFER_COST * self._n_sent) * self._width)
            + 2 * _CALL_COST
            + _DISPATCH_COST * self._n_sent
        )
        self._estimate: _curvature.Diagonal | _curvature.Whitening | None = None
        self._renewed = self._due = self._failures = 0
        self._whitened = False

    def __call__(self, gradient: Array) -> Array:
        assert self._estimate is not None
        step = self._estimate(gradient)
        # Adding one vector to every class changes no probability.
        if self._n_classes > 1:
            step -= step.sum(0) / self._n_classes
        return step

    def renew(self, theta: Array, iteration: int, force: bool = False, outlook: float = 0) -> bool:
        """Estimate the curvature at θ if that is due. Return whether earlier steps should be forgotten.

        `outlook` is how many more iterations the search would take at its present pace.
        """
        least_outlook = _LEAST_OUTLOOK + _RENEWAL_COST / self.iteration_cost
        is_needless = self._n_classes == 1 and (iteration < _FIRST_RENEWAL or outlook < least_outlook)
        if (iteration < self._due or is_needless) and not force:
            return False
        if iteration >= self._due:
            self._due = 2 * iteration + 3
        at_start, objective = iteration == 0 and not self._is_warm, self._objective
        affordable: float = max(2 * (iteration - self._renewed), _OPENING_BUDGET)
        if self._n_classes == 1:
            affordable = 0 if at_start else max(affordable, min(outlook, 6 * iteration))
        budget = affordable * self.iteration_cost
        per_class = self._n_classes > 1 and not at_start and self._affords(self._n_classes, budget)
        # Sparse columns are rarely correlated enough for one shared matrix to beat a diagonal for each class.
        may_share = not objective.moments.is_sparse or self._affords(self._n_classes, budget)
        shared = may_share and self._affords(1, budget)
        # A shared matrix changes little, so it is renewed only when that is cheap and nothing finer will come.
        worth_repeating = self._affords(1, budget / 4) and not 1 < self._n_classes <= self._room
        if self._whitened and not (per_class or force or worth_repeating):
            return False
        if self._n_classes == 1 and iteration < _LONG_SEARCH and not (shared or force):
            return False
        self._estimate, self._renewed = None, iteration
        if not (per_class or shared):
            self._estimate = _curvature.diagonal(objective, theta, at_start)
            return False

        n_scatters = self._n_classes if per_class else 1
        sample = max(self._least_sample(), budget / 8 / n_scatters / self._row_cost()) * 2**self._failures
        n_matrices = int(np.clip(budget / 4 / self._matrix_cost(), 1, self._room))
        self._estimate = estimate = _curvature.whitening(
            objective, theta, at_start, n_matrices, sample / self._n_rows, per_class
        )
        first, self._whitened = not self._whitened, True
        if first and objective.dtype == np.float32 and estimate.inflation > _FLOAT32_INFLATION:
            raise NeedsFloat64
        return per_class or self._n_classes == 1

    @property
    def has_put_off_whitening(self) -> bool:
        return self._n_classes == 1 and not self._whitened and self._affords(1, _OPENING_BUDGET * self.iteration_cost)

    def distrust(self) -> None:
        """The estimate misled the search, so later ones draw more rows."""
        self._failures = min(self._failures + 1, 5)

    def _least_sample(self) -> int:
        return max(_ROWS_PER_COLUMN * self._width, _LEAST_SAMPLE)

    def _row_cost(self) -> float:
        return self._width * (0.75 * self._width + 50)

    def _matrix_cost(self) -> float:
        return 3 * self._width**3 + _TRANSFER_COST * self._n_sent * self._width**2 + _CALL_COST

    def _affords(self, n_matrices: int, budget: float) -> bool:
        cost = min(self._least_sample(), self._n_rows) * self._row_cost() + self._matrix_cost()
        return n_matrices <= self._room and n_matrices * cost <= budget


class NeedsFloat64(Exception):
    """float32 can take the search no further."""
