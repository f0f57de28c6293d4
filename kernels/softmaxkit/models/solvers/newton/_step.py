"""One Newton step: the minimum over the working set of the loss's quadratic model plus the penalty.

Coordinate descent is cheap on columns that are little correlated, and the explicit Hessian is exact on any. A fit uses
the first until a step has cost as much as the second would. Costs are counted, never timed, so it is reproducible.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from ...data._blocks import Array
from ...data._moments import BUFFER_VALUES
from . import _active_set, _coordinate_descent
from ._design import Design, Entries
from ._likelihood import Derivatives

# Costs are in multiply-adds of a large matrix product. A sweep spends this much on a packed value, and on a pair.
_VALUE_COST, _THIN_VALUE_COST, _PAIR_COST, _CALL_COST = 5, 50, 50, 2e5
# Descent seldom costs less than this many sweeps, with its packing. After the most, a fresh model serves better.
_LEAST_SWEEPS, _MOST_SWEEPS = 20, 200
# A Hessian this cheap (0.3 ms) is not worth weighing against descent.
_CHEAP_HESSIAN = 1e7
# The Hessian and its factor may take 200 MB.
_MOST_EXACT_ENTRIES = 3500
# Descent leaves out the rows with less than this share of the mean curvature. Two classes have few to save.
_FAINT, _FAINT_OF_TWO = 0.03, 0.002
# Descent ends when a sweep gains less than a share of what all have gained. Far from the optimum the quadratic model
# is rough itself, so the share is the root of the last step's gain, within these limits.
_SETTLED, _ROUGHLY_SETTLED = 3e-4, 5e-2
# After each sweep, Anderson's method extrapolates from up to this many.
_REMEMBERED_SWEEPS = 6
# The share of its diagonal that is added to the Hessian, which collinear columns make singular.
_DAMPING = 1e-12
_LEAST_CURVATURE = 1e-100
# A step that promises less than this share of the objective is near the optimum.
_NEAR = 1e-2


class Quadratic(NamedTuple):
    """The objective near the present weights of the working set. Every vector has one value for each entry."""

    design: Design
    entries: Entries
    derivatives: Derivatives
    weights: Array
    #: Of the loss and the L2 penalty.
    gradient: Array
    l1: Array
    l2: Array

    def penalty(self, weights: Array) -> float:
        return float(self.l1 @ abs(weights) + self.l2 @ (weights * weights) / 2)

    def slope_to(self, weights: Array) -> float:
        """The change of the objective, without its curvature."""
        return float(self.gradient @ (weights - self.weights) + self.l1 @ (abs(weights) - abs(self.weights)))


class StepFinder:
    """Remembers how many sweeps descent has needed and how many rows, which change little from step to step."""

    def __init__(self, n_classes: int) -> None:
        self._sweeps_needed = float(_LEAST_SWEEPS)
        self._faint = _FAINT_OF_TWO if n_classes == 2 else _FAINT

    def overshot(self, gain: float) -> None:
        """Near the optimum a step is too long only if the rows that descent left out did matter."""
        if gain < _NEAR:
            self._faint /= 30

    def __call__(self, model: Quadratic, last_gain: float) -> Array:
        """The best weights."""
        design, entries, n = model.design, model.entries, len(model.weights)
        if not model.l1.any():
            return model.weights - _solve(_hessian(model), model.gradient)
        weights = model.weights
        exact_cost = design.n_rows * n * (0.6 * n + 60) + 2 * n**3 if n <= _MOST_EXACT_ENTRIES else np.inf
        if exact_cost > _CHEAP_HESSIAN:
            copies = design.copies(entries)
            pairs = _coordinate_descent.affordable_pairs(copies, entries, model.derivatives, self._faint, design.X.size)
            n_full, n_thin = _coordinate_descent.packed_size(copies, entries, pairs)
            sweep_cost = _VALUE_COST * n_full + _THIN_VALUE_COST * n_thin + _PAIR_COST * pairs.bounds[-1] + _CALL_COST
            affordable = exact_cost / sweep_cost
            if affordable > self._sweeps_needed:
                most = int(min(affordable, _MOST_SWEEPS))
                descent = _coordinate_descent.Descent(copies, entries, model.derivatives, pairs, design.live[-1])
                weights, n_sweeps = _descend(model, descent, most, min(max(last_gain**0.5, _SETTLED), _ROUGHLY_SETTLED))
                self._sweeps_needed = max(n_sweeps, _LEAST_SWEEPS) if n_sweeps < most else self._sweeps_needed + most
                if affordable > self._sweeps_needed:
                    return weights
        hessian = _hessian(model)
        return _active_set.minimum(hessian, model.gradient + hessian @ (weights - model.weights), weights, model.l1)


def _hessian(model: Quadratic) -> Array:
    entries, n_entries, n_rows = model.entries, len(model.weights), model.design.n_rows
    _, probability, curvature, weight, _ = model.derivatives
    hessian, blocks = np.zeros((n_entries, n_entries)), list(map(slice, entries.bounds, entries.bounds[1:]))
    step = max(BUFFER_VALUES // n_entries, 512)
    for start in range(0, n_rows, step):
        span = slice(start, min(start + step, n_rows))
        Z = model.design.values(entries, span)
        roots = np.sqrt(curvature[:, span])
        if len(roots) == 1:
            Z *= roots
            hessian += Z @ Z.T
            continue
        coupled = probability[:, span] * np.sqrt(weight[span])
        within = []
        for k, block in enumerate(blocks):
            weighted = Z[block] * roots[k]
            within.append(weighted @ weighted.T + hessian[block, block])
            Z[block] *= coupled[k]
        hessian -= Z @ Z.T
        # A class's own block comes from p (1 − p), since p − p² would cancel.
        for block, product in zip(blocks, within, strict=True):
            hessian[block, block] = product
    diagonal = hessian.reshape(-1)[:: n_entries + 1]
    diagonal += _DAMPING * diagonal + model.l2 + _LEAST_CURVATURE
    return hessian


def _solve(hessian: Array, gradient: Array) -> Array:
    for extra in 1e-10, 1e-7, 1e-4, 1.0:
        _, step, failed = dposv(hessian, gradient)
        if not failed:
            return step
        # Rounding has made it indefinite.
        hessian.reshape(-1)[:: len(hessian) + 1] *= 1 + extra
    return gradient / hessian.diagonal()


def _descend(
    model: Quadratic, descent: _coordinate_descent.Descent, most_sweeps: int, settled: float
) -> tuple[Array, int]:
    # A class's last entry is its intercept. With none, every shift is 0.
    intercepts = model.entries.bounds[1:][model.entries.classes] - 1
    centred = model._replace(gradient=model.gradient - descent.shift * model.gradient[intercepts])
    own = model.l2 + _LEAST_CURVATURE
    terms = model.weights, centred.gradient, descent.curvatures + own, descent.unseen + own, model.l1
    weights, total, earlier, n_sweeps = model.weights.copy(), 0.0, 0.0, 0
    results: list[Array] = []
    moves: list[Array] = []
    scale = np.sqrt(terms[2])
    while n_sweeps < most_sweeps:
        before = weights.copy()
        total, n_sweeps = total + descent.sweep(terms, weights), n_sweeps + 1
        if total - earlier <= settled * total:
            break
        earlier = total
        results = [*results[1 - _REMEMBERED_SWEEPS :], weights.copy()]
        moves = [*moves[1 - _REMEMBERED_SWEEPS :], (weights - before) * scale]
        if len(results) < 3:
            continue
        guess = _extrapolated(np.array(results), np.array(moves), model.l1)
        steps = guess - model.weights
        unpacked_fall = -centred.slope_to(guess) - terms[3] @ (steps * steps) / 2
        most = 2 * (unpacked_fall - total)
        if (bend := descent.move_if_below(steps, most)) < most:
            weights, total = guess, unpacked_fall - bend / 2
        else:
            del results[:-2], moves[:-2]
    return weights - np.bincount(intercepts, (weights - model.weights) * descent.shift, len(weights)), n_sweeps


def _extrapolated(results: Array, moves: Array, l1: Array) -> Array:
    """The mixture of the last sweeps' results whose moves cancel best. No weight leaves or crosses 0."""
    products = moves @ moves.T
    products.flat[:: len(products) + 1] += 1e-10 * products.trace() + _LEAST_CURVATURE
    shares = _solve(products, np.ones(len(products)))
    guess = shares / shares.sum() @ results
    return np.where((guess * results[-1] > 0) | (l1 == 0), guess, 0)
