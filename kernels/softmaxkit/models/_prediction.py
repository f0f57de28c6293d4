"""Predictions from `coef_`, `intercept_` and `classes_`, which are the whole model whoever set them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import linear_scores, log_softmax, predict_proba, softmax
from .data import _inputs
from .data._blocks import Array
from .solvers._binary import as_published


class LinearModel(NamedTuple):
    """Two classes have one row, the log-odds of the second."""

    coef: Array
    intercept: Array
    classes: Array


def linear_model(coef: Any, intercept: Any, classes: Any) -> LinearModel:
    """The attributes as arrays that fit together. A fit's own are not copied."""
    if not (type(coef) is type(intercept) is type(classes) is np.ndarray and coef.dtype.char in "fd"):
        coef = np.asarray(coef.toarray() if sparse.issparse(coef) else coef)
        coef, classes = coef.astype(np.float32 if coef.dtype == np.float32 else np.float64), np.asarray(classes)
    n_rows = 1 if classes.size == 2 else classes.size
    if coef.ndim == 2 and len(coef) == n_rows and getattr(intercept, "shape", None) == (n_rows,) and classes.ndim == 1:
        return LinearModel(coef, np.asarray(intercept, coef.dtype), classes)
    coef, intercept = np.atleast_2d(coef), np.asarray(intercept, coef.dtype)
    fits = coef.ndim == 2 and len(coef) in (n_rows, classes.size) and intercept.shape in ((), (len(coef),))
    if not fits or classes.ndim != 1 or len(classes) < 2:
        raise ValueError(
            f"coef_ of shape {coef.shape}, intercept_ of shape {intercept.shape} and classes_ of shape {classes.shape} "
            "do not fit together: each class needs a row and an intercept, or two classes one of each"
        )
    return LinearModel(as_published(coef), as_published(np.full(len(coef), intercept)), classes)


def check_finite(model: LinearModel) -> None:
    if not (np.isfinite(model.coef).all() and np.isfinite(model.intercept).all()):
        raise ValueError("coef_ and intercept_ must be finite")


def _finite(result: Array, X: Any, model: LinearModel) -> Array:
    """A NaN or infinity in X reaches the result, which is far smaller and so quicker to check."""
    if not np.isfinite(result).all():
        _inputs.refuse_non_finite(X)
        check_finite(model)
        raise ValueError(f"X holds values so large that the scores overflow {result.dtype}")
    return result


def _scores(X: Any, model: LinearModel) -> Array:
    """One column for each class."""
    scores = _finite(linear_scores(X, model.coef, model.intercept), X, model)
    if len(model.coef) > 1:
        return scores
    both = np.zeros((len(scores), 2), scores.dtype)
    both[:, 1:] = scores
    return both


def decisions(X: Any, model: LinearModel) -> Array:
    scores = _finite(linear_scores(X, model.coef, model.intercept), X, model)
    return scores.ravel() if len(model.coef) == 1 else scores


def labels(X: Any, model: LinearModel) -> Array:
    scores = decisions(X, model)
    return model.classes.take(scores > 0 if scores.ndim == 1 else scores.argmax(1))


def probabilities(X: Any, model: LinearModel) -> Array:
    if len(model.coef) > 1:
        return _finite(predict_proba(X, model.coef, model.intercept), X, model)
    scores = _scores(X, model)
    return softmax(scores, out=scores)


def log_probabilities(X: Any, model: LinearModel) -> Array:
    scores = _scores(X, model)
    return log_softmax(scores, out=scores)


def hits(predicted: Array, y: Array, weight: Any, first_row: int) -> tuple[float, float]:
    """The weight of the rows that are predicted right, and of all the rows."""
    if isinstance(predicted[0], str) != isinstance(y[0], str):
        raise ValueError(f"y holds {y[0]} and the model predicts {predicted[0]}, but only one of them is a string")
    weight = _inputs.sample_weights(weight, len(y), first_row)
    if weight is None:
        return float(np.count_nonzero(predicted == y)), len(y)
    return float(weight[predicted == y].sum()), float(weight.sum())


def block_hits(X: Any, y: Any, weight: Any, first_row: int, model: LinearModel) -> tuple[float, float]:
    return hits(labels(_inputs.features(X), model), _inputs.labels(y), weight, first_row)
