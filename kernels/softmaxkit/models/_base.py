"""What the estimators share: reading the training data, predicting and saving."""

import functools
import inspect
import os
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ..cpu.runtime._notice import compile_notice
from . import _prediction
from ._logistic_regression import logistic_regression
from ._prediction import LinearModel
from ._sklearn import Interval, StrOptions, validate_parameter_constraints
from .data import _inputs, _names, _weights
from .data._blocks import Array, Dataset, LocalDataset, is_dask
from .data._containers import unwrapped
from .storage import _file

SHARED_CONSTRAINTS: dict[str, list[Any]] = {
    "fit_intercept": ["boolean"],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "label_smoothing": [Interval(Real, 0, 1, closed="both")],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "device": [StrOptions({"cpu", "cuda"})],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}


@functools.cache
def _defaults(kind: type) -> dict[str, Any]:
    """The parameters of one of these estimators, or of the one that a user's class derives from."""
    own = next(base for base in kind.__mro__ if base.__module__.startswith(f"{__package__}."))
    return {name: parameter.default for name, parameter in inspect.signature(own).parameters.items()}


def _unwrapped(X: Any, y: Any, weight: Any) -> tuple[Any, Any, Any]:
    return unwrapped(X, "X"), unwrapped(_inputs.required(y), "y"), unwrapped(weight, "sample_weight")


