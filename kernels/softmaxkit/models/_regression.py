"""Softmax regression, solved to its optimum."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ._logistic_regression import RETIRED, is_unpenalised, l1_ratios_for, uses_alpha
from ._optimum import OPTIMUM_CONSTRAINTS, OptimalClassifier, Training
from ._prediction import linear_model
from ._progress import progress
from ._sklearn import Interval, InvalidParameterError
from .data._blocks import Dataset
from .solvers._exact import Start
from .solvers._goal import Goal


class SoftmaxRegression(OptimalClassifier):
    """Multinomial logistic regression with an L2, L1 or elastic-net penalty, in place of `LogisticRegression`.

    It minimises Σ wᵢ ℓᵢ / Σ wᵢ + (l1_ratio · ‖coef_‖₁ + (1 − l1_ratio) / 2 · ‖coef_‖²) / (C Σ wᵢ), where ℓᵢ is
    row i's cross-entropy and wᵢ its weight. The solvers need no scaled columns.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the penalty. `np.inf` gives none.
    alpha : float, default=None
        1 / C, which may be given in its place, as in scikit-learn 1.10.
    l1_ratio : float, default=0.0
        0 for an L2 penalty, 1 for L1, and between them the elastic net. Above 0 it gives exact zeros, and needs X in
        this process and `device="cpu"`.
    max_iter : int, default=1000
        The fit warns if it has not converged after this many iterations.
    tol : float, default=1e-8
        The fit has converged when a step promises to lower the objective by less than this share of it. With an L1
        penalty, every weight must also meet its optimality condition to within 10 √tol of that penalty.
    fit_intercept : bool, default=True
    class_weight : dict or "balanced", default=None
        Multiplies each row's weight by that of its class.
    label_smoothing : float, default=0.0
        The share of each target that is divided evenly among the classes.
    device : {"cpu", "cuda"}, default="cpu"
        Where the gradients are computed.
    verbose : int, default=0
        Show a progress bar.
    warm_start : bool, default=False
        Start from `coef_` and `intercept_`, if they suit the data's classes and columns and beat a cold start.
    penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
        As in `LogisticRegression`. "auto" follows `C` and `l1_ratio`.
    solver : str, default="auto"
        Any of `LogisticRegression`'s. It chooses the model and not the method: only "liblinear" has another model.
    intercept_scaling : float, default=1.0
        With solver="liblinear", intercept_ / intercept_scaling is penalised like a weight. Otherwise it has no effect.
    dual, multi_class, random_state, n_jobs
        Taken so that a call written for `LogisticRegression` runs. A fit draws no random numbers, and uses the
        kernels' threads. A value that asks for another objective is refused.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,)
    objective_ : float
    grad_norm_ : float
        The Euclidean norm of the objective's gradient in `coef_` and `intercept_`, or of its shortest subgradient.
    n_iter_ : int
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **OPTIMUM_CONSTRAINTS,
        "C": [Interval(Real, 0, np.inf, closed="right"), RETIRED],
        "alpha": [Interval(Real, 0, None, closed="left"), None],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        device: str = "cpu",
        verbose: int = 0,
        warm_start: bool = False,
        penalty: str | None = "auto",
        solver: str = "auto",
        dual: bool = False,
        multi_class: str = "auto",
        intercept_scaling: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.label_smoothing = label_smoothing
        self.device = device
        self.verbose = verbose
        self.warm_start = warm_start
        self.penalty = penalty
        self.solver = solver
        self.dual = dual
        self.multi_class = multi_class
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _validate_params(self) -> None:
        if self.C is None or (isinstance(self.C, str) and self.C in ("l1", "l2", "elasticnet", "none")):
            raise InvalidParameterError(
                f"The 'C' parameter of {type(self).__name__} must be a positive number, and is its first argument, "
                f"where LogisticRegression has penalty. Write penalty={self.C!r}"
            )
        super()._validate_params()

    def _penalty(self) -> tuple[float, float]:
        if is_unpenalised(self.penalty):
            return np.inf, 0.0
        (l1_ratio,) = l1_ratios_for(self.penalty, None if self.l1_ratio is None else [float(self.l1_ratio)], "l1_ratio")
        if uses_alpha(self.C, self.alpha, 1, "'alpha' or 'C'"):
            return 1 / float(self.alpha) if self.alpha else np.inf, l1_ratio
        return 1.0 if isinstance(self.C, str) else float(self.C), l1_ratio

    def _train(self, data: Dataset, earlier: dict[str, Any], **extras: Any) -> None:
        C, l1_ratio = self._penalty()
        training = self._training(data, has_l1=l1_ratio > 0 and np.inf > C)
        goal = self._goal(training.optimiser, training.weighing, C, l1_ratio)
        start = self._warm_start(earlier, training, goal) if self.warm_start else None
        with progress(self.verbose, type(self).__name__, None, "it", "objective") as report:
            fit = training.optimiser.solve(goal, start, report)
        self._publish(training, fit)

    def _warm_start(self, earlier: dict[str, Any], training: Training, goal: Goal) -> Start:
        optimiser, _, columns = training
        classes = earlier.get("classes_", self.classes_)
        if "coef_" not in earlier or np.asarray(classes).tolist() != self.classes_.tolist():
            return None
        coef, intercept, _ = linear_model(earlier["coef_"], earlier.get("intercept_", 0), classes)
        if coef.shape[1] != self.n_features_in_:
            return None
        start = columns.solvers_model(coef, intercept * self.fit_intercept)
        return start if optimiser.objective(goal, *start) < optimiser.objective(goal, *optimiser.cold_start()) else None
