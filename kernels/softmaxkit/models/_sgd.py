"""Softmax regression by mini-batch stochastic gradient descent."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from ._base import SHARED_CONSTRAINTS, SoftmaxClassifier
from .data import _inputs
from .data._blocks import Array, DataBlock, Dataset, add_each
from .data._moments import measure, merge, suits_float32
from .data._weights import block_class_totals, log_prior
from .solvers.sgd._basis import WHITENED_FEATURES, Basis, is_evenly_scaled, raw_basis, standard_basis
from .solvers.sgd._descent import Plan, State, Visit, descend, hold_out, prepare, summed_loss
from .solvers.sgd._stream import Stream

# Data of up to this many values (4 MB) is standardised once, rather than in every epoch.
_PREPARED_VALUES = 1 << 20
# Blocks whose classes differ take turns this many times an epoch, so that none has the last word.
_TURNS = 8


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
        "auto" is 0.9, or 0 for wide sparse data, where a step then touches only the batch's columns.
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
        As in `SoftmaxRegression`.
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
        "random_state": ["random_state"],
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
        """Run one epoch on a batch, going on from the model so far. If this fails, that model stays as it was.

        The first call needs `classes`, every label that the stream will hold. A batch may lack some of them.
        """
        with self._all_or_nothing():
            is_first = not hasattr(self, "_stream")
            classes = self._stream_classes(classes, is_first)
            data, _ = self._weigh(self._read(X, y, sample_weight, classes, reset=is_first), whole=False)
            if is_first:
                stream = self._new_stream(data, np.zeros(len(classes)), self._new_seed())
                self.loss_curve_: list[float] = []
            else:
                stream = self._stream
                if (stream.b is not None) != self.fit_intercept:
                    raise ValueError("fit_intercept cannot change between calls of partial_fit")
                moments = merge(stream.moments, measure(data, stream.moments.scatter.ndim == 2))
                stream = stream._replace(moments=moments, n_rows=stream.n_rows + sum(data.block_rows))
            schedule = "invscaling" if self.learning_rate == "cosine" else self.learning_rate
            self._run(data, stream, 1, schedule, None)
        return self

    def _stream_classes(self, classes: Any, is_first: bool) -> Array:
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all of y, which partial_fit never sees. "
                "Pass a dict, such as one made with sklearn.utils.class_weight.compute_class_weight"
            )
        if classes is None:
            if is_first:
                raise ValueError("classes must be passed on the first call to partial_fit")
            return self.classes_
        classes = _inputs.distinct(_inputs.labels(list(classes) if isinstance(classes, set) else classes, "classes"))
        if len(classes) < 2:
            raise ValueError(f"Training needs at least two classes, but classes is {classes}")
        if not is_first and classes.tolist() != self.classes_.tolist():
            raise ValueError(f"classes={classes} is not the same as on the first call, {self.classes_}")
        return classes if is_first else self.classes_

    def _train(self, data: Dataset, class_totals: Array) -> None:
        stream = self._new_stream(data, log_prior(class_totals, self.label_smoothing), self._new_seed())
        if is_evenly_scaled(stream.moments):
            stream = stream._replace(standardize=False)
        held_out = None
        if self.early_stopping:
            data, held_out = (data.map(hold_out, self.validation_fraction, stream.seed, keep) for keep in (False, True))
            self.validation_loss_curve_: list[float] = []
        self.loss_curve_ = []
        self._run(data, stream, self.max_iter, self.learning_rate, held_out)

    def _new_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _new_stream(self, data: Dataset, intercepts: Array, seed: int) -> Stream:
        moments = measure(data, self.standardize and data.n_features <= WHITENED_FEATURES)
        V = np.zeros((len(intercepts), data.n_features), np.float32)
        b = intercepts.astype(np.float32) if self.fit_intercept else None
        return Stream(moments, sum(data.block_rows), bool(self.standardize), seed, 0, V, b, None, None)

    def _plan(self, stream: Stream, data: Dataset, n_epochs: int, schedule: str, is_split: bool) -> Plan:
        moments, l2 = stream.moments, self._kernel_penalty(self.alpha)
        basis = (
            standard_basis(moments, l2, self.fit_intercept, stream.n_rows)
            if stream.standardize
            else raw_basis(moments, l2)
        )
        stays_sparse = moments.is_sparse and basis.mixing is None
        momentum = float(self.momentum if self.momentum != "auto" else 0 if stays_sparse else 0.9)
        n_rows = sum(data.block_rows)
        n_values = n_rows * (moments.n_stored / stream.n_rows if stays_sparse else data.n_features)
        is_small = n_values <= _PREPARED_VALUES and n_epochs > 1
        batch_size = self.batch_size if self.batch_size != "auto" else _automatic_batch(stream.n_rows, momentum)
        least = float(basis.penalty.min())
        return Plan(
            basis=basis,
            l2=least,
            uneven_penalty=((basis.penalty - least) / (1 - momentum)).astype(np.float32),
            is_prepared=self.device == "cuda" or is_small or not stream.standardize,
            mean_weight=moments.weight / stream.n_rows,
            batch_size=int(batch_size),
            eta0=None if self.eta0 == "auto" else float(self.eta0),
            schedule=schedule,
            horizon=int(n_epochs * stream.n_rows * (1 - is_split * self.validation_fraction)) or 1,
            momentum=momentum,
            nesterov=bool(self.nesterov and momentum),
            shuffle=self.shuffle,
            label_smoothing=self.label_smoothing,
            device=self.device,
        )

    def _epochs(self, data: Dataset, plan: Plan, state: State, n_epochs: int) -> Iterator[tuple[State, float]]:
        """The state after each epoch, and that epoch's mean loss."""
        n_blocks = len(data.block_rows)
        turns = _TURNS if n_blocks > 1 and self.shuffle and _blocks_differ(data, len(state.V)) else 1
        for _ in range(n_epochs):
            visits = [
                (int(block), Visit(plan, turn, turns))
                for turn in range(turns)
                for block in (state.rng.permutation(n_blocks) if self.shuffle and n_blocks > 1 else range(n_blocks))
            ]
            before, state = state.rows_stepped, data.fold(descend, state._replace(loss=0.0), visits)
            yield state, state.loss / (state.rows_stepped - before) if state.rows_stepped > before else np.nan

    def _run(self, data: Dataset, stream: Stream, n_epochs: int, schedule: str, held_out: Dataset | None) -> None:
        if not stream.moments.weight:
            raise ValueError("Every row's weight is zero; the first batch needs a row with a positive weight")
        plan = self._plan(stream, data, n_epochs, schedule, held_out is not None)
        if plan.is_prepared and (stream.standardize or self.device == "cuda"):
            data = data.map(prepare, plan.basis, self.device)
        best = state = stream.unpack(plan.basis, plan.momentum, len(self.loss_curve_))
        losses, stale = [], 0
        with self._progress(n_epochs, "epoch", "loss") as report:
            for state, loss in self._epochs(data, plan, best, n_epochs):
                losses.append(loss)
                report(loss)
                if held_out is None:
                    best = state
                    continue
                fall = self._validate(held_out, plan.basis, state)
                best = state if fall > 0 else best
                stale = 0 if self.tol is None or fall > self.tol else stale + 1
                if stale >= self.n_iter_no_change:
                    break

        W, b = plan.basis.raw_weights(best.V, best.b)
        if not (np.isfinite(best.V).all() and np.isfinite(b).all()):
            raise FloatingPointError("the weights are no longer finite; lower eta0")
        narrow = stream.moments.is_float32 and suits_float32(stream.moments, *plan.basis[:2])
        self._publish(W, b, np.float32 if narrow else np.float64)
        self._stream: Stream = stream.pack(best, plan.basis)
        self.loss_curve_ = self.loss_curve_ + losses
        self.n_iter_ = len(self.loss_curve_)

    def _validate(self, held_out: Dataset, basis: Basis, state: State) -> float:
        """Record the held-out loss, and return how far it lies below the best so far."""
        loss, weight = held_out.reduce(
            summed_loss, add_each, *basis.raw_weights(state.V, state.b), self.label_smoothing
        )
        if not weight:
            raise ValueError("early_stopping has no rows to validate on; raise validation_fraction or add rows")
        least = min(self.validation_loss_curve_, default=np.inf)
        self.validation_loss_curve_.append(loss / weight)
        return least - loss / weight


def _automatic_batch(n_rows: int, momentum: float) -> int:
    """Enough steps in an epoch to make progress, and with many rows a batch that threads can share."""
    largest = 8 if not momentum else 64 if n_rows < 16_384 else 128 if n_rows < 32_768 else 256
    return min(n_rows // 16 + 1, largest)


def _blocks_differ(data: Dataset, n_classes: int) -> bool:
    """Whether some block's mix of classes is far from the whole's, as when the rows are sorted."""
    totals = data.reduce(_totals_as_row, _stack, n_classes)
    totals = totals[totals.any(1)]
    if not len(totals):
        return False
    return bool(abs(totals / totals.sum(1, keepdims=True) - totals.sum(0) / totals.sum()).sum(1).max() > 0.4)


def _totals_as_row(rows: DataBlock, n_classes: int) -> Array:
    return block_class_totals(rows, n_classes)[None]


def _stack(first: Array, second: Array) -> Array:
    return np.concatenate([first, second])
