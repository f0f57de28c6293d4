"""The outer loop: check the optimality conditions on every weight, choose a working set, step on it, and backtrack."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data._blocks import Array
from .._goal import Fit, Goal
from . import _small_table
from ._design import Design, Entries
from ._likelihood import Likelihood
from ._step import Quadratic, StepFinder

_SUFFICIENT_DECREASE = 1e-4
_TRIALS = 60
# A step may bring in this many zero weights, or this many for each class or for each non-zero one if that is more.
_NEW, _NEW_FOR_EACH_CLASS, _GROWTH = 250, 50, 3
# A confident mistake has a gradient but hardly any curvature, and would ask for a huge step. Caution against that
# grows after a step that had to be cut, and eases after a whole one.
_MOST_CAUTION, _EASING = 0.25, 0.5
# Where rows are growing confident, the curvature fades along a step, which then gains more than the half of its slope
# that a parabola would. If it gains this share, and at least this much of the objective, a longer one is tried.
_FADING, _FAR, _LONGER = 0.55, 1e-3, 2.0
# A forecast of the next step's gain is trusted if it is within this share of `tol`.
_SURELY = 0.01
# Rounding blurs the loss by this share of itself, and a standardised gradient by this much.
_LOSS_NOISE, _GRADIENT_NOISE = 2e-15, 1e-13


@np.errstate(over="ignore", invalid="ignore", under="ignore")
def minimise(
    design: Design,
    likelihood: Likelihood,
    goal: Goal,
    theta: Array,
    find_step: StepFinder,
    report: Callable[[float], None],
) -> Fit:
    """Iterate from θ, which is overwritten.

    The fit has converged when a step promised less than `tol` of the objective, or the next is sure to, and no weight
    misses its optimality condition by more than 10 √tol of its L1 penalty.
    """
    scale = np.append(design.inverse_scale, 0)
    l1, l2 = goal.l1 * scale, goal.l2 * scale * scale
    allowed = np.where(l1 > 0, 10 * np.sqrt(goal.tol) * l1 + _GRADIENT_NOISE, np.inf)
    always = np.broadcast_to(design.live & (l1 == 0), theta.shape)
    gain, n_iter, is_stuck = np.inf, 0, False
    if goal.l1 and design.table is not None and _small_table.suits(design.n_rows, theta.size):
        data = design.table, likelihood.weighted_target, likelihood.weight, (np.where(design.live, l1, np.inf), l2)
        n_iter, gain = _small_table.head_start(*data, theta, goal.tol / 10, goal.max_iter)
    entries = Entries.of(always | (theta != 0))
    scores = design.scores(entries, theta[entries[:2]])
    loss, state = likelihood(scores)
    value = loss + float((l1 * abs(theta) + l2 / 2 * theta * theta).sum())
    for _ in range(n_iter):
        report(value)
    last_miss = 0.0
    caution = _MOST_CAUTION if goal.l1 and not theta[:, :-1].any() else 0.0
    while True:
        derivatives = likelihood.derivatives(state, caution)
        gradient = (design.gradient(derivatives.residual) + l2 * theta) * design.live
        violation = gradient
        if goal.l1:
            violation = np.where(theta == 0, np.maximum(abs(gradient) - l1, 0), abs(gradient + np.copysign(l1, theta)))
        # A step's gain goes as the square of what it has to put right.
        miss, is_met = float(np.vdot(violation, violation)), not goal.l1 or bool((violation <= allowed).all())
        if is_met and gain * miss < _SURELY * goal.tol * last_miss:
            gain *= miss / last_miss
        converged, last_miss = is_met and gain <= goal.tol, miss
        if converged or is_stuck or n_iter == goal.max_iter:
            break
        if goal.l1:
            entries = Entries.of(_working_set(always | (theta != 0), violation))
        if not len(entries.columns):
            gain, converged = 0.0, True
            break
        at, columns = entries[:2], entries.columns
        model = Quadratic(design, entries, derivatives, theta[at], gradient[at], l1[columns], l2[columns])
        best = find_step(model, gain)
        changes = design.scores(entries, best - model.weights)
        descent = -model.slope_to(best)
        gain = abs(descent) / 2 / max(value, goal.negligible)
        start = _Trial(0.0, model.weights, scores, value, state)
        trial = _search_line(likelihood, model, start, best, changes, descent, may_lengthen=gain > max(_FAR, goal.tol))
        length, theta[at], scores, value, state = trial
        is_stuck = not length or gain < _LOSS_NOISE**1.5
        if length < 1:
            find_step.overshot(gain)
        caution = min(
            caution * _EASING if length >= 1 else max(caution, _EASING**2) / _EASING, _MOST_CAUTION, 10 * gain
        )
        if goal.l1 and len(theta) > 1:
            value -= _lower_by_common_shift(theta, l1, l2)
        n_iter += 1
        report(value)
    converged = converged or (is_stuck and gain <= max(goal.tol, _LOSS_NOISE))
    _settle_common_shift(theta, goal)
    return Fit(*design.raw(theta), value, _raw_norm(design, gradient, theta, goal.l1), n_iter, gain, converged)


class _Trial(NamedTuple):
    length: float
    weights: Array
    scores: Array
    value: float
    #: What the likelihood needs for its derivatives there.
    state: Array


def _search_line(
    likelihood: Likelihood,
    model: Quadratic,
    start: _Trial,
    best: Array,
    changes: Array,
    descent: float,
    may_lengthen: bool,
) -> _Trial:
    """A point towards `best`, whose scores differ by `changes`. Its length is 0 if no point is lower."""

    def at(length: float) -> _Trial:
        weights = best if length == 1 else start.weights + length * (best - start.weights)
        scores = start.scores + (changes if length == 1 else length * changes)
        loss, state = likelihood(scores)
        return _Trial(length, weights, scores, loss + model.penalty(weights), state)

    trial = at(1.0)
    if may_lengthen and start.value - trial.value > _FADING * descent:
        return min(trial, at(_LONGER), key=lambda each: each.value)
    for _ in range(_TRIALS):
        rise, expected = trial.value - start.value, trial.length * descent
        if rise <= _LOSS_NOISE * start.value - _SUFFICIENT_DECREASE * expected:
            return trial
        parabola = expected / (2 * (rise + expected))
        trial = at(trial.length * (min(parabola, 0.5) if parabola > 0.1 else 0.1))
    return at(0.0)


def _working_set(chosen: Array, violation: Array) -> Array:
    """Add the zero weights that miss their conditions most. Most of the others would only return to 0."""
    violation[chosen] = 0
    room = max(_NEW, _NEW_FOR_EACH_CLASS * len(chosen), _GROWTH * int(np.count_nonzero(chosen)))
    candidates = np.flatnonzero(violation > 0)
    if len(candidates) > room:
        candidates = candidates[violation.flat[candidates].argpartition(-room)[-room:]]
    chosen.flat[candidates] = True
    return chosen


def _lower_by_common_shift(theta: Array, l1: Array, l2: Array) -> float:
    """Add to all of a column's weights the number that is best for the penalty, and return how far that fell.

    No probability changes. Coordinate descent would creep this way, ever more slowly as the rows outweigh the penalty.
    """
    n_classes = len(theta)
    columns = np.flatnonzero((np.count_nonzero(theta, 0) > np.where(l2 > 0, 1, n_classes / 2)) & (l1 > 0))
    if not len(columns):
        return 0.0
    old, l1, l2 = theta[:, columns], l1[columns], l2[columns]
    # The best is the median of the weights and of the points where the slope would be 0 with each count of them above.
    balance = np.arange(-n_classes, n_classes + 1, 2)[:, None] / n_classes
    level = np.where(l2 > 0, old.mean(0), 0) + balance * (l1 / np.maximum(l2, 1e-100 * l1))
    theta[:, columns] = new = old - np.partition(np.concatenate([old, level]), n_classes, 0)[n_classes]
    return float((l1 * (abs(old) - abs(new)) + l2 / 2 * (old * old - new * new)).sum())


def _settle_common_shift(theta: Array, goal: Goal) -> None:
    """Adding a number to every class's weight changes no probability. Unless L1 decides, they sum to 0."""
    if len(theta) > 1 and not goal.l1:
        theta -= theta.mean(0)


def _raw_norm(design: Design, gradient: Array, theta: Array, l1: float) -> float:
    """The length of the shortest subgradient in the raw weights and intercepts."""
    live = design.live[:-1]
    raw = gradient[:, :-1][:, live] / design.inverse_scale[live] + gradient[:, -1:] * design.centre[live]
    signs = np.sign(theta[:, :-1][:, live])
    raw = np.where(signs == 0, raw - raw.clip(-l1, l1), raw + l1 * signs)
    return float(np.sqrt(np.vdot(raw, raw) + np.vdot(gradient[:, -1], gradient[:, -1])))
