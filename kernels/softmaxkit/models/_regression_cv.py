"""Softmax regression with its penalty chosen by cross-validation."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer_names
from sklearn.utils._param_validation import Interval, Options, StrOptions

from . import _folds
from ._logistic_regression import l1_ratios_for
from ._optimum import OPTIMUM_CONSTRAINTS, OptimalClassifier, Training
from ._progress import progress, silence
from .data import _inputs
from .data._blocks import Array, Dataset, LocalDataset, is_dask
from .data._moments import coefficient_dtype
from .data._used_columns import widened
from .solvers._exact import Optimiser
from .solvers._goal import Fit
from .solvers._path import next_start

# Fits along a path only rank the candidates, so they stop at this many times `tol`, within this limit.
_PATH_TOL_FACTOR, _LOOSEST_PATH_TOL = 1000, 1e-3


class SoftmaxRegressionCV(OptimalClassifier):
    """`SoftmaxRegression` with `C` and `l1_ratio` chosen by cross-validation, in place of `LogisticRegressionCV`.

    Each fold walks from the strongest penalty to the weakest, and starts each fit from the one before. A fold is a set
    of weights on X, which is not copied. The candidate with the best mean score is then fitted on all the rows.

    Parameters
    ----------
    Cs : int or array-like of float, default=10
        The candidates for `C`, or how many to space evenly in the logarithm from 1e-4 to 1e4.
    l1_ratios : array-like of float, default=(0.0,)
        The candidates for `l1_ratio`.
    cv : int, splitter, iterable of (train, test) or None, default=None
        As in scikit-learn. None is five stratified folds.
    scoring : str, callable or None, default="neg_log_loss"
        As in scikit-learn: higher is better, and None is accuracy. It is given `sample_weight` if `fit` is.
    tol : float, default=1e-8
        For the final fit. The fits along the paths stop at 1000 times this.
    verbose : int, default=0
        Show a progress bar over all the fits.
    max_iter, fit_intercept, class_weight, label_smoothing, device
        As in `SoftmaxRegression`. "balanced" class weights come from all the rows.
    penalty, solver, dual, multi_class, intercept_scaling, refit, random_state, n_jobs
        Taken so that a call written for `LogisticRegressionCV` runs, as in `SoftmaxRegression`.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The best candidate. Of equals, the one with the least `C`.
    Cs_, l1_ratios_ : ndarray
        The candidates, in the order given.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coef_path_ : ndarray of shape (n_Cs, *coef_.shape)
        `coef_` on all the rows for each of `Cs_`, at `l1_ratio_`.
    coef_, intercept_, objective_, grad_norm_, n_iter_, classes_, n_features_in_, feature_names_in_
        Of the final fit, as in `SoftmaxRegression`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **OPTIMUM_CONSTRAINTS,
        "Cs": [Interval(Integral, 1, None, closed="left"), "array-like"],
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet", "deprecated"})],
        "refit": [Options(bool, {True})],
    }
    _stored = (*OptimalClassifier._stored, "C_", "l1_ratio_", "Cs_", "l1_ratios_", "scores_", "coef_path_")

    def __init__(
        self,
        Cs: Any = 10,
        *,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        scoring: Any = "neg_log_loss",
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        device: str = "cpu",
        verbose: int = 0,
        penalty: str = "auto",
        solver: str = "auto",
        dual: bool = False,
        multi_class: str = "auto",
        intercept_scaling: float = 1.0,
        refit: bool = True,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.label_smoothing = label_smoothing
        self.device = device
        self.verbose = verbose
        self.penalty = penalty
        self.solver = solver
        self.dual = dual
        self.multi_class = multi_class
        self.intercept_scaling = intercept_scaling
        self.refit = refit
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty and train. `groups` goes to `cv`. If this fails, the earlier model stays as it was."""
        return self._fit(X, y, sample_weight, None, groups=groups)

    def fit_proba(self, X: Any, P: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """As `fit`, on soft targets. The splitter, and any scorer but the default, see each row's likeliest class."""
        return self._fit(X, P, sample_weight, _inputs.soft_classes(P, classes), groups=groups)

    def _penalty(self) -> tuple[float, float]:
        return getattr(self, "C_", 1.0), getattr(self, "l1_ratio_", 0.0)

    def _check_container(self, X: Any) -> None:
        if is_dask(X):
            raise ValueError(
                f"{type(self).__name__} is not available on Dask data; pass X.compute(), or fit SoftmaxRegression "
                "with warm_start=True for each C"
            )
        super()._check_container(X)

    def _candidates(self) -> tuple[Array, Array]:
        Cs = np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else _numbers("Cs", self.Cs)
        if not (Cs > 0).all():
            raise ValueError(f"Cs must be positive, got {self.Cs}")
        ratios = None if self.l1_ratios is None else _numbers("l1_ratios", self.l1_ratios).tolist()
        if not all(0 <= ratio <= 1 for ratio in ratios or ()):
            raise ValueError(f"Each l1_ratio in l1_ratios must lie from 0 to 1, got {self.l1_ratios}")
        return Cs, np.array(l1_ratios_for(self.penalty, ratios, "l1_ratios"))

    def _train(self, data: Dataset, earlier: dict[str, Any], groups: Any = None, **extras: Any) -> None:
        self.Cs_, self.l1_ratios_ = self._candidates()
        training = self._training(data, has_l1=bool(self.l1_ratios_.any()))
        optimiser, weighing, used = training
        assert isinstance(data, LocalDataset) and isinstance(optimiser.data, LocalDataset)
        rows = optimiser.data.rows
        splits = _folds.splits(self.cv, data.rows, self.classes_, groups)
        judge = _folds.Judge(self.scoring, data.rows, self.classes_, used, rows.X)
        self.scores_ = np.empty((len(splits), len(self.l1_ratios_), len(self.Cs_)))
        n_short = 0
        with progress(self.verbose, type(self).__name__, self.scores_.size + len(self.Cs_), "fit", "C") as report:
            for number, split in enumerate(splits):
                weight, held_out = _folds.fold(number, *split, rows, self.classes_)
                part, score = optimiser.reweighted(weight), judge.for_rows(held_out)
                for i, l1_ratio in enumerate(self.l1_ratios_):
                    for j, fit in self._path(training, part, l1_ratio):
                        self.scores_[number, i, j], n_short = score(fit), n_short + (not fit.converged)
                        report(self.Cs_[j])
            best = self._choose()
            path = {}
            for j, fit in self._path(training, optimiser, self.l1_ratio_):
                path[j] = fit
                report(self.Cs_[j])
        path[best] = optimiser.solve(self._goal(optimiser, weighing, self.C_, self.l1_ratio_), path[best][:2], silence)
        self._publish(training, path[best])
        coefs = np.array([path[j].coef for j in range(len(path))])
        dtype = np.promote_types(self.coef_.dtype, coefficient_dtype(optimiser.moments, abs(coefs).max(0)))
        self.coef_path_ = widened(coefs.astype(dtype, copy=False), used, self.n_features_in_)
        self.coef_path_[best] = self.coef_
        if n_short:
            warnings.warn(
                f"{n_short} of the {self.scores_.size} fits on the folds have not converged, so their scores are "
                "rough; raise max_iter, or leave out the largest of Cs",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _path(self, training: Training, optimiser: Optimiser, l1_ratio: float) -> Iterator[tuple[int, Fit]]:
        """Each position in `Cs_` with its fit, from the strongest penalty to the weakest."""
        tol = max(self.tol, min(self.tol * _PATH_TOL_FACTOR, _LOOSEST_PATH_TOL))
        log_Cs: list[float] = []
        fits: list[Fit] = []
        for j in self.Cs_.argsort(kind="stable"):
            goal, log_C = self._goal(optimiser, training.weighing, self.Cs_[j], float(l1_ratio)), np.log(self.Cs_[j])
            fit = optimiser.solve(goal._replace(tol=tol, polish=False), next_start(log_Cs, fits, log_C), silence)
            log_Cs, fits = [*log_Cs[-2:], log_C], [*fits[-2:], fit]
            yield int(j), fit

    def _choose(self) -> int:
        """Set `C_` and `l1_ratio_`, and return the position of the first in `Cs_`."""
        order = self.Cs_.argsort(kind="stable")
        means = self.scores_.mean(0).T[order]
        if np.isnan(means).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every candidate, as when a fold lacks a class")
        j, i = np.unravel_index(np.nanargmax(means), means.shape)
        self.C_, self.l1_ratio_ = float(self.Cs_[order[j]]), float(self.l1_ratios_[i])
        return int(order[j])


def _numbers(name: str, values: Any) -> Array:
    array = np.array(values)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a list of at least one number, got {values!r}")
    return array.astype(np.float64)
