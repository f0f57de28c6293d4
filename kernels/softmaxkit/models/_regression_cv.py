"""Softmax regression with its penalty chosen by cross-validation."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ._folds import folds
from ._judge import Judge, score_knowing_classes
from ._logistic_regression import RETIRED, l1_ratios_for, uses_alpha
from ._optimum import OPTIMUM_CONSTRAINTS, OptimalClassifier, Training
from ._progress import progress, silence
from ._sklearn import Hidden, Interval, StrOptions
from .data import _inputs
from .data._blocks import Array, Dataset, LocalDataset, is_dask
from .data._containers import in_memory
from .data._moments import coefficient_dtype
from .data._used_columns import widened
from .solvers._exact import Optimiser, Report
from .solvers._goal import Fit
from .solvers._path import next_start

# Fits along a path only rank the candidates, so they stop at this many times `tol`, within this limit.
_PATH_TOL_FACTOR, _LOOSEST_PATH_TOL = 1000, 1e-3
# What `get_params()` gives for an argument whose default scikit-learn is about to change.
_UNSET = Hidden(StrOptions({"warn"}))


class SoftmaxRegressionCV(OptimalClassifier):
    """`SoftmaxRegression` with `C` and `l1_ratio` chosen by cross-validation, in place of `LogisticRegressionCV`.

    Each fold walks from the strongest penalty to the weakest, and starts each fit from the one before. A fold is a set
    of weights on X, which is not copied. The candidate with the best mean score is then fitted on all the rows.

    Parameters
    ----------
    Cs : int or array-like of float, default=10
        The candidates for `C`, or how many to space evenly in the logarithm from 1e-4 to 1e4.
    alphas : int or array-like of float, default=None
        The candidates as 1 / C, which may be given in place of `Cs`, as in scikit-learn 1.10.
    l1_ratios : array-like of float, default=(0.0,)
        The candidates for `l1_ratio`.
    cv : int, splitter, iterable of (train, test) or None, default=None
        As in scikit-learn. None is five stratified folds.
    scoring : str, callable or None, default="auto"
        As in scikit-learn: higher is better, and None is accuracy. It chooses the penalty, and `score` uses it too.
        "auto" chooses by "neg_log_loss", and leaves `score` the accuracy.
    refit : bool, default=True
        If False, the model is the mean of each fold's best, and nothing is fitted on all the rows.
    tol : float, default=1e-8
        For the final fit. The fits along the paths stop at 1000 times this.
    verbose : int, default=0
        Show a progress bar over all the fits.
    max_iter, fit_intercept, class_weight, label_smoothing, device
        As in `SoftmaxRegression`. "balanced" class weights come from all the rows.
    penalty, solver, dual, multi_class, intercept_scaling, random_state, n_jobs, use_legacy_attributes
        Taken so that a call written for `LogisticRegressionCV` runs, as in `SoftmaxRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The best candidate, and of equals the first. Without `refit`, the mean of each fold's best.
    Cs_, alphas_, l1_ratios_ : ndarray
        The candidates, in the order given.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        NaN for a fold on which the score is not defined. Such a fold has no say.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_features + fit_intercept)
        Each fold's weights for each candidate, with the intercept last.
    coef_path_ : ndarray of shape (n_Cs, *coef_.shape)
        `coef_` on all the rows for each of `Cs_`, at `l1_ratio_`. Only with `refit`.
    objective_, grad_norm_, n_iter_
        Of the final fit, as in `SoftmaxRegression`. Without `refit` there is only `n_iter_`, the most on any fold.
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in `SoftmaxRegression`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **OPTIMUM_CONSTRAINTS,
        "Cs": [Interval(Integral, 1, None, closed="left"), "array-like", RETIRED],
        "alphas": [Interval(Integral, 1, None, closed="left"), "array-like", None],
        "l1_ratios": ["array-like", None, _UNSET],
        "cv": ["cv_object"],
        "scoring": [StrOptions({"auto", *get_scorer_names()}), callable, None, _UNSET],
        "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet", "deprecated"})],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", _UNSET, RETIRED],
    }
    Cs_: Array
    alphas_: Array
    _stored = (
        *OptimalClassifier._stored,
        *("C_", "alpha_", "l1_ratio_", "Cs_", "alphas_", "l1_ratios_", "scores_", "coef_path_"),
        *("_narrow_paths", "_used_columns"),
    )
    # With metadata routing, `groups` is the splitter's to ask for.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def __init__(
        self,
        Cs: Any = 10,
        *,
        alphas: Any = None,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        scoring: Any = "auto",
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
        use_legacy_attributes: bool = False,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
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
        self.use_legacy_attributes = use_legacy_attributes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """Choose the penalty and train. If this fails, the earlier model stays as it was.

        `groups` goes to `cv`, and `sample_weight` to `scoring` too. With scikit-learn's metadata routing on, these
        and `params` go to whichever of the two asks for them.
        """
        return self._fit(X, y, sample_weight, None, metadata={"groups": groups, **params})

    def fit_proba(self, X: Any, P: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """As `fit`, on soft targets. The splitter, and any scorer but the default, see each row's likeliest class."""
        return self._fit(X, P, sample_weight, _inputs.soft_classes(P, classes), metadata={"groups": groups})

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score by `scoring` if one was given, and otherwise the accuracy."""
        _, params = self._routed("score", {"sample_weight": sample_weight, **params})
        if self.scoring == "auto" or self._scoring() == "accuracy":
            return super().score(X, y, sample_weight)
        scorer, y = get_scorer(self.scoring), _inputs.labels(y)
        # Wherever the scorer needs no help, the value is scikit-learn's.
        with suppress(ValueError):
            return float(scorer(self, X, y, **params))
        return score_knowing_classes(scorer, self, X, y, params)

    @property
    def coefs_paths_(self) -> Array:
        """Made when it is asked for, since with hashed features it is nearly all zeros."""
        if hasattr(self, "scores_") and not hasattr(self, "_narrow_paths"):
            raise AttributeError("This model was stored without its paths, by an earlier release; fit it again")
        paths, used = self._narrow_paths, self._used_columns
        if used is None:
            return paths
        intercepts = np.arange(paths.shape[-1] - len(used)) + self.n_features_in_
        return widened(paths, np.append(used, intercepts), self.n_features_in_ + len(intercepts))

    def get_metadata_routing(self) -> MetadataRouter:
        """The splitter and the scorer take what they ask for. A scorer that is given by name takes `sample_weight`."""
        scorer = get_scorer(self._scoring())
        if not callable(self.scoring):
            with config_context(enable_metadata_routing=True):
                scorer.set_score_request(sample_weight=True)
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        return router.add(scorer=scorer, method_mapping=to_scorer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Version 0.1.0, which had no `alphas`, stored its default as "neg_log_loss". It meant what "auto" does."""
        is_old_default = "alphas" not in state and state.get("scoring") == "neg_log_loss"
        super().__setstate__(state | {"scoring": "auto"} if is_old_default else state)

    def _validate_params(self) -> None:
        super()._validate_params()
        if self.use_legacy_attributes and not isinstance(self.use_legacy_attributes, str):
            raise ValueError(
                "use_legacy_attributes=True asks for forms that scikit-learn is retiring. Leave it out, and read C_ "
                "and l1_ratio_ as numbers, and scores_ and coefs_paths_ as arrays indexed by [fold, l1_ratio, C]"
            )

    def _scoring(self) -> Any:
        """What chooses the penalty."""
        return (
            "neg_log_loss" if self.scoring == "auto" else "accuracy" if self.scoring in (None, "warn") else self.scoring
        )

    def _routed(self, method: str, metadata: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keyword arguments of the splitter, and of the scorer."""
        given = {name: in_memory(value, name) for name, value in metadata.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        groups = given.pop("groups", None) if method == "fit" else None
        if others := sorted(given.keys() - {"sample_weight"}):
            raise ValueError(
                f"Passing {others} to {type(self).__name__}.{method} is only supported if "
                "enable_metadata_routing=True; write sklearn.set_config(enable_metadata_routing=True)"
            )
        return {"groups": groups}, given

    def _penalty(self) -> tuple[float, float]:
        return getattr(self, "C_", 1.0), getattr(self, "l1_ratio_", 0.0)

    def _check_container(self, X: Any) -> None:
        if is_dask(X):
            raise ValueError(
                f"{type(self).__name__} is not available on Dask data; pass X.compute(), or fit SoftmaxRegression "
                "with warm_start=True for each C"
            )
        super()._check_container(X)

    def _set_candidates(self) -> None:
        by_alpha = self._by_alpha()
        name, given = ("alphas", self.alphas) if by_alpha else ("Cs", 10 if isinstance(self.Cs, str) else self.Cs)
        if isinstance(given, Integral):
            values = np.logspace(*((4, -4) if by_alpha else (-4, 4)), int(given))
        else:
            values = _numbers(name, given)
        self.Cs_, self.alphas_ = (_inverse(values), values) if by_alpha else (values, _inverse(values))
        if not (self.Cs_ > 0).all():
            raise ValueError(f"{name} must be {'finite and not negative' if by_alpha else 'positive'}, got {given}")
        is_unset = self.l1_ratios is None or isinstance(self.l1_ratios, str)
        ratios = None if is_unset else _numbers("l1_ratios", self.l1_ratios).tolist()
        if not all(0 <= ratio <= 1 for ratio in ratios or ()):
            raise ValueError(f"Each l1_ratio in l1_ratios must lie from 0 to 1, got {self.l1_ratios}")
        self.l1_ratios_ = np.array(l1_ratios_for(self.penalty, ratios, "l1_ratios"))

    def _by_alpha(self) -> bool:
        return uses_alpha(self.Cs, self.alphas, 10, "'alphas' or 'Cs'")

    def _train(self, data: Dataset, earlier: dict[str, Any], **extras: Any) -> None:
        self._set_candidates()
        training = self._training(data, has_l1=bool(self.l1_ratios_.any()))
        optimiser, _, columns = training
        assert isinstance(data, LocalDataset) and isinstance(optimiser.data, LocalDataset)
        rows = optimiser.data.rows
        split_params, score_params = self._routed("fit", {"sample_weight": data.rows.weight, **extras["metadata"]})
        all_folds = folds(self.cv, rows._replace(X=data.rows.X), self.classes_, split_params)
        judge = Judge(self._scoring(), score_params, data.rows, self.classes_, columns, rows.X)
        self._make_room(len(all_folds), training)
        n_short, self.n_iter_ = 0, 0
        n_fits = self.scores_.size + len(self.Cs_) * self.refit
        with progress(self.verbose, type(self).__name__, n_fits, "fit", "C") as report:
            for fold in all_folds:
                part, score = optimiser.reweighted(fold.weight(rows)), judge.for_fold(fold)
                for i, l1_ratio in enumerate(self.l1_ratios_):
                    for j, fit in self._path(training, part, l1_ratio):
                        self.scores_[fold.number, i, j], kept = score(fit), self._narrow_paths[fold.number, i, j]
                        kept[:] = np.column_stack(columns.narrow_model(*fit[:2]))[:, : kept.shape[1]]
                        n_short, self.n_iter_ = n_short + (not fit.converged), max(self.n_iter_, fit.n_iter)
                        report(self.Cs_[j])
            scored = self._scored_folds(judge)
            if self.refit:
                self._refit(training, scored, report)
            else:
                self._average(scored)
        if n_short:
            warnings.warn(
                f"{n_short} of the {self.scores_.size} fits on the folds have not converged, so their scores are "
                "rough; raise max_iter, or leave out the largest of Cs",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _make_room(self, n_folds: int, training: Training) -> None:
        self.scores_ = np.empty((n_folds, len(self.l1_ratios_), len(self.Cs_)))
        self._used_columns = used = training.columns.used
        n_rows = 1 if len(self.classes_) == 2 else len(self.classes_)
        width = (self.n_features_in_ if used is None else len(used)) + bool(self.fit_intercept)
        self._narrow_paths = np.empty((*self.scores_.shape, n_rows, width))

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

    def _scored_folds(self, judge: Judge) -> Array:
        """The numbers of the folds that have a say."""
        is_blank = np.isnan(self.scores_).all((1, 2))
        reason = f". The scorer said: {judge.refusal}" if judge.refusal else ""
        if np.isnan(self.scores_[~is_blank]).any(0).all() or is_blank.all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every candidate{reason}")
        if is_blank.any():
            warnings.warn(
                f"scoring={self.scoring!r} is not defined on the folds {np.flatnonzero(is_blank).tolist()}, as when "
                f"they lack a class, so the others choose the penalty{reason}",
                UndefinedMetricWarning,
                stacklevel=5,
            )
        return np.flatnonzero(~is_blank)

    def _refit(self, training: Training, scored: Array, report: Report) -> None:
        optimiser, weighing, columns = training
        i, best = _best(self.scores_[scored].mean(0))
        self.C_, self.alpha_, self.l1_ratio_ = map(float, (self.Cs_[best], self.alphas_[best], self.l1_ratios_[i]))
        path = {}
        for j, fit in self._path(training, optimiser, self.l1_ratio_):
            path[j] = fit
            report(self.Cs_[j])
        path[best] = optimiser.solve(self._goal(optimiser, weighing, self.C_, self.l1_ratio_), path[best][:2], silence)
        self._publish(training, path[best], stacklevel=6)
        largest = np.max([abs(fit.coef) for fit in path.values()], 0)
        dtype = np.promote_types(self.coef_.dtype, coefficient_dtype(optimiser.moments, largest))
        coefs = np.array([columns.narrow_model(*path[j][:2])[0] for j in range(len(path))], dtype)
        self.coef_path_ = widened(coefs, columns.used, self.n_features_in_)
        self.coef_path_[best] = self.coef_

    def _average(self, scored: Array) -> None:
        i, j = np.transpose([_best(scores) for scores in self.scores_[scored]])
        self.l1_ratio_, by_alpha = float(self.l1_ratios_[i].mean()), self._by_alpha()
        mean = (self.alphas_ if by_alpha else self.Cs_)[j].mean()
        self.C_, self.alpha_ = map(float, (_inverse(mean), mean) if by_alpha else (mean, _inverse(mean)))
        weights = self._narrow_paths[scored, i, j].mean(0)
        coef = weights[:, :-1].copy() if self.fit_intercept else weights
        self.coef_ = widened(coef, self._used_columns, self.n_features_in_)
        self.intercept_ = weights[:, -1].copy() if self.fit_intercept else np.zeros(len(weights))


def _best(scores: Array) -> tuple[int, int]:
    """The positions of the best `l1_ratio` and `C`. Ties go to the first `C`, as in scikit-learn."""
    j, i = divmod(int(np.nanargmax(scores.T)), len(scores))
    return i, j


@np.errstate(divide="ignore")
def _inverse(values: Array) -> Array:
    return 1 / values


def _numbers(name: str, values: Any) -> Array:
    array = np.array(values)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a list of at least one number, got {values!r}")
    return array.astype(np.float64)
