"""The weighted mean loss as a function of the scores, with its first two derivatives.

Arrays are (classes, rows), so that a pass over one class is contiguous. With two classes only the second has a row,
and the first has the score 0.
"""

import functools
from typing import NamedTuple

import numpy as np

from .... import log_softmax
from ...data._blocks import Array, DataBlock
from .. import _log_odds

# Up to this many scores NumPy is quick enough, and a fit need not wait for a compile.
NUMPY_SCORES = 1 << 15
# Products of smaller probabilities would be subnormal, and slow.
_LEAST_LOG_PROBABILITY = -115.0


class Derivatives(NamedTuple):
    """Row i's gradient is residual[:, i], and its Hessian weight[i] · (diag(p) − p pᵀ) for p = probability[:, i]."""

    residual: Array
    probability: Array
    #: The Hessian's diagonal, weight · p (1 − p), which keeps its digits as p nears 1.
    curvature: Array
    weight: Array
    #: The curvature is raised to this share of the residual, which limits a score's Newton step to about its inverse.
    caution: float


class Likelihood:
    """Calling it gives the loss, and a state from which `derivatives` goes on, and which that overwrites."""

    def __init__(self, rows: DataBlock, n_classes: int, label_smoothing: float) -> None:
        self._rows, self._n_classes, self._label_smoothing = rows, n_classes, label_smoothing
        self.weight = rows.weights() / rows.total_weight()

    @functools.cached_property
    def weighted_target(self) -> Array:
        """With a row for each class, even of two."""
        target, smoothing = self._rows.target, self._label_smoothing
        target = np.arange(self._n_classes)[:, None] == target if target.ndim == 1 else target.T
        if smoothing:
            target = (1 - smoothing) * target + smoothing / self._n_classes
        return np.multiply(target, self.weight, order="C")

    def __call__(self, scores: Array) -> tuple[float, Array]:
        if len(scores) == 1:
            scores = np.concatenate([-scores, scores])
            log_p = np.minimum(scores, 0)
            log_p -= np.log1p(np.exp(log_p[0] + log_p[1]))
        elif scores.size > NUMPY_SCORES:
            log_p = log_softmax(scores, axis=0)
        else:
            log_p = scores - scores.max(0)
            # The largest term, 1, is left out of the sum, where it would swallow a confident row's loss.
            is_top = log_p == 0
            log_p -= np.log1p((np.exp(log_p) - is_top).sum(0) + (is_top.sum(0) - 1))
        return -float(np.vdot(self.weighted_target, log_p)), log_p

    def derivatives(self, state: Array, caution: float) -> Derivatives:
        residual, p, curvature = self._derivatives(state)
        if caution:
            np.maximum(curvature, caution * abs(residual), out=curvature)
        return Derivatives(residual, p, curvature, self.weight, caution)

    def _derivatives(self, log_p: Array) -> tuple[Array, Array, Array]:
        np.maximum(log_p, _LEAST_LOG_PROBABILITY, out=log_p)
        target, p = self.weighted_target, np.exp(log_p)
        if len(p) == 2:
            return target[:1] * p[1] - target[1] * p[0], p[1:], p[:1] * p[1] * self.weight
        minus_rest = np.expm1(log_p, out=log_p)
        # p − t = p (1 − t) − t (1 − p), in which nothing cancels for a confident row.
        residual = self.weight - target
        residual *= p
        residual += target * minus_rest
        curvature = np.multiply(minus_rest, p, out=minus_rest)
        curvature *= -self.weight
        return residual, p, curvature


class CompiledLogOdds(Likelihood):
    """Two classes, on rows enough to repay a compile."""

    def __call__(self, scores: Array) -> tuple[float, Array]:
        rows = self._rows._replace(weight=self.weight)
        return _log_odds.loss_and_derivatives(rows, scores[0], 1.0, self._label_smoothing)

    def _derivatives(self, state: Array) -> tuple[Array, Array, Array]:
        # The probabilities only couple the classes, and one row of weights has nothing to couple.
        return state[:1], np.zeros_like(state[:1]), state[1:]
