"""The linear model: scores, predictions, and the fused loss and gradient."""

import warnings
from typing import Any

import numpy as np

from .._calls import Backend, Form, LinearGradient, LinearLossCall, PredictCall, Run
from .._dtypes import FLOAT64, compute_dtype, result_dtype
from ._route import depth_of_caller, route
from .rules._forms import check_model, objective_of
from .rules._options import in_order, limits_of, loss_options, penalty, reduction_code


def linear_scores(X: Any, W: Any, b: Any = None) -> Any:
    """The scores `X @ W.T + b`, in the dtype of `W`.

    `X` is `(N, D)`, dense of any real dtype or SciPy sparse. `W` is `(K, D)`, and `b` is `(K,)` or None.

    >>> linear_scores([[1.0, 2.0]], [[1.0, 0.0], [1.0, 1.0]], [0.5, 0.0])
    array([[1.5, 3. ]])
    """
    return _predict((X, W, b), ("scores",))


def predict_proba(X: Any, W: Any, b: Any = None) -> Any:
    """`softmax(linear_scores(X, W, b))`, from one pass.

    >>> predict_proba([[1.0, 0.0]], [[2.0, 5.0], [2.0, -5.0]])
    array([[0.5, 0.5]])
    """
    return _predict((X, W, b), ("probabilities",))


def predict(X: Any, W: Any, b: Any = None) -> Any:
    """Each row's class of highest score, as int64; the first on a tie.

    >>> predict([[1.0, 2.0], [1.0, -2.0]], [[1.0, 0.0], [1.0, 1.0]])
    array([1, 0])
    """
    return _predict((X, W, b), ("classes",))


def linear_cross_entropy(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """`cross_entropy(linear_scores(X, W, b), target) + l2 / 2 * sum(W**2)`, holding only a block of scores.

    >>> print(f"{linear_cross_entropy([[1.0]], [[1.0], [1.0]], None, [0], l2=0.5):.4f}")
    1.1931
    """
    options = False, False, False, None, reduction, ignore_index, label_smoothing, temperature, softcap, z_loss
    return _loss((X, W, b, target, weight, sample_weight, penalty(l2, reduction)), options).loss


def linear_cross_entropy_grad(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    input_grad: bool = False,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> LinearGradient:
    """`linear_cross_entropy` and its gradients, as `(loss, dW, db, dX)`, from one read of `X`.

    `db` is None if `b` is, and `dX` is None unless `input_grad`.

    >>> linear_cross_entropy_grad([[2.0]], [[0.0], [0.0]], None, [0]).dW
    array([[-1.],
           [ 1.]])
    """
    options = True, True, bool(input_grad), None, reduction, ignore_index, label_smoothing, temperature, softcap, z_loss
    return _loss((X, W, b, target, weight, sample_weight, penalty(l2, reduction)), options)


def linear_gradients(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    /,
    *,
    weight_grad: bool = True,
    bias_grad: bool = True,
    input_grad: bool = False,
    loss_dtype: np.dtype = FLOAT64,
    l2: float = 0.0,
    weight: Any = None,
    sample_weight: Any = None,
    **given: Any,
) -> LinearGradient:
    """`linear_cross_entropy_grad` with any choice of gradients, and the loss in `loss_dtype`.

    A line search needs it in float64.
    """
    options = in_order(**given)
    wanted = weight_grad, bias_grad, input_grad, loss_dtype
    return _loss((X, W, b, target, weight, sample_weight, penalty(l2, options[0])), (*wanted, *options))


@route("X", "W", "b?")
def _predict(backend: Backend, X: Form, W: Form, b: Form | None, result: str) -> Run:
    n_rows, n_classes = check_model(X, W, b)
    if n_rows and not n_classes and result == "classes":
        raise ValueError(f"W has shape {W.shape}, so there is no class to predict")
    run = backend.predict(PredictCall(X, W, b, result))
    if n_classes != 1 or result == "scores":
        return run

    def warn_and_run(*arrays: Any) -> Any:
        warnings.warn(
            "W has one row, so there is one class, and it is always predicted. For scikit-learn's two-class coef_, "
            "give each class a row: W = np.vstack([0 * coef_, coef_]) and b = np.r_[0, intercept_]",
            stacklevel=depth_of_caller(),
        )
        return run(*arrays)

    return warn_and_run


@route("X", "W", "b?", "target", "weight?", "sample_weight?")
def _loss(
    backend: Backend,
    X: Form,
    W: Form,
    b: Form | None,
    target: Form,
    weight: Form | None,
    sample_weight: Form | None,
    dW: bool,
    db: bool,
    dX: bool,
    loss_dtype: np.dtype | None,
    reduction: str,
    *given: Any,
) -> Run:
    shape, dtype = check_model(X, W, b), compute_dtype(W.dtype)
    options = loss_options(limits_of(dtype), reduction_code(reduction), *given)
    objective = objective_of(shape, dtype, target, weight, sample_weight, options)
    loss_dtype = result_dtype(W.dtype) if loss_dtype is None else loss_dtype
    return backend.linear_loss(LinearLossCall(X, W, b, objective, dW, db and b is not None, dX, loss_dtype))
