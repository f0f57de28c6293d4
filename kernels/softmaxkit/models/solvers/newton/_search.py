"""The outer loop: check the optimality conditions on every weight, choose a working set, step on it, and backtrack."""

from collections.abc import Callable

import numpy as np

from ...data._blocks import Array
from .._goal import Fit, Goal
from . import _small_table
from ._design import Design, Entries
from ._likelihood import Likelihood
from ._step import Quadratic, StepFinder

_SUFFICIENT_DECREASE = 1e-4
_TRIALS = 60
# A step may bring in this many zero weights for each class, or this share of the non-zero ones if that is more.
_NEW_FOR_EACH_CLASS, _GROWTH = 12, 0.5
# A confident mistake has a gradient but hardly any curvature, and would ask for a huge step. Caution against that
# grows after a step that had to be cut, and eases after a whole one.
_MOST_CAUTION, _EASING = 0.25, 0.4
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

    The fit has converged when a step promised less than `tol` of the objective, and after it no weight misses its
    optimality condition by more than 10 √tol of its L1 penalty.
    """
    scale = np.append(design.inverse_scale, 0)
    l1, l2 = goal.l1 * scale, goal.l2 * scale * scale
    allowed = np.where(l1 > 0, 10 * np.sqrt(goal.tol) * l1 + _GRADIENT_NOISE, np.inf)
    always = np.broadcast_to(design.live & (l1 == 0), theta.shape)
    gain, n_iter, is_stuck = np.inf, 0, False
    if goal.l1 and design.table is not None and design.n_rows * theta.size**2 <= _small_table.SMALL_HESSIAN:
        data = design.table, likelihood.weighted_target, likelihood.weight, (np.where(design.live, l1, np.inf), l2)
        n_iter, gain = _small_table.head_start(*data, theta, goal.tol / 10, goal.max_iter)
    entries = Entries.of(always | (theta != 0))
    scores = design.scores(entries, theta[entries[:2]])
    loss, log_p = likelihood(scores)
    value = loss + float((l1 * abs(theta) + l2 / 2 * theta * theta).sum())
    for _ in range(n_iter):
        report(value)
    caution = _MOST_CAUTION if goal.l1 and not theta[:, :-1].any() else 0.0
    while True:
        derivatives = likelihood.derivatives(log_p, caution)
        gradient = violation = (design.gradient(derivatives.residual) + l2 * theta) * design.live
        if goal.l1:
            violation = np.where(theta == 0, gradient - gradient.clip(-l1, l1), gradient + l1 * np.sign(theta))
        converged = gain <= goal.tol and bool((abs(violation) <= allowed).all())
        if converged or is_stuck or n_iter == goal.max_iter:
            break
        if goal.l1:
            entries = Entries.of(_working_set(always | (theta != 0), abs(violation)))
        if not len(entries.columns):
            gain, converged = 0.0, True
            break
        at, columns = entries[:2], entries.columns
        model = Quadratic(design, entries, derivatives, theta[at], gradient[at], l1[columns], l2[columns])
        best = find_step(model)
        changes = design.scores(entries, best - model.weights)
        descent = -model.slope_to(best)
        gain = abs(descent) / 2 / max(value, goal.negligible)
        length, is_stuck = 1.0, True
        for _ in range(_TRIALS):
            weights = best if length == 1 else model.weights + length * (best - model.weights)
            trial_scores = scores + (changes if length == 1 else length * changes)
            loss, log_p = likelihood(trial_scores)
            rise = loss + model.penalty(weights) - value
            if rise <= _LOSS_NOISE * value - _SUFFICIENT_DECREASE * length * descent:
                theta[at], scores, value = weights, trial_scores, value + rise
                is_stuck = gain < _LOSS_NOISE**1.5
                break
            parabola = length * descent / (2 * (rise + length * descent))
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
        else:
            log_p = likelihood(scores)[1]
        caution = min(
            caution * _EASING if length == 1 else max(caution, _EASING**2) / _EASING, _MOST_CAUTION, 10 * gain
        )
        n_iter += 1
        report(value)
    converged = converged or (is_stuck and gain <= max(goal.tol, _LOSS_NOISE))
    _settle_common_shift(theta, goal)
    return Fit(*design.raw(theta), value, _raw_norm(design, gradient, theta, goal.l1), n_iter, gain, converged)


def _working_set(chosen: Array, violation: Array) -> Array:
    """Add the zero weights that miss their conditions most. Most of the others would only return to 0."""
    violation[chosen] = 0
    room = max(_NEW_FOR_EACH_CLASS * len(chosen), int(_GROWTH * np.count_nonzero(chosen)))
    candidates = np.flatnonzero(violation)
    if len(candidates) > room:
        candidates = candidates[violation.flat[candidates].argpartition(-room)[-room:]]
    chosen.flat[candidates] = True
    return chosen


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
