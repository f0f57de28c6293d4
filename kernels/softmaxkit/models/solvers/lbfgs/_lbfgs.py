"""L-BFGS that starts each direction from a preconditioner, in place of a multiple of the identity.

SciPy's L-BFGS-B takes no preconditioner, and on a large model spends longer on an iteration than the gradient does.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...data._blocks import Array
from ...data._column_passes import SMALL_VALUES
from ...data._moments import suits_float32
from .._goal import Goal, allowing_for_outliers
from . import _quasi_newton as cpu
from ._objective import Objective
from ._preconditioner import NeedsFloat64, Preconditioner

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_FRESH_TRIALS, _STALE_TRIALS = 30, 4
_DISAGREEMENT = 100
# A search that has not whitened the columns cannot see a gain along collinear ones. It ends only if that is at most
# this many times `tol`. Otherwise it whitens them, after trying this many further iterations.
_HIDDEN, _MOST_DOUBTS = 10, 4
# An iteration that costs less than this (about half a millisecond) is not worth saving: such a problem
# runs in float64, and goes on for a few iterations past `tol`, which settles its last digits.
_CHEAP_ITERATION = 2.5e7
_POLISHING_ITERATIONS = 12
# On any but a small table, two classes take one further iteration instead, unless they are within this share of `tol`.
_WELL_WITHIN = 0.03
# The least relative gain that float32 gradients resolve reliably.
_FLOAT32_TOL = 1e-9


class Point(NamedTuple):
    theta: Array
    value: float
    gradient: Array


class Solution(NamedTuple):
    point: Point
    n_iter: int
    #: The fall in the objective that the next step promises, relative to the objective.
    gain: float
    converged: bool


class _History:
    """The latest steps, and the changes of gradient that they made."""

    def __init__(self, theta: Array) -> None:
        self._pairs = np.empty((_MEMORY, 2, theta.size), theta.dtype)
        self._curvatures, self._alphas = np.empty((2, _MEMORY))
        self._first_loop = cpu.newest_to_oldest(theta.dtype).entry
        self._second_loop = cpu.oldest_to_newest(theta.dtype).entry
        self.count = 0

    def add(self, old: Point, new: Point) -> None:
        step, change = new.theta - old.theta, new.gradient - old.gradient
        curvature = _dot(step, change)
        # The objective is convex, so only rounding can fail this.
        if curvature > 0:
            slot = self.count % _MEMORY
            self._pairs[slot, 0], self._pairs[slot, 1], self._curvatures[slot] = step.ravel(), change.ravel(), curvature
            self.count += 1

    def newton_step(self, gradient: Array, precondition: Preconditioner) -> Array:
        """The estimated inverse Hessian times the gradient."""
        if not self.count:
            return precondition(gradient)
        q, newest = gradient.copy(), (self.count - 1) % _MEMORY
        state = self._pairs, self._curvatures, self.count, self._alphas
        self._first_loop(*state, q.ravel())
        step, change = precondition(q), self._pairs[newest, 1].reshape(q.shape)
        step *= float(self._curvatures[newest]) / (_dot(change, precondition(change)) or np.inf)
        self._second_loop(*state, step.ravel())
        return step


def _dot(a: Array, b: Array) -> float:
    return cpu.dot(a.dtype).entry(a.ravel(), b.ravel())


def _search_line(objective: Objective, start: Point, step: Array, descent: float, trials: int) -> Point | None:
    """Backtrack along −step, where the objective at first falls at the rate `descent`."""
    # A parabola with that slope and a longer way to its minimum would dip below 0, which the objective cannot.
    length = min(1.0, 2 * start.value / descent) if descent > 0 and start.value > 0 else 1.0
    for _ in range(trials if descent > 0 else 0):
        theta = start.theta - (step if length == 1 else length * step)
        trial = Point(theta, *objective(theta))
        rise = trial.value - start.value
        if rise <= -_SUFFICIENT_DECREASE * length * descent:
            return trial
        # Where rounding hides the fall, a slope that has not reversed in full still shows it (Hager and Zhang).
        if rise <= 8 * objective.noise * start.value and _dot(trial.gradient, step) > -0.8 * descent:
            return trial
        parabola = length * descent / (2 * (rise + length * descent))
        length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    return None


def _relative_gain(point: Point, step: Array, negligible: float) -> float:
    return abs(_dot(point.gradient, step)) / 2 / max(point.value, negligible)


def _outlook(gains: list[float], tol: float) -> float:
    """How many more iterations would bring the gain to `tol`, at the pace of the later half of these."""
    span = max(len(gains) // 2, min(len(gains) - 1, 2))
    if gains[-1] <= tol:
        return 0
    if not (gains[-1 - span] > gains[-1] and tol):
        return math.inf
    return span * math.log(gains[-1] / tol) / math.log(gains[-1 - span] / gains[-1])


class _Search:
    """The state of a search, which outlives a change of precision."""

    def __init__(
        self, objective: Objective, theta: Array, negligible: float, is_warm: bool, report: Callable[[float], None]
    ) -> None:
        self.objective, self.theta, self.negligible, self.report = objective, theta, negligible, report
        self.preconditioner = Preconditioner(objective, len(theta), is_warm)
        self.n_iter = 0

    def start(self, dtype: type) -> None:
        self.objective.use(np.dtype(dtype))
        self.theta = self.theta.astype(dtype)
        self.history = _History(self.theta)
        self.preconditioner.renew(self.theta, self.n_iter, force=True)
        self.point = Point(self.theta, *self.objective(self.theta))

    def _restart(self) -> None:
        self.history.count = 0
        self.preconditioner.distrust()
        self.preconditioner.renew(self.theta, self.n_iter, force=True)

    def _hidden_gain(self) -> float:
        """The most that is left to gain, were the penalty all that curves the objective, as along collinear columns."""
        slopes, penalty = self.point.gradient[0, :-1], self.objective.penalty[:-1]
        most = float(np.sum(slopes * slopes / np.maximum(penalty, 1e-100))) / 2
        return most / max(self.point.value, self.negligible) if self.n_iter else 0.0

    def descend(self, tol: float, max_iter: int, renew: bool = True) -> float:
        """Iterate until the promised gain is within `tol`, or no step helps. Return that gain."""
        gains: list[float] = []
        doubts = 0
        while True:
            point, history, preconditioner = self.point, self.history, self.preconditioner
            step = history.newton_step(point.gradient, preconditioner)
            gain = _relative_gain(point, step, self.negligible)
            if gain <= tol and history.count and renew:
                # One steep direction in the history can shrink every step, so the preconditioner must agree.
                gain = max(gain, _relative_gain(point, preconditioner(point.gradient), self.negligible) / _DISAGREEMENT)
                if gain > tol and self.n_iter < max_iter:
                    self._restart()
                    continue
            hidden = self._hidden_gain() if gain <= tol and renew and preconditioner.has_put_off_whitening else 0
            if (gain <= tol and hidden <= _HIDDEN * tol) or self.n_iter >= max_iter:
                return gain
            doubts += hidden > 0
            if doubts > _MOST_DOUBTS and hidden:
                history.count = 0
                preconditioner.renew(self.theta, self.n_iter, force=True)
                continue
            # A step that needs many cuts shows that the curvature has changed, and a fresh estimate does better.
            trials = _STALE_TRIALS if history.count or not renew else _FRESH_TRIALS
            trial = _search_line(self.objective, point, step, _dot(point.gradient, step), trials)
            if trial is None:
                if not (history.count and renew):
                    return gain
                self._restart()
                continue
            history.add(point, trial)
            self.point, self.theta = trial, trial.theta
            self.n_iter += 1
            self.report(trial.value)
            gains.append(gain)
            outlook = _outlook(gains, tol)
            if renew and self.n_iter < max_iter and preconditioner.renew(self.theta, self.n_iter, outlook=outlook):
                history.count = 0

    def solution(self, goal: Goal, gain: float, converged: bool) -> Solution:
        if len(self.theta) == 1 and goal.polish and _WELL_WITHIN * goal.tol < gain <= goal.tol:
            self.descend(0, min(self.n_iter + 1, goal.max_iter), renew=False)
        return Solution(self.point, self.n_iter, gain, converged)


@np.errstate(over="ignore", invalid="ignore", under="ignore")
def minimise(
    objective: Objective, theta: Array, goal: Goal, is_warm: bool, report: Callable[[float], None]
) -> Solution:
    """Iterate from θ until the next step promises to lower the objective by less than `tol` of itself."""
    tol, max_iter = goal.tol, goal.max_iter
    search = _Search(objective, theta, goal.negligible, is_warm, report)
    strict_tol = allowing_for_outliers(tol, objective.l2, objective.moments)
    is_cheap = search.preconditioner.iteration_cost < _CHEAP_ITERATION
    if not is_cheap and suits_float32(objective.moments, objective.centre, objective.inverse_scale):
        with suppress(NeedsFloat64):
            search.start(np.float32)
            gain = search.descend(max(strict_tol, _FLOAT32_TOL), max_iter)
            if gain <= strict_tol or search.n_iter == max_iter:
                return search.solution(goal, gain, gain <= tol)
    search.start(np.float64)
    resolved = min(100 * objective.noise**2, 1e-4)
    gain = search.descend(max(strict_tol, resolved), max_iter)
    converged = gain <= max(tol, resolved)
    is_small = len(theta) > 1 or sum(objective.data.block_rows) * theta.size <= SMALL_VALUES
    if converged and is_cheap and is_small and goal.polish and search.point.value > tol * goal.negligible * 100:
        search.descend(max(tol**2, resolved), min(search.n_iter + _POLISHING_ITERATIONS, max_iter), renew=False)
    return search.solution(goal, gain, converged)
