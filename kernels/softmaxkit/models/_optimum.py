"""What the two estimators that solve to the optimum share."""

import warnings
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from . import _logistic_regression
from ._base import SHARED_CONSTRAINTS, SoftmaxClassifier
from ._sklearn import Interval
from .data._blocks import Dataset, LocalDataset
from .data._fitted_columns import FittedColumns
from .data._moments import coefficient_dtype
from .data._used_columns import used_columns
from .data._weights import Weighing
from .solvers._exact import Optimiser, Settings
from .solvers._goal import Fit, Goal

OPTIMUM_CONSTRAINTS: dict[str, list[Any]] = {
    **SHARED_CONSTRAINTS,
    **_logistic_regression.CONSTRAINTS,
    "tol": [Interval(Real, 0, None, closed="left")],
}
# An objective is negligible once the lightest row's loss, were it every row's, would be this small.
_NEGLIGIBLE_LOSS = 1e-4
_LEAST_RELATIVE_WEIGHT = 1e-20


class Training(NamedTuple):
    """What the fits on one data set share."""

    optimiser: Optimiser
    weighing: Weighing
    columns: FittedColumns


class OptimalClassifier(SoftmaxClassifier):
    _stored = (*SoftmaxClassifier._stored, "objective_", "grad_norm_", "n_iter_")

    tol: float

    @property
    def set_callbacks(self) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} takes no callbacks; write verbose=1 for a progress bar")

    def to_sklearn(self) -> Any:
        """A fitted `LogisticRegression` with the same predictions, for tools that know only scikit-learn's classes."""
        model, constant = super().to_sklearn(), _logistic_regression.penalised_constant(self)
        return model if constant is None else model.set_params(solver="liblinear", intercept_scaling=constant)

    def _training(self, data: Dataset, has_l1: bool) -> Training:
        if has_l1 and self.device == "cuda":
            raise ValueError("An L1 penalty (l1_ratio > 0) is not available with device='cuda'; use device='cpu'")
        if has_l1 and not isinstance(data, LocalDataset):
            raise ValueError("An L1 penalty (l1_ratio > 0) is not available on Dask data; pass X.compute()")
        _logistic_regression.check_same_objective(self, len(self.classes_))
        data, weighing = self._weigh(data)
        used = used_columns(data, even_if_narrow=sum(data.block_rows) < data.n_features)
        columns = FittedColumns(data.n_features, used, _logistic_regression.penalised_constant(self))
        has_intercept = bool(self.fit_intercept) and columns.constant is None
        settings = Settings(len(self.classes_), has_intercept, float(self.label_smoothing), self.device)
        return Training(Optimiser(columns.of(data), settings), weighing, columns)

    def _goal(self, optimiser: Optimiser, weighing: Weighing, C: float, l1_ratio: float) -> Goal:
        scaled_C = float(C) * weighing.unit * optimiser.moments.weight
        # Beyond this the weights are 0 to every digit, and sums of penalties could overflow.
        strength = 1 / max(scaled_C, 1e-150)
        lightest = max(weighing.lightest * weighing.n_counted / weighing.total, _LEAST_RELATIVE_WEIGHT)
        l1, l2 = l1_ratio * strength, (1 - l1_ratio) * strength
        return Goal(l1, l2, float(self.tol), int(self.max_iter), _NEGLIGIBLE_LOSS * lightest)

    def _publish(self, training: Training, fit: Fit, stacklevel: int = 5) -> None:
        optimiser, _, columns = training
        dtype = coefficient_dtype(optimiser.moments, fit.coef) if optimiser.fences is None else np.float64
        self.coef_, self.intercept_ = columns.users_model(fit.coef, fit.intercept, dtype)
        self.objective_, self.grad_norm_, self.n_iter_ = float(fit.objective), fit.gradient_norm, fit.n_iter
        if fit.converged:
            return
        if fit.n_iter >= self.max_iter:
            advice = "raise max_iter or lower C"
        elif optimiser.fences is not None:
            advice = f"{optimiser.fences.describe(optimiser.moments, columns.used)}, so remove or impute it"
        else:
            advice = "rounding allows no more"
        shortfall = f"the objective could still fall by {fit.gain:.1e} of itself"
        if fit.gain <= self.tol:
            shortfall = "some weights still miss their optimality conditions"
        warnings.warn(
            f"{type(self).__name__} has not converged after {fit.n_iter} iterations: {shortfall}, and tol is "
            f"{self.tol:g}; {advice}",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
