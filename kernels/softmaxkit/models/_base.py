"""What the two estimators share: reading the training data, predicting and saving."""

import os
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from .. import linear_scores, log_softmax, predict_proba
from .data import _inputs, _weights
from .data._blocks import Array, Dataset, LocalDataset, is_dask
from .storage import _file

SHARED_CONSTRAINTS: dict[str, list[Any]] = {
    "fit_intercept": ["boolean"],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "label_smoothing": [Interval(Real, 0, 1, closed="both")],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "device": [StrOptions({"cpu", "cuda"})],
    "verbose": ["verbose"],
}


class SoftmaxClassifier(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    #: The fitted attributes that `save` writes.
    _stored: ClassVar[tuple[str, ...]] = ("classes_", "n_features_in_", "feature_names_in_", "coef_", "intercept_")

    fit_intercept: bool
    class_weight: Any
    label_smoothing: float
    device: str
    verbose: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on one label for each row of X. If this fails, the earlier model stays as it was."""
        with self._all_or_nothing():
            self._forget()
            self._train(*self._weigh(self._read(X, y, sample_weight)))
        return self

    def fit_proba(self, X: Any, P: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train on soft targets: row i of P is a distribution over `classes`.

        `classes` names the columns of P, and defaults to a DataFrame's column names or to 0, 1, ….
        As after `fit`, `classes_` and the columns of `predict_proba` are sorted.
        """
        with self._all_or_nothing():
            self._forget()
            self._train(*self._weigh(self._read(X, P, sample_weight, *_inputs.soft_classes(P, classes))))
        return self

    def decision_function(self, X: Any) -> Any:
        """The scores (N, K), or for two classes the log-odds (N,) of `classes_[1]`."""
        return self._infer(_decisions, X)

    def predict(self, X: Any) -> Any:
        """The most probable label of each row."""
        return self._infer(_labels, X)

    def predict_proba(self, X: Any) -> Any:
        """The probabilities (N, K), in the order of `classes_`."""
        return self._infer(_probabilities, X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of the probabilities, accurate even where those round to 0 or 1."""
        return self._infer(_log_probabilities, X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, as an `.npz` file that `softmaxkit.load` reads.

        The file is replaced whole or not at all, and holds no pickle.
        """
        check_is_fitted(self)
        fitted = {name: getattr(self, name) for name in self._stored if hasattr(self, name)}
        if not type(self).__module__.startswith(f"{__package__}."):
            raise TypeError(f"softmaxkit.load could not rebuild the subclass {type(self).__name__}; pickle it")
        _file.write(path, type(self).__name__, self.get_params(), fitted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _train(self, data: Dataset, class_totals: Array) -> None: ...

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Training replaces attributes and never writes into them, so a shallow copy can undo it."""
        self._validate_params()
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _forget(self) -> None:
        for name in self._stored:
            self.__dict__.pop(name, None)

    def _check_columns(self, given: Any, X: Any, reset: bool) -> None:
        """Record or compare the number of features and their names."""
        # scikit-learn's check takes longer than predicting a row.
        if given is X and not hasattr(self, "feature_names_in_") and (reset or X.shape[1] == self.n_features_in_):
            if reset:
                self.n_features_in_: int = X.shape[1]
        else:
            validate_data(self, given if hasattr(given, "columns") else X, reset=reset, skip_check_array=True)

    def _read(
        self,
        given: Any,
        y: Any,
        weight: Any,
        classes: Array | None = None,
        columns: Array | None = None,
        reset: bool = True,
    ) -> Dataset:
        """Check the training data, and set `classes_`. With `columns`, y holds soft targets."""
        data: Dataset
        if self.device == "cuda" and (is_dask(given) or sparse.issparse(given)):
            raise ValueError(
                "device='cuda' takes dense X held in this process; use device='cpu' for sparse or Dask data"
            )
        if is_dask(given):
            from .data import _dask

            X = _dask.features(given)
            self._check_columns(_dask.stand_in(given, X), X, reset)
            data, classes = _dask.read(X, y, weight, classes, columns)
        else:
            X = _inputs.features(given)
            self._check_columns(given, X, reset)
            y = _inputs.labels(y) if columns is None else y
            classes = _inputs.distinct(y) if classes is None else classes
            data = LocalDataset(_inputs.make_block(X, y, weight, classes, columns))
        self.classes_ = classes
        return data

    def _weigh(self, data: Dataset, whole: bool = True) -> tuple[Dataset, Array]:
        """Apply `class_weight`, and return each class's total weight. One batch of a stream may lack classes."""
        totals = _weights.class_totals(data, len(self.classes_))
        if self.class_weight:
            factors = _weights.class_factors(self.class_weight, self.classes_, totals)
            data, totals = data.map(_weights.weigh_classes, factors), totals * factors
        if whole:
            _weights.check_two_classes(self.classes_, totals)
        return data, totals

    def _kernel_penalty(self, l2: float) -> float:
        """Two classes train as the rows ∓coef_/2, whose squares add up to half of coef_'s."""
        return 2 * l2 if len(self.classes_) == 2 else l2

    def _publish(self, W: Array, b: Array, dtype: type) -> None:
        if len(W) == 2:
            W, b = W[1:] - W[:1], b[1:] - b[:1]
        self.coef_: Array = np.ascontiguousarray(W, dtype)
        self.intercept_: Array = np.ascontiguousarray(b, dtype)

    @contextmanager
    def _progress(self, total: int | None, unit: str, measure: str) -> Iterator[Callable[[float], None]]:
        """A function to call with the value of `measure` after each unit of work."""
        if not self.verbose:
            yield lambda value: None
            return
        with tqdm(total=total, desc=type(self).__name__, unit=unit) as bar:

            def report(value: float) -> None:
                bar.set_postfix_str(f"{measure}={value:.7g}", refresh=False)
                bar.update()

            yield report

    def _infer(self, function: Callable[..., Array], given: Any) -> Any:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        W, b = self.coef_, self.intercept_
        if len(W) == 1:
            W, b = np.concatenate([np.zeros_like(W), W]), np.concatenate([np.zeros_like(b), b])
        if is_dask(given):
            from .data import _dask

            X = _dask.features(given, count_rows=False)
            self._check_columns(_dask.stand_in(given, X), X, reset=False)
            return _dask.infer(function, X, W, b, self.classes_)
        if hasattr(given, "columns"):
            # Names first, since a renamed column often arrives filled with NaN.
            self._check_columns(given, None, reset=False)
            return function(_inputs.features(given), W, b, self.classes_)
        X = _inputs.features(given)
        self._check_columns(X, X, reset=False)
        return function(X, W, b, self.classes_)


def _finite(result: Array, X: Any) -> Array:
    """A NaN or infinity in X reaches the result, which is far smaller and so quicker to check."""
    if not np.isfinite(result).all():
        _inputs.refuse_non_finite(X)
        raise ValueError(f"X holds values so large that the scores overflow {result.dtype}")
    return result


def _decisions(X: Any, W: Array, b: Array, classes: Array) -> Array:
    scores = _finite(linear_scores(X, W, b), X)
    return scores[:, 1].copy() if len(classes) == 2 else scores


def _labels(X: Any, W: Array, b: Array, classes: Array) -> Array:
    return classes[_finite(linear_scores(X, W, b), X).argmax(1)]


def _probabilities(X: Any, W: Array, b: Array, classes: Array) -> Array:
    return _finite(predict_proba(X, W, b), X)


def _log_probabilities(X: Any, W: Array, b: Array, classes: Array) -> Array:
    scores = _finite(linear_scores(X, W, b), X)
    return log_softmax(scores, out=scores)
