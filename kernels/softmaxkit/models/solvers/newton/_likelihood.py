"""The weighted mean loss as a function of the scores, with its first two derivatives.

Arrays are (classes, rows), so that a pass over one class is contiguous. With two classes only the second has a row,
and the first has the score 0.
"""

from typing import NamedTuple

import numpy as np

from .... import log_softmax
from ...data._blocks import Array, DataBlock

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
    def __init__(self, rows: DataBlock, n_classes: int, label_smoothing: float) -> None:
        self.weight = rows.weights() / rows.total_weight()
        target = np.arange(n_classes)[:, None] == rows.target if rows.target.ndim == 1 else rows.target.T
        if label_smoothing:
            target = (1 - label_smoothing) * target + label_smoothing / n_classes
        self.weighted_target = np.multiply(target, self.weight, order="C")
        self._scored = slice(n_classes == 2, None)

    def __call__(self, scores: Array) -> tuple[float, Array]:
        """The loss, and the logarithms of the probabilities."""
        if len(scores) == 1:
            both = np.concatenate([-scores, scores])
            log_p = np.minimum(both, 0, out=both)
            log_p -= np.log1p(np.exp(-abs(scores)))
        elif scores.size > NUMPY_SCORES:
            log_p = log_softmax(scores, axis=0)
        else:
            log_p = scores - scores.max(0)
            # The largest term, 1, is left out of the sum, where it would swallow a confident row's loss.
            is_top = log_p == 0
            log_p -= np.log1p((np.exp(log_p) - is_top).sum(0) + (is_top.sum(0) - 1))
        return -float(np.vdot(self.weighted_target, log_p)), log_p[self._scored]

    def derivatives(self, log_p: Array, caution: float) -> Derivatives:
        """Overwrites `log_p`."""
        target = self.weighted_target[self._scored]
        np.maximum(log_p, _LEAST_LOG_PROBABILITY, out=log_p)
        p, minus_rest = np.exp(log_p), np.expm1(log_p, out=log_p)
        # p − t = p (1 − t) − t (1 − p), in which nothing cancels for a confident row.
        residual, part = self.weight - target, target * minus_rest
        residual *= p
        residual += part
        curvature = np.multiply(minus_rest, p, out=minus_rest)
        curvature *= -self.weight
        if caution:
            np.abs(residual, out=part)
            part *= caution
            np.maximum(curvature, part, out=curvature)
        return Derivatives(residual, p, curvature, self.weight, caution)
