"""Softmax regression by mini-batch stochastic gradient descent."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ._base import SHARED_CONSTRAINTS, SoftmaxClassifier
from ._prediction import LinearModel, check_finite
from ._progress import progress
from ._sklearn import Interval, StrOptions
from .data import _inputs, _weights
from .data._blocks import Array, Dataset
from .data._moments import Moments, coefficient_dtype, measure
from .data._outliers import Fences, find_fences, without_outliers
from .data._used_columns import narrowed, used_columns, widened
from .solvers._binary import as_published
from .solvers._evaluation import mean_loss
from .solvers.sgd import _surprises
from .solvers.sgd._basis import is_evenly_scaled, needs_centring
from .solvers.sgd._epochs import Run, Settings, run_epochs
from .solvers.sgd._stream import WHITENED_FEATURES, Stream, as_sparse, density

# Rows that were left out are harmless if the model's loss with them is at most this many times that without.
_HARMLESS_LOSS = 1.02
# The weights are too uneven if they leave less than this share of the rows, and fewer than this many for each column.
_FEW_SHARE, _FEW_FOR_EACH_COLUMN = 0.05, 10


class SoftmaxSGD(SoftmaxClassifier):
    """Multinomial logistic regression by mini-batch SGD, for data that is large or arrives as a stream.

    It minimises Σ wᵢ ℓᵢ / Σ wᵢ + alpha/2 · ‖coef_‖², which is `SoftmaxRegression`'s objective with
    alpha = 1 / (C Σ wᵢ). The columns need no scaling. Rows are drawn in proportion to their weights.

    Parameters
    ----------
    alpha : float, default=1e-4
        The strength of the L2 penalty.
    max_iter : int, default=20
        The number of epochs that `fit` runs, unless it stops early.
    batch_size : int or "auto", default="auto"
    learning_rate : {"cosine", "invscaling", "constant"}, default="cosine"
        The schedule. "cosine" falls to 0 over `max_iter` epochs. "invscaling" falls with the root of the rows
        seen, and stands in for "cosine" in `partial_fit`, since a stream has no known end.
    eta0 : float or "auto", default="auto"
        The first learning rate. "auto" derives it from the rows' size, the batch size and the momentum.
    momentum : float or "auto", default="auto"
        "auto" is 0.9, or 0 for wide data that is mostly zeros, where a step then touches only the batch's columns.
    nesterov : bool, default=False
    shuffle : bool, default=True
    standardize : bool, default=True
        Step in standardised coordinates, unless `fit` finds the columns evenly scaled already.
        The objective is the same, and `coef_` applies to the raw columns.
    early_stopping : bool, default=False
        Hold out `validation_fraction` of each class in `fit`, stop when its loss has not fallen by `tol` for
        `n_iter_no_change` epochs, and keep the best epoch.
    validation_fraction : float, default=0.1
    n_iter_no_change : int, default=5
    tol : float or None, default=1e-4
    fit_intercept, class_weight, label_smoothing, device, verbose
        As in `SoftmaxRegression`.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in `SoftmaxRegression`. The first three are the model: `partial_fit` goes on from them, whoever set them.
    loss_curve_ : list of float
        The mean loss of each epoch or `partial_fit`, taken before each step and without the penalty.
    validation_loss_curve_ : list of float
        The held-out loss after each epoch, with `early_stopping`.
    n_iter_ : int
        The number of epochs and `partial_fit` calls so far.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SHARED_CONSTRAINTS,
        "alpha": [Interval(Real, 0, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "learning_rate": [StrOptions({"cosine", "invscaling", "constant"})],
        "eta0": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "momentum": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"})],
        "nesterov": ["boolean"],
        "shuffle": ["boolean"],
        "standardize": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left"), None],
    }
    _stored = (*SoftmaxClassifier._stored, "loss_curve_", "validation_loss_curve_", "n_iter_", "_stream")

    def __init__(
        self,
        alpha: float = 1e-4,
        *,
        max_iter: int = 20,
        batch_size: int | str = "auto",
        learning_rate: str = "cosine",
        eta0: float | str = "auto",
        momentum: float | str = "auto",
        nesterov: bool = False,
        shuffle: bool = True,
        standardize: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        tol: float | None = 1e-4,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        device: str = "cpu",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.alpha = alpha
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.momentum = momentum
        self.nesterov = nesterov
        self.shuffle = shuffle
        self.standardize = standardize
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.label_smoothing = label_smoothing
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch, going on from `coef_` and `intercept_`. If this fails, they stay as they were.

        The first call needs `classes`, every label that the stream will hold. A batch may lack some of them.
        """
        with self._all_or_nothing():
            if hasattr(self, "coef_") and not hasattr(self, "classes_"):
                self.classes_ = self._stream_classes(classes, None)
            model = self._model() if hasattr(self, "coef_") else None
            classes = self._stream_classes(classes, model)
            data = self._read(X, y, sample_weight, classes, model=model)
            stream: Stream | None = getattr(self, "_stream", None)
            if model is None or (stream and stream.n_features != data.n_features):
                stream = None
            data, weighing = _weights.weigh(data, classes, self.class_weight, stream.weight_unit if stream else None)
            if weighing.n_counted:
                self._learn_batch(data, weighing, stream, model)
            elif model is None:
                raise ValueError("Every row's weight is zero; the first batch needs a row with a positive weight")
        return self

    def _penalty(self) -> tuple[float, float]:
        stream = getattr(self, "_stream", None)
        total_weight = stream.moments.weight * stream.weight_unit if stream else 1.0
        return 1 / (self.alpha * total_weight) if self.alpha * total_weight else np.inf, 0.0

    def _stream_classes(self, classes: Any, model: LinearModel | None) -> Array:
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all of y, which partial_fit never sees. "
                "Pass a dict, such as one made with sklearn.utils.class_weight.compute_class_weight"
            )
        if classes is None:
            if model is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            return model.classes
        classes = _inputs.distinct(_inputs.labels(list(classes) if isinstance(classes, set) else classes, "classes"))
        if len(classes) < 2:
            raise ValueError(f"Training needs at least two classes, but classes is {classes}")
        if model is not None and set(classes.tolist()) != set(model.classes.tolist()):
            raise ValueError(f"classes={classes} is not the same as the model's classes_, {model.classes}")
        return classes if model is None else model.classes

    def _train(self, data: Dataset, earlier: dict[str, Any], **extras: Any) -> None:
        data, weighing = self._weigh(data)
        used = used_columns(data)
        data = narrowed(data, used)
        stream = self._new_stream(data, self._measure(data), weighing.n_counted, used, weighing.unit)
        is_even = is_evenly_scaled(stream)
        fences = None if is_even else find_fences(data, stream.moments, _surprises.OUTLIER_GAP)
        stays_raw = not self.standardize or (is_even and not needs_centring(data, stream.moments.mean))
        stream = stream._replace(standardize=not stays_raw)
        intercept = as_published(_weights.log_prior(weighing.class_totals, self.label_smoothing)) * self.fit_intercept
        start = np.zeros((len(intercept), data.n_features)), intercept
        run = self._run(data, stream, start) if fences is None else self._run_with_outliers(data, stream, start, fences)
        self._publish(run, None, [])
        if self.early_stopping:
            self.validation_loss_curve_ = run.validation_losses
        if weighing.lightest * weighing.n_counted < _FEW_SHARE * weighing.total:
            n_rows = _weights.effective_rows(data)
            if n_rows < min(_FEW_SHARE * weighing.n_counted, _FEW_FOR_EACH_COLUMN * (data.n_features + 1)):
                self._warn(
                    f"the sample weights are so uneven that they count as {n_rows:.3g} rows, and SGD seldom draws the "
                    "others. Use SoftmaxRegression"
                )

    def _run_with_outliers(self, data: Dataset, stream: Stream, start: tuple[Array, Array], fences: Fences) -> Run:
        """Leave out the outliers' rows, which is right if the model then gets them right. If not, try with them too."""
        runs, kept = [], data.map(without_outliers, fences)
        if n_kept := _weights.count_rows(kept):
            runs.append(self._run(kept, stream._replace(moments=self._measure(kept), n_rows=n_kept), start))
            if self._loss(data, *runs[0][:2]) <= _HARMLESS_LOSS * self._loss(kept, *runs[0][:2]):
                return runs[0]
        runs.append(self._run(data, stream, start))
        self._warn(f"{fences.describe(stream.moments, stream.used)}, which SGD cannot fit. Remove or impute it")
        return min(runs, key=lambda run: self._loss(data, *run[:2]) + self.alpha / 2 * np.square(run.coef).sum())

    def _learn_batch(
        self, data: Dataset, weighing: _weights.Weighing, stream: Stream | None, model: LinearModel | None
    ) -> None:
        if stream is not None and stream.used is not None:
            data = data.map(as_sparse)
            stream = stream.with_columns_of(data)
        used = used_columns(data) if stream is None else stream.used
        data = narrowed(data, used)
        start = self._present_weights(model, used, data.n_features)
        batch, n_rows = self._measure(data, stream), weighing.n_counted
        if fences := _surprises.batch_fences(stream, data, batch):
            kept = data.map(without_outliers, fences)
            n_kept = _weights.count_rows(kept)
            n_left_out = n_rows - n_kept + (stream.n_left_out if stream else 0)
            if n_kept < n_rows and (2 * n_kept > n_rows or (stream and n_left_out < _surprises.CHANGE_ROWS)):
                self._warn(f"{fences.describe(batch, used)}, so {n_rows - n_kept} of the batch's rows are left out")
                if stream and not n_kept:
                    self._stream = stream._replace(n_left_out=n_left_out)
                    return
                data, batch, n_rows = kept, self._measure(kept, stream), n_kept
        if stream is None:
            grown = self._new_stream(data, batch, n_rows, used, weighing.unit)
        else:
            grown = stream.with_rows(batch, n_rows, density(data, stream.n_features))
            if self.eta0 == "auto":
                start = _surprises.tamed(stream.moments, grown.moments, data, *start, self.label_smoothing)
        standardize = bool(self.standardize) and (grown.standardize or not is_evenly_scaled(grown))
        if standardize != grown.standardize:
            grown = grown._replace(standardize=standardize, velocity_V=None, velocity_b=None)
        losses = list(getattr(self, "loss_curve_", []))
        self._publish(self._run(data, grown, start, len(losses)), model, losses)

    def _present_weights(self, model: LinearModel | None, used: Array | None, n_columns: int) -> tuple[Array, Array]:
        if model is None:
            intercept = as_published(np.zeros(len(self.classes_)))
            return np.zeros((len(intercept), n_columns)), intercept
        model = model if used is None else model._replace(coef=model.coef[:, used])
        check_finite(model)
        if not self.fit_intercept and model.intercept.any():
            raise ValueError("fit_intercept is False, so partial_fit cannot go on from an intercept_ that is not 0")
        return model.coef, model.intercept

    def _measure(self, data: Dataset, stream: Stream | None = None) -> Moments:
        if stream is not None:
            return measure(data, stream.moments.scatter.ndim == 2)
        return measure(data, self.standardize and self.n_features_in_ <= WHITENED_FEATURES)

    def _new_stream(self, data: Dataset, moments: Moments, n_rows: int, used: Array | None, unit: float) -> Stream:
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        return Stream(moments, n_rows, density(data, self.n_features_in_), self.n_features_in_, used, unit, int(seed))

    def _run(self, data: Dataset, stream: Stream, start: tuple[Array, Array], n_done: int | None = None) -> Run:
        """A whole fit, or given the number of epochs done, one more."""
        settings = Settings(*(getattr(self, name) for name in Settings._fields))
        if n_done is not None:
            schedule = "invscaling" if self.learning_rate == "cosine" else self.learning_rate
            settings = settings._replace(max_iter=1, learning_rate=schedule, early_stopping=False)
        with progress(self.verbose, type(self).__name__, settings.max_iter, "epoch", "loss") as report:
            return run_epochs(data, stream, settings, start, n_done, report)

    def _loss(self, data: Dataset, coef: Array, intercept: Array) -> float:
        loss = mean_loss(data, coef, intercept, self.label_smoothing)
        return loss if np.isfinite(loss) else np.inf

    def _publish(self, run: Run, model: LinearModel | None, earlier_losses: list[float]) -> None:
        """Columns that the stream has never used keep the weights that `model` gives them."""
        used, dtype = run.stream.used, np.dtype(coefficient_dtype(run.stream.moments, run.coef))
        dtype = dtype if model is None else np.promote_types(dtype, model.coef.dtype)
        if model is None or used is None:
            self.coef_ = widened(np.ascontiguousarray(run.coef, dtype), used, self.n_features_in_)
        else:
            self.coef_ = np.array(model.coef, dtype, order="C")
            self.coef_[:, used] = run.coef
        self.intercept_, self._stream = run.intercept.astype(dtype), run.stream
        self.loss_curve_ = earlier_losses + run.losses
        self.n_iter_ = len(self.loss_curve_)

    def _warn(self, cause: str) -> None:
        warnings.warn(f"{type(self).__name__} may end far from the optimum: {cause}", ConvergenceWarning, stacklevel=4)
