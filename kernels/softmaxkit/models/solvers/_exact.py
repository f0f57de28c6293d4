"""Reach the optimum: choose a solver, and see that outliers do not fool it."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..data._blas import blas_threads_for
from ..data._blocks import Array, Dataset, LocalDataset
from ..data._moments import Moments, measure
from ..data._outliers import Fences, find_fences, pulled_in, without_outliers
from ..data._weights import class_totals, log_prior
from ._binary import as_published, row_for_each_class
from ._evaluation import mean_loss
from ._goal import Fit, Goal, allowing_for_outliers
from .lbfgs import _lbfgs
from .lbfgs._objective import Objective
from .newton import _search
from .newton._design import Design
from .newton._likelihood import NUMPY_SCORES, CompiledLogOdds, Likelihood
from .newton._step import StepFinder

# With an L2 penalty alone, Newton's method beats L-BFGS while its Hessian takes at most this many multiply-adds.
_SMALL_HESSIAN = 1e7
# Newton's method needs this many steps only where columns are collinear to 6 digits, which L-BFGS resolves better.
_MOST_NEWTON_STEPS = 100
# This share of `tol` seldom costs a further Newton step, and leaves the weights right to about 8 digits.
_POLISH = 1e-4
# The solvers are sure of the optimum while no value lies further out than this many times the rest of its column.
_OUTLIER_GAP = 1e5
# Pulling outliers in to that distance changes the optimum by less than this share.
_PULLED_IN_ERROR = 2e-4
# A class whose score is this far behind has no probability worth keeping.
_DECISIVE_SCORE = 50
# One that is this far behind at the fence is held there by the other rows, and falls further as the outlier grows.
_CLEAR_SCORE = 5
# Weights that were shifted for float64's sake answer for only this share of what that adds to the penalty.
_SHIFT_CHARGE = 1e-4
# A fold with less than this share of the weight may have columns of quite another scale.
_LEAST_FOLD_SHARE = 1e-3

Report = Callable[[float], None]
Start = tuple[Array, Array] | None


class Settings(NamedTuple):
    n_classes: int
    fit_intercept: bool
    label_smoothing: float
    device: str


class Optimiser:
    """Weighted data, with what its fits share whatever their penalty."""

    def __init__(self, data: Dataset, settings: Settings, gap: float | None = _OUTLIER_GAP) -> None:
        self.data, self.settings, self.moments = data, settings, measure(data)
        self.fences: Fences | None = find_fences(data, self.moments, gap) if gap else None
        self._shared: dict[str, Design] = {}
        self._find_step = StepFinder(settings.n_classes)

    def reweighted(self, weight: Array) -> "Optimiser":
        """The same local X with other weights, such as a fold's. It is seldom measured or copied again."""
        assert isinstance(self.data, LocalDataset)
        data = LocalDataset(self.data.rows._replace(weight=weight))
        if weight.sum() < _LEAST_FOLD_SHARE * self.moments.weight:
            return Optimiser(data, self.settings)
        other = copy.copy(self)
        other.data, other.moments = data, self.moments.weighing(float(weight.sum()))
        for cached in "_likelihood", "_prior":
            vars(other).pop(cached, None)
        return other

    def solve(self, goal: Goal, start: Start, report: Report) -> Fit:
        """The optimum, searched for from `start`: a `coef` and an `intercept`, or None."""
        if self.fences is None:
            return self._solve(goal, start, report)
        return self._solve_with_outliers(goal, self.fences, report)

    def objective(self, goal: Goal, coef: Array, intercept: Array) -> float:
        loss = mean_loss(self.data, coef, intercept, self.settings.label_smoothing)
        value = loss + _penalty(goal, coef)
        return value if np.isfinite(value) else np.inf

    def cold_start(self) -> tuple[Array, Array]:
        intercept = as_published(self._prior)
        return np.zeros((len(intercept), self.data.n_features)), intercept

    @functools.cached_property
    def _prior(self) -> Array:
        n_classes, fit_intercept, label_smoothing, _ = self.settings
        return log_prior(class_totals(self.data, n_classes), label_smoothing) * fit_intercept

    @functools.cached_property
    def _likelihood(self) -> Likelihood:
        assert isinstance(self.data, LocalDataset)
        kind = CompiledLogOdds if self.settings.n_classes == 2 and not self._is_small() else Likelihood
        return kind(self.data.rows, self.settings.n_classes, self.settings.label_smoothing)

    def _is_small(self) -> bool:
        n_rows, n_classes = sum(self.data.block_rows), self.settings.n_classes
        n_weights = (1 if n_classes == 2 else n_classes) * (self.data.n_features + 1)
        is_local = isinstance(self.data, LocalDataset) and self.settings.device == "cpu"
        if n_classes == 2 and n_rows * self.data.n_features > NUMPY_SCORES:
            return False
        return is_local and (n_rows + n_weights) * n_weights**2 <= _SMALL_HESSIAN and n_rows * n_classes <= NUMPY_SCORES

    def _solve(self, goal: Goal, start: Start, report: Report) -> Fit:
        if goal.l1:
            return self._by_newton(goal, start, report)
        if not self._is_small():
            return self._by_lbfgs(goal, start, report)
        fit = self._by_newton(goal._replace(max_iter=min(goal.max_iter, _MOST_NEWTON_STEPS)), start, report)
        if fit.converged or fit.n_iter == goal.max_iter:
            return fit
        rest = self._by_lbfgs(goal._replace(max_iter=goal.max_iter - fit.n_iter), fit[:2], report)
        return rest._replace(n_iter=fit.n_iter + rest.n_iter)

    def _by_newton(self, goal: Goal, start: Start, report: Report) -> Fit:
        assert isinstance(self.data, LocalDataset)
        with blas_threads_for():
            if "design" not in self._shared:
                self._shared["design"] = Design(self.data.rows, self.moments, self.settings.fit_intercept)
            design = self._shared["design"]
            theta = design.standardised(*(start or self.cold_start()))
            tol = goal.tol
            if not goal.l1:
                tol = allowing_for_outliers(tol, goal.l2, self.moments) * (_POLISH if goal.polish else 1)
            fit = _search.minimise(design, self._likelihood, goal._replace(tol=tol), theta, self._find_step, report)
        if len(fit.coef) > 1:
            fit = fit._replace(intercept=fit.intercept - fit.intercept.mean())
        return fit._replace(converged=fit.converged or (not goal.l1 and fit.gain <= goal.tol))

    def _by_lbfgs(self, goal: Goal, start: Start, report: Report) -> Fit:
        objective = Objective(self.data, self.moments, goal.l2, *self.settings[1:])
        theta = objective.standardised(*(start or self.cold_start()))
        point, n_iter, gain, converged = _lbfgs.minimise(objective, theta, goal, start is not None, report)
        coef, intercept = (part.astype(np.float64) for part in objective.weights(point.theta))
        norm = float(np.sqrt(np.square(objective.raw_gradient(point.gradient)).sum()))
        return Fit(coef, intercept, point.value, norm, n_iter, gain, converged)

    def _solve_with_outliers(self, goal: Goal, fences: Fences, report: Report) -> Fit:
        """Solve easier problems whose optimum is no higher, until a solution does as well on the true data.

        First the outliers' rows are left out, which is right if the model gets them right anyway. Then the outliers
        are pulled in, where they still forbid the same weights. Last comes the data as it is.
        """
        found: list[tuple[float, Fit]] = []
        least = 0.0
        for change in without_outliers, pulled_in, None:
            eased = self if change is None else Optimiser(self.data.map(change, fences), self.settings, None)
            if not (share := eased.moments.weight / self.moments.weight):
                continue
            fit = eased._solve(goal._replace(l1=goal.l1 / share, l2=goal.l2 / share), None, report)
            if change is not None and fit.converged:
                least = max(least, share * fit.objective)
            pushed = _pushed_out(fit.coef, fences, self.moments) if change is pulled_in else []
            for coef, unshifted in (fit.coef, fit.coef), *pushed:
                value = self.objective(goal, coef, fit.intercept)
                merit = value - (1 - _SHIFT_CHARGE) * (_penalty(goal, coef) - _penalty(goal, unshifted))
                found.append((merit, fit._replace(coef=coef, objective=value)))
            merit, best = min(found, key=lambda each: each[0])
            gain = (merit - least) / max(merit, goal.negligible)
            if is_optimal := gain <= (10 * goal.tol + 1e-12 if change is without_outliers else _PULLED_IN_ERROR):
                break
        return best._replace(gain=gain, converged=is_optimal)


