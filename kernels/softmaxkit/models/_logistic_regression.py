"""The way from scikit-learn's `LogisticRegression`, whose arguments are understood, and the way back to it."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._sklearn import Hidden, Interval, StrOptions

#: What `get_params()` gives for an argument that scikit-learn is retiring, and that the user left alone.
RETIRED = Hidden(StrOptions({"deprecated"}))
_SOLVERS = {"auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"}

CONSTRAINTS: dict[str, list[Any]] = {
    "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet"}), None, Hidden(StrOptions({"none", "deprecated"}))],
    "solver": [StrOptions(_SOLVERS)],
    "dual": ["boolean", RETIRED],
    "multi_class": [StrOptions({"auto", "multinomial", "ovr"}), RETIRED],
    "intercept_scaling": [Interval(Real, 0, None, closed="neither"), RETIRED],
    "n_jobs": [None, Integral],
}


def uses_alpha(C: Any, alpha: Any, default: float, names: str) -> bool:
    """Whether the penalty's strength was given as `alpha`, and not as its inverse. Both have the same default."""
    has_C, has_alpha = (
        not (value is None or isinstance(value, str) or (isinstance(value, Real) and value == default))
        for value in (C, alpha)
    )
    if has_C and has_alpha:
        raise ValueError(f"You must set either {names}, but not both: one is the inverse of the other")
    return alpha is not None and not has_C


def penalised_constant(model: Any) -> float | None:
    """liblinear has no intercept, but a further column of this value, whose weight is penalised like any other."""
    if model.solver != "liblinear" or not model.fit_intercept:
        return None
    return 1.0 if model.intercept_scaling == "deprecated" else float(model.intercept_scaling)


def is_unpenalised(penalty: str | None) -> bool:
    return penalty in (None, "none")


def l1_ratios_for(penalty: str | None, ratios: list[float] | None, name: str) -> list[float]:
    """A `penalty` that names the kind overrules the ratios, as in scikit-learn. `name` is their parameter's."""
    if penalty == "elasticnet" and ratios is None:
        raise ValueError(f"penalty='elasticnet' needs {name}, from 0 for an L2 penalty to 1 for L1")
    if penalty not in ("l1", "l2"):
        return [0.0] if ratios is None else ratios
    named = float(penalty == "l1")
    if ratios not in (None, [0.0], [named]):
        warnings.warn(f"{name} is ignored with penalty={penalty!r}; leave penalty out to use it", stacklevel=6)
    return [named]


def check_same_objective(model: Any, n_classes: int) -> None:
    """Most of these arguments only choose a route to the optimum. Refuse those that ask for a model not fitted here."""
    if n_classes > 2 and (model.multi_class == "ovr" or model.solver == "liblinear"):
        argument = "multi_class='ovr'" if model.multi_class == "ovr" else "solver='liblinear'"
        raise ValueError(
            f"{argument} asks for one model for each class. Write sklearn.multiclass.OneVsRestClassifier("
            f"{type(model).__name__}(...)) for that, or leave the argument out for one multinomial model"
        )
    if n_classes == 2 and model.multi_class == "multinomial":
        raise ValueError(
            "multi_class='multinomial' halves the L2 penalty of two classes. Leave it out, and write twice the C for "
            "the same L2 model"
        )


def logistic_regression(C: float, l1_ratio: float, shared: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """An estimator with these fitted attributes, and the parameters that would fit them again."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(**shared)
    defaults = model.get_params()
    # scikit-learn 1.10 retires C.
    model.set_params(**({"alpha": 1 / C} if "alpha" in defaults else {"C": C}))
    if l1_ratio and np.isfinite(C):
        # Before scikit-learn 1.8, `l1_ratio` needs the penalty to be named.
        if defaults.get("penalty") == "l2":
            model.set_params(penalty="l1" if l1_ratio == 1 else "elasticnet")
        model.set_params(solver="saga", l1_ratio=None if getattr(model, "penalty", None) == "l1" else l1_ratio)
    vars(model).update(fitted)
    return model
