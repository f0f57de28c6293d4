"""The names of X's columns. The rules and the messages are scikit-learn's, whose own check knows fewer tables."""

import warnings
from typing import Any

import numpy as np

from ._blocks import Array
from ._containers import column_names

_MOST_LISTED = 5


def feature_names(X: Any) -> Array | None:
    """Only strings count as names."""
    names = column_names(X) or []
    n_strings = sum(isinstance(name, str) for name in names)
    if 0 < n_strings < len(names):
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Write X.columns = X.columns.astype(str)"
        )
    return np.array(names, object) if n_strings else None


def check_same(names: Array | None, fitted: Any, estimator: str) -> None:
    if names is None or fitted is None:
        if names is not None:
            warnings.warn(f"X has feature names, but {estimator} was fitted without feature names", stacklevel=5)
        if fitted is not None:
            message = f"X does not have valid feature names, but {estimator} was fitted with feature names"
            warnings.warn(message, stacklevel=5)
    elif names.tolist() != list(fitted):
        differences = _listed("unseen at fit time", set(names) - set(fitted))
        differences += _listed("seen at fit time, yet now missing", set(fitted) - set(names))
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + (differences or "Feature names must be in the same order as they were in fit.\n")
        )


def _listed(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED)
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