class SoftmaxClassifier(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    #: The fitted attributes that `save` writes.
    _stored: ClassVar[tuple[str, ...]] = ("classes_", "n_features_in_", "feature_names_in_", "coef_", "intercept_")

    fit_intercept: bool
    class_weight: Any
    label_smoothing: float
    max_iter: int
    device: str
    verbose: int
    coef_: Array
    intercept_: Array
    classes_: Array

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on one label for each row of X. If this fails, the earlier model stays as it was."""
        return self._fit(X, y, sample_weight, None)

    def fit_proba(self, X: Any, P: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train on soft targets: row i of P is a distribution over `classes`.

        `classes` names the columns of P, and defaults to a DataFrame's column names or to 0, 1, ….
        As after `fit`, `classes_` and the columns of `predict_proba` are sorted.
        """
        return self._fit(X, P, sample_weight, _inputs.soft_classes(P, classes))

    def decision_function(self, X: Any) -> Any:
        """The scores (N, K), or for two classes the log-odds (N,) of `classes_[1]`."""
        return self._infer(_prediction.decisions, X)

    def predict(self, X: Any) -> Any:
        """The most probable label of each row."""
        return self._infer(_prediction.labels, X)

    def predict_proba(self, X: Any) -> Any:
        """The probabilities (N, K), in the order of `classes_`."""
        return self._infer(_prediction.probabilities, X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of the probabilities, accurate even where those round to 0 or 1."""
        return self._infer(_prediction.log_probabilities, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows that are predicted right. It takes whatever `fit` takes."""
        model, (values, y, weight) = self._model(), _unwrapped(X, y, sample_weight)
        if not is_dask(values):
            predicted = self.predict(X)
            y = _inputs.labels(y)
            _inputs.check_lengths(len(predicted), len(y))
            right, total = _prediction.hits(predicted, y, weight, 0)
        else:
            from .data import _dask

            self._check_names(X, model)
            X, y, weight = _dask.together(values, y, weight)
            X = _dask.features(X)
            self._check_width(X, model)
            right, total = _dask.sum_over_blocks(_prediction.block_hits, X, y, weight, model)
        if not total:
            raise ValueError("Every row's weight is zero, so there is nothing to score")
        return right / total

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, as an `.npz` file that `softmaxkit.load` reads.

        The file is replaced whole or not at all, and holds no pickle.
        """
        model = self._model()
        if not type(self).__module__.startswith(f"{__package__}."):
            raise TypeError(f"softmaxkit.load could not rebuild the subclass {type(self).__name__}; pickle it")
        fitted = {name: getattr(self, name) for name in self._stored if hasattr(self, name)} | self._attributes(model)
        _file.write(path, _file.Contents(type(self).__name__, self.get_params(deep=False), fitted))

    def to_sklearn(self) -> Any:
        """A fitted `LogisticRegression` with the same predictions, for tools that know only scikit-learn's classes."""
        fitted = {
            name: np.copy(value) if np.ndim(value) else value for name, value in self._attributes(self._model()).items()
        }
        fitted["n_iter_"] = np.array([getattr(self, "n_iter_", 0)], np.int32)
        shared = {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}
        return logistic_regression(*self._penalty(), shared, fitted)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which makes a model of mostly zeros smaller, but slower to predict with."""
        self.coef_ = sparse.csr_matrix(self._model().coef)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self.coef_ = self._model().coef
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in ("coef_", "intercept_", "classes_"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the parameters that were added since."""
        super().__setstate__(_defaults(type(self)) | state)

    def _validate_params(self) -> None:
        """Only those that are not at their defaults, since checking all takes as long as a small fit."""
        given = {
            name: value
            for name, default in _defaults(type(self)).items()
            if (value := getattr(self, name)) is not default
        }
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)

    @abstractmethod
    def _train(self, data: Dataset, earlier: dict[str, Any], **extras: Any) -> None:
        """Set the fitted attributes. `earlier` holds those of the fit before."""

    @abstractmethod
    def _penalty(self) -> tuple[float, float]:
        """scikit-learn's `C` and `l1_ratio` for this model."""

    def _fit(self, X: Any, y: Any, weight: Any, soft: tuple[Array, Array] | None, **extras: Any) -> Self:
        with self._draft() as draft:
            earlier = {name: draft.__dict__.pop(name) for name in self._stored if name in vars(draft)}
            draft._train(draft._read(X, y, weight, *(soft or ())), earlier, **extras)
        return self

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A shallow copy to train, which this estimator becomes in one step, so that no error or Ctrl-C can split it.

        Training must replace attributes, and never write into them.
        """
        self._validate_params()
        draft = object.__new__(type(self))
        draft.__dict__ = vars(self).copy()
        with compile_notice():
            yield draft
        self.__dict__ = draft.__dict__

    def _model(self) -> LinearModel:
        try:
            return _prediction.linear_model(self.coef_, self.intercept_, self.classes_)
        except AttributeError:
            check_is_fitted(
                self, msg="This %(name)s is not fitted yet. Call fit, or set coef_, intercept_ and classes_"
            )
            raise

    def _attributes(self, model: LinearModel) -> dict[str, Any]:
        """The attributes that predictions need, in the form that a fit gives them."""
        n_features, names = model.coef.shape[1], getattr(self, "feature_names_in_", None)
        attributes = {"coef_": model.coef, "intercept_": model.intercept, "classes_": model.classes}
        named = {} if names is None else {"feature_names_in_": np.asarray(names, object)}
        return attributes | named | {"n_features_in_": n_features}

    def _check_names(self, X: Any, model: LinearModel | None) -> None:
        """Compare the columns' names with the model's, or with no model record them.

        This comes before any look at the values, since a renamed column often arrives filled with NaN.
        """
        names = None if type(X) is np.ndarray else _names.feature_names(X)
        if model is not None:
            _names.check_same(names, getattr(self, "feature_names_in_", None), type(self).__name__)
        elif names is not None:
            self.feature_names_in_ = names

    def _check_width(self, X: Any, model: LinearModel | None) -> None:
        if model is not None and X.shape[1] != model.coef.shape[1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {model.coef.shape[1]} features "
                "as input."
            )

    def _read(
        self,
        given: Any,
        y: Any,
        weight: Any,
        classes: Array | None = None,
        columns: Array | None = None,
        model: LinearModel | None = None,
    ) -> Dataset:
        """Check the training data, against `model` if there is one, and set `classes_` and `n_features_in_`.

        With `columns`, y holds soft targets.
        """
        data: Dataset
        self._check_names(given, model)
        given, y, weight = _unwrapped(given, y, weight)
        self._check_container(given)
        if is_dask(given):
            from .data import _dask

            given, y, weight = _dask.together(given, y, weight)
            X = _dask.features(given)
            self._check_width(X, model)
            data, classes = _dask.read(X, y, weight, classes, columns)
        else:
            X = _inputs.features(given)
            self._check_width(X, model)
            y = _inputs.labels(y) if columns is None else y
            classes = _inputs.distinct(y) if classes is None else classes
            data = LocalDataset(_inputs.make_block(X, y, weight, classes, columns))
        self.classes_, self.n_features_in_ = classes, data.n_features
        return data

    def _check_container(self, X: Any) -> None:
        if self.device == "cuda" and (is_dask(X) or sparse.issparse(X)):
            raise ValueError(
                "device='cuda' takes dense X held in this process; use device='cpu' for sparse or Dask data"
            )

    def _weigh(self, data: Dataset) -> tuple[Dataset, _weights.Weighing]:
        data, weighing = _weights.weigh(data, self.classes_, self.class_weight)
        _weights.check_two_classes(self.classes_, weighing.class_totals)
        return data, weighing

    def _infer(self, function: Callable[..., Array], given: Any) -> Any:
        model = self._model()
        self._check_names(given, model)
        given = given if type(given) is np.ndarray else unwrapped(given, "X")
        if not is_dask(given):
            X = _inputs.features(given)
            self._check_width(X, model)
            return function(X, model)
        from .data import _dask

        X = _dask.features(given, count_rows=False)
        self._check_width(X, model)
        return _dask.infer(function, X, model)
