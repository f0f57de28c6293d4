"""The linear model's scores and predictions."""

from typing import Any

from .._calls import Backend, Form, Plan
from .._rules._forms import check_model
from ._route import route

__all__ = ["linear_scores", "predict", "predict_proba"]


def linear_scores(X: Any, W: Any, b: Any = None) -> Any:
    """The scores `X @ W.T + b`, in the dtype of `W`.

    `X` is `(N, D)`, dense of any real dtype or SciPy sparse. `W` is `(K, D)`, and `b` is `(K,)` or None.

    >>> linear_scores([[1.0, 2.0]], [[1.0, 0.0], [1.0, 1.0]], [0.5, 0.0])
    array([[1.5, 3. ]])
    """
    return _predict((X, W, b), ("scores",), None)


def predict_proba(X: Any, W: Any, b: Any = None) -> Any:
    """`softmax(linear_scores(X, W, b))`, from one pass. A `W` of one row gives two columns, as in `predict`.

    >>> predict_proba([[1.0, 0.0]], [[2.0, 5.0], [2.0, -5.0]])
    array([[0.5, 0.5]])
    """
    return _predict((X, W, b), ("probabilities",), None)


def predict(X: Any, W: Any, b: Any = None) -> Any:
    """Each row's class of highest score, as int64; the first on a tie. A row with a NaN score is an error.

    A `W` of one row is the log-odds of class 1, as scikit-learn's `coef_` is for two classes.

    >>> predict([[1.0, 2.0], [1.0, -2.0]], [[1.0, 0.0], [1.0, 1.0]])
    array([1, 0])
    """
    return _predict((X, W, b), ("classes",), None)


@route("X", "W", "b?")
def _predict(backend: Backend, X: Form, W: Form, b: Form | None, result: str) -> Plan:
    n_rows, n_classes = check_model(X, W, b).shape
    if n_rows and not n_classes and result == "classes":
        raise ValueError(f"W has shape {W.shape}, so there is no class to predict")
    if n_classes != 1 or result == "scores":
        return backend.predict(X, W, b, result)
    # One row holds the log-odds of class 1, which are its score if class 0 scores 0.
    size, widen = W.dtype.itemsize, backend.with_zero_row
    W = W._replace(shape=(2, W.shape[1]), strides=(W.shape[1] * size, size))
    plan = backend.predict(X, W, b and b._replace(shape=(2,), strides=(b.dtype.itemsize,)), result)
    return lambda arrays, _: plan((arrays[0], widen(arrays[1]), b and widen(arrays[2])), None)