def _penalty(goal: Goal, coef: Array) -> float:
    return goal.l1 * float(abs(coef).sum()) + goal.l2 / 2 * float(np.square(coef).sum())


def _pushed_out(coef: Array, fences: Fences, moments: Moments) -> Iterator[tuple[Array, Array]]:
    """Weights that treat each column's furthest outlier as `coef` treats it at the fence.

    Classes that it leaves close together there must be that much closer in their weights. float64 may not hold so
    small a difference, so they are also given shifted alike until the largest is 0, which changes no probability. Each
    result comes with its unshifted form.
    """

    def whole(weights: Array) -> Array:
        pushed = coef.copy()
        pushed[:, fences.columns] = as_published(weights * np.sign(reach))
        return pushed

    reach = fences.furthest(moments) - fences.centre
    weights = row_for_each_class(coef[:, fences.columns]) * np.sign(reach)
    top = weights.max(0)
    margin = (top - weights) * fences.distance
    is_close = margin < _DECISIVE_SCORE
    for further in 0, np.log(abs(reach) / fences.distance):
        behind = np.where(is_close, (margin + further * (margin > _CLEAR_SCORE)) / abs(reach), top - weights)
        # The last digits of the weights must still tell the classes apart.
        unshifted = whole(top - np.maximum(behind, (behind > 0) * 1e-14 * abs(top)))
        yield unshifted, unshifted
        yield whole(top * (is_close.sum(0) == 1) - behind), unshifted
