"""The way from scikit-learn's `SGDClassifier`: which of its arguments are understood, and why the others are not."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from ._sklearn import Interval, InvalidParameterError, StrOptions
from .data._blocks import Array
from .solvers._binary import as_published

CONSTRAINTS: dict[str, list[Any]] = {
    "loss": [StrOptions({"log_loss"})],
    "penalty": [StrOptions({"l2", "l1", "elasticnet"}), None],
    "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
    "power_t": [Interval(Real, 0, None, closed="left")],
    "average": [Interval(Integral, 0, None, closed="left"), "boolean"],
    "warm_start": ["boolean"],
    "epsilon": [Interval(Real, 0, None, closed="left")],
    "n_jobs": [None, Integral],
}
_OTHER_LOSSES = (
    "hinge", "squared_hinge", "modified_huber", "perceptron", "squared_error", "huber", "epsilon_insensitive",
    "squared_epsilon_insensitive",
)  # fmt: skip


def refuse_other_models(model: Any) -> None:
    """Name what to write for each argument that `SGDClassifier` takes and `SoftmaxSGD` cannot honour."""

    def is_among(name: str, *options: str) -> bool:
        return isinstance(value := getattr(model, name), str) and value in options

    def refusal(name: str, reason: str) -> InvalidParameterError:
        return InvalidParameterError(
            f"The {name!r} parameter of {type(model).__name__} cannot be {getattr(model, name)!r}: {reason}"
        )

    if is_among("alpha", "log_loss", *_OTHER_LOSSES):
        raise refusal("alpha", f"it is the first argument, where SGDClassifier has loss. Write loss={model.alpha!r}")
    if is_among("loss", *_OTHER_LOSSES):
        raise refusal("loss", "a softmax model has only the log loss. Write loss='log_loss', or keep SGDClassifier")
    if is_among("learning_rate", "pa1", "pa2"):
        raise refusal("learning_rate", "those steps belong to the hinge loss. Leave it out, or keep SGDClassifier")
    if is_among("penalty", "elasticnet") and model.l1_ratio is None:
        raise refusal("l1_ratio", "l1_ratio must be set when penalty is 'elasticnet'")
    if is_among("penalty", "l1") or (is_among("penalty", "elasticnet") and model.l1_ratio != 0):
        raise refusal(
            "penalty",
            "its steps take only an L2 penalty. For the same objective with exact zeros, write SoftmaxRegression("
            f"C=1 / (alpha * len(y)), l1_ratio={1 if model.penalty == 'l1' else model.l1_ratio}). For a stream, write "
            "penalty='l2'",
        )
    if isinstance(model.eta0, Real) and model.eta0 == 0 and not is_among("learning_rate", "optimal"):
        raise refusal("eta0", "eta0 must be > 0. Leave it out, and it is derived from the data")


def initial(name: str, given: Any, default: Array) -> Array:
    """`coef_init` or `intercept_init` in the shape of `default`. Two classes may have one row, flat or not, or two."""
    if given is None:
        return default
    values = np.array(given.toarray() if hasattr(given, "toarray") else given, np.float64, ndmin=default.ndim)
    if len(default) == 1 and values.shape == (2, *default.shape[1:]):
        values = as_published(values)
    if values.shape != default.shape:
        raise ValueError(f"Provided {name} does not match dataset: its shape is {values.shape}, not {default.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite")
    return values
