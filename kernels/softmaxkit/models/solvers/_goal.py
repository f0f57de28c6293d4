"""What the two exact solvers are asked, and what they answer."""

from typing import NamedTuple

import numpy as np

from ..data._blocks import Array
from ..data._moments import Moments

# At the default `tol`, this keeps the hidden gain under 10⁻⁴.
_OUTLIER_ALLOWANCE = 1e6
# With no penalty, the other rows are taken to curve the objective at least this much.
_LEAST_PENALTY = 1e-6


class Goal(NamedTuple):
    """Minimise the weighted mean loss + l1 ‖coef‖₁ + l2/2 ‖coef‖²."""

    l1: float
    l2: float
    tol: float
    max_iter: int
    #: Separable classes with no penalty have no optimum, only an objective that tends to 0.
    #: Gains are therefore measured against the objective or this, whichever is larger.
    negligible: float
    #: Whether to go on past `tol` where that is cheap, which settles the last digits.
    polish: bool = True


class Fit(NamedTuple):
    """A model of the raw columns in float64, with one row for two classes."""

    coef: Array
    intercept: Array
    objective: float
    #: Of the objective's gradient, or with an L1 penalty of its shortest subgradient.
    gradient_norm: float
    n_iter: int
    #: The fall in the objective that the last step promised, relative to the objective.
    gain: float
    converged: bool


def allowing_for_outliers(tol: float, l2: float, moments: Moments) -> float:
    """A tolerance that a huge value in X cannot fool.

    A row that holds one can supply nearly all of a column's curvature while its own loss is already within `tol`.
    The promised gain then hides a true gain of up to (tol · value)² / l2.
    """
    reach = max((moments.high - moments.low).max(), 1.0)
    return tol * min(max(_OUTLIER_ALLOWANCE * float(np.sqrt(l2 + _LEAST_PENALTY) / reach), 1e-8), 1)
