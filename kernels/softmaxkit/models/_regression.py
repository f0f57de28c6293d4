"""Softmax regression, solved to its optimum."""

import warnings
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval

from ._base import SHARED_CONSTRAINTS, SoftmaxClassifier
from .data._blocks import Array, Dataset
from .data._moments import measure, suits_float32
from .data._weights import log_prior
from .solvers.lbfgs._lbfgs import minimise
from .solvers.lbfgs._objective import Objective


class SoftmaxRegression(SoftmaxClassifier):
    """Multinomial logistic regression by preconditioned L-BFGS, with the objective of `LogisticRegression`.

    It minimises Σ wᵢ ℓᵢ / Σ wᵢ + ‖coef_‖² / (2 C Σ wᵢ), where ℓᵢ is row i's cross-entropy and wᵢ its weight.
    The columns need no scaling.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the L2 penalty. `np.inf` gives none.
    max_iter : int, default=1000
        The fit warns if it has not converged after this many iterations.
    tol : float, default=1e-8
        The fit has converged when the next step promises to lower the objective by less than this share of it.
    fit_intercept : bool, default=True
    class_weight : dict or "balanced", default=None
        Multiplies each row's weight by that of its class.
    label_smoothing : float, default=0.0
        The share of each target that is spread evenly over the classes.
    device : {"cpu", "cuda"}, default="cpu"
        Where the gradients are computed.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,)
    objective_ : float
    grad_norm_ : float
        The Euclidean norm of the objective's gradient in `coef_` and `intercept_`.
    n_iter_ : int
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SHARED_CONSTRAINTS,
        "C": [Interval(Real, 0, np.inf, closed="right")],
        "tol": [Interval(Real, 0, None, closed="left")],
    }
    _stored = (*SoftmaxClassifier._stored, "objective_", "grad_norm_", "n_iter_")

    def __init__(
        self,
        C: float = 1.0,
        *,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        device: str = "cpu",
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.label_smoothing = label_smoothing
        self.device = device
        self.verbose = verbose

    def _train(self, data: Dataset, class_totals: Array) -> None:
        moments = measure(data)
        l2 = self._kernel_penalty(1 / (float(self.C) * moments.weight))
        objective = Objective(data, moments, l2, self.fit_intercept, self.label_smoothing, self.device)
        theta = np.zeros((len(class_totals), data.n_features + 1))
        if self.fit_intercept:
            theta[:, -1] = log_prior(class_totals, self.label_smoothing)
        with self._progress(None, "it", "objective") as report:
            point, self.n_iter_, gain, converged = minimise(objective, theta, self.tol, self.max_iter, report)

        narrow = moments.is_float32 and suits_float32(moments, objective.centre, objective.inverse_scale)
        self._publish(*objective.weights(point.theta), np.float32 if narrow else np.float64)
        self.objective_ = point.value
        gradient = objective.raw_gradient(point.gradient)[-len(self.coef_) :]
        self.grad_norm_ = float(np.sqrt(np.square(gradient).sum()))
        if not converged:
            advice = "raise max_iter or lower C" if self.n_iter_ >= self.max_iter else "rounding allows no more"
            warnings.warn(
                f"SoftmaxRegression has not converged after {self.n_iter_} iterations: the next step would still "
                f"lower the objective by {gain:.1e} of itself, and tol is {self.tol:g}; {advice}",
                ConvergenceWarning,
                stacklevel=3,
            )
