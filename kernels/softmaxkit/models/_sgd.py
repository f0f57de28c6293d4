"""Softmax regression by mini-batch stochastic gradient descent."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from . import _sgd_classifier
from ._base import SHARED_CONSTRAINTS, SoftmaxClassifier
from ._prediction import LinearModel, check_finite, linear_model
from ._progress import progress
from ._sklearn import Interval, StrOptions
from .data import _inputs, _weights
from .data._blocks import Array, Dataset
from .data._moments import Moments, coefficient_dtype, measure
from .data._used_columns import narrowed, used_columns, widened
from .data._weights import Weighing
from .solvers._binary import as_published
from .solvers.sgd import _far_rows
from .solvers.sgd._basis import is_evenly_scaled, needs_centring
from .solvers.sgd._epochs import Run, Settings, run_epochs
from .solvers.sgd._far_columns import Objective
from .solvers.sgd._stream import WHITENED_FEATURES, Stream, as_sparse, density

# The usual penalty's optimum fits text of many classes too loosely for one pass to match a hinge loss's accuracy.
_USUAL_ALPHA, _TEXT_STREAM_ALPHA = 1e-4, 1e-6
_AUTOMATIC_TOL = 1e-4


class SoftmaxSGD(SoftmaxClassifier):
    """Multinomial logistic regression by mini-batch SGD, for data that is large or arrives as a stream.

    It minimises Σ wᵢ ℓᵢ / Σ wᵢ + alpha/2 · ‖coef_‖², which is `SoftmaxRegression`'s objective with
    alpha = 1 / (C Σ wᵢ). The columns need no scaling. Rows are drawn in proportion to their weights.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the L2 penalty. "auto" is 1e-4, but 1e-6 in `partial_fit` with more than two classes on wide
        data that is mostly zeros, such as text.
    max_iter : int, default=20
        The number of epochs that `fit` runs, unless `tol` or `early_stopping` ends it sooner.
    batch_size : int or "auto", default="auto"
    learning_rate : {"cosine", "invscaling", "constant", "adaptive", "optimal"}, default="cosine"
        The schedule. "cosine" falls to 0 over `max_iter` epochs. "invscaling" falls with the rows seen, to the power
        `power_t`, and stands in for "cosine" in `partial_fit`, since a stream has no known end. "adaptive" is
        constant, but is divided by 5 at each plateau. "optimal" is "cosine" with `eta0="auto"`.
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
        Hold out `validation_fraction` of each class in `fit`, look for a plateau in its loss, and keep the best epoch.
    validation_fraction : float, default=0.1
    n_iter_no_change : int, default=5
    tol : float, "auto" or None, default="auto"
        `fit` winds up at a plateau: `n_iter_no_change` epochs in which the loss does not fall by this much.
        None never does. "auto" is 1e-4 with `early_stopping` or "adaptive", and otherwise None.
    average : bool or int, default=False
        Make the model the mean of the weights after each step. A number starts the mean after so many rows.
    warm_start : bool, default=False
        Start `fit` from `coef_` and `intercept_`, if they suit the data's classes and columns.
    power_t : float, default=0.5
    penalty : "l2" or None, default="l2"
    loss, l1_ratio, epsilon, n_jobs
        Taken so that a call written for `SGDClassifier(loss="log_loss")` runs. Another loss or L1 is refused.
    fit_intercept, class_weight, label_smoothing, device, verbose
        As in `SoftmaxRegression`.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in `SoftmaxRegression`. The first three are the model: `partial_fit` goes on from them, whoever set them.
    alpha_ : float
        The strength of the penalty in the latest steps.
    loss_curve_ : list of float
        The mean loss of each epoch or `partial_fit`, taken before each step and without the penalty.
    validation_loss_curve_ : list of float
        The held-out loss after each epoch, with `early_stopping`.
    n_iter_ : int
        The number of epochs and `partial_fit` calls so far.
    t_ : float
        One more than the number of rows stepped on, as in `SGDClassifier`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SHARED_CONSTRAINTS,
        **_sgd_classifier.CONSTRAINTS,
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "learning_rate": [StrOptions({"cosine", "invscaling", "constant", "adaptive", "optimal"})],
        "eta0": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "momentum": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"})],
        "nesterov": ["boolean"],
        "shuffle": ["boolean"],
        "standardize": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"}), None],
    }
    _stored = (*SoftmaxClassifier._stored, "alpha_", "loss_curve_", "validation_loss_curve_", "n_iter_", "_stream")

    def __init__(
        self,
        alpha: float | str = "auto",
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
        tol: float | str | None = "auto",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        device: str = "cpu",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        average: bool | int = False,
        warm_start: bool = False,
        power_t: float = 0.5,
        penalty: str | None = "l2",
        loss: str = "log_loss",
        l1_ratio: float | None = 0.15,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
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
        self.average = average
        self.warm_start = warm_start
        self.power_t = power_t
        self.penalty = penalty
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.epsilon = epsilon
        self.n_jobs = n_jobs

    @property
    def t_(self) -> float:
        return round(self._stream.rows_stepped) + 1.0

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        """Train on one label for each row of X, from `coef_init` and `intercept_init` if they are given.

        If this fails, the earlier model stays as it was.
        """
        if getattr(sample_weight, "ndim", None) == 2 and sample_weight.shape[1] > 1:
            raise ValueError(
                f"sample_weight has shape {sample_weight.shape}. It is the third argument, where SGDClassifier has "
                "coef_init; write coef_init=... for weights to start from"
            )
        return self._fit(X, y, sample_weight, None, coef_init=coef_init, intercept_init=intercept_init)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on a batch, going on from `coef_` and `intercept_`. If this fails, they stay as they were.

        The first call needs `classes`, every label that the stream will hold. A batch may lack some of them.
        """
        with self._draft() as draft:
            draft._take_batch(X, y, classes, sample_weight)
        return self

    def _take_batch(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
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

    def _validate_params(self) -> None:
        _sgd_classifier.refuse_other_models(self)
        super()._validate_params()

    def _penalty(self) -> tuple[float, float]:
        stream = getattr(self, "_stream", None)
        total_weight = stream.moments.weight * stream.weight_unit if stream else 1.0
        strength = getattr(self, "alpha_", self._alpha(is_text_stream=False)) * total_weight
        return 1 / strength if strength else np.inf, 0.0

    def _alpha(self, is_text_stream: bool) -> float:
        automatic = _TEXT_STREAM_ALPHA if is_text_stream else _USUAL_ALPHA
        return 0.0 if self.penalty is None else automatic if self.alpha == "auto" else float(self.alpha)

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
        start = self._first_weights(weighing, used, earlier, extras)
        stream = self._new_stream(data, self._measure(data), weighing, used)

        def run_on(rows: Dataset, moments: Moments) -> Run:
            own = stream._replace(moments=moments)
            stays_raw = not self.standardize or (is_evenly_scaled(own) and not needs_centring(rows, moments.mean))
            return self._run(rows, weighing, own._replace(standardize=not stays_raw), start, None)

        bounds = None if is_evenly_scaled(stream) else _far_rows.find_bounds(None, data, stream.moments)
        objective = Objective(self._alpha(is_text_stream=False), self.label_smoothing, bool(self.fit_intercept))
        run = _far_rows.learn(run_on, data, stream.moments, bounds, objective)
        self._publish(run, None, [])
        if self.early_stopping:
            self.validation_loss_curve_ = run.validation_losses

    def _first_weights(
        self, weighing: Weighing, used: Array | None, earlier: dict[str, Any], given: dict[str, Any]
    ) -> tuple[Array, Array]:
        intercept = as_published(_weights.log_prior(weighing.class_totals, self.label_smoothing))
        coef = np.broadcast_to(0.0, (len(intercept), self.n_features_in_))
        classes = earlier.get("classes_", self.classes_)
        if self.warm_start and "coef_" in earlier and np.asarray(classes).tolist() == self.classes_.tolist():
            model = linear_model(earlier["coef_"], earlier.get("intercept_", 0), classes)
            check_finite(model)
            coef, intercept = model[:2] if model.coef.shape == coef.shape else (coef, intercept)
        coef = _sgd_classifier.initial("coef_init", given.get("coef_init"), coef)
        intercept = _sgd_classifier.initial("intercept_init", given.get("intercept_init"), intercept)
        return np.array(coef if used is None else coef[:, used], np.float64), intercept * float(self.fit_intercept)

    def _learn_batch(self, data: Dataset, weighing: Weighing, stream: Stream | None, model: LinearModel | None) -> None:
        if stream is not None and stream.used is not None:
            data = data.map(as_sparse)
            stream = stream.with_columns_of(data)
        stream = stream and _far_rows.without_early_far_value(stream)
        used = used_columns(data) if stream is None else stream.used
        data = narrowed(data, used)
        present, batch = self._present_weights(model, used, data.n_features), self._measure(data, stream)
        losses = list(getattr(self, "loss_curve_", []))

        def run_on(rows: Dataset, moments: Moments) -> Run:
            start = present
            if stream is None:
                grown = self._new_stream(rows, moments, weighing, used)
            else:
                grown = stream.with_rows(moments, weighing.n_counted, density(rows, stream.n_features))
                if self._eta0() == "auto":
                    start = _far_rows.tamed(stream.moments, grown.moments, rows, *start, self.label_smoothing)
            standardize = bool(self.standardize) and (grown.standardize or not is_evenly_scaled(grown))
            if standardize != grown.standardize:
                grown = grown._replace(standardize=standardize, velocity_V=None, velocity_b=None)
            return self._run(rows, weighing, grown, start, len(losses))

        self._publish(_far_rows.learn(run_on, data, batch, _far_rows.find_bounds(stream, data, batch)), model, losses)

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

    def _new_stream(self, data: Dataset, moments: Moments, weighing: Weighing, used: Array | None) -> Stream:
        seed, n_features = self.random_state, self.n_features_in_
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        share = density(data, n_features)
        return Stream(moments, weighing.n_counted, share, n_features, used, weighing.unit, int(seed))

    def _eta0(self) -> float | str:
        return "auto" if self.learning_rate == "optimal" else self.eta0

    def _run(
        self, data: Dataset, weighing: Weighing, stream: Stream, start: tuple[Array, Array], n_done: int | None
    ) -> Run:
        """A whole fit, or given the number of epochs done, one more."""
        self.alpha_ = self._alpha(is_text_stream=n_done is not None and stream.is_thin and len(self.classes_) > 2)
        chosen: dict[str, Any] = {"alpha": self.alpha_, "eta0": self._eta0(), "n_done": n_done}
        if self.learning_rate in ("cosine", "optimal"):
            chosen["learning_rate"] = "cosine" if n_done is None else "invscaling"
        if self.tol == "auto":
            chosen["tol"] = _AUTOMATIC_TOL if self.early_stopping or self.learning_rate == "adaptive" else None
        if n_done is not None:
            chosen |= {"max_iter": 1, "early_stopping": False}
        settings = Settings(*(chosen[name] if name in chosen else getattr(self, name) for name in Settings._fields))
        with progress(self.verbose, type(self).__name__, settings.max_iter, "epoch", "loss") as report:
            return run_epochs(data, weighing, stream, settings, start, report)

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
