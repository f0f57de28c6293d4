"""The way from scikit-learn's `LogisticRegression`, whose arguments are understood, and the way back to it."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Hidden, Interval, StrOptions

CONSTRAINTS: dict[str, list[Any]] = {
    "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet"}), None, Hidden(StrOptions({"none", "deprecated"}))],
    "solver": [StrOptions({"auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"})],
    "dual": ["boolean"],
    "multi_class": [StrOptions({"auto", "multinomial", "ovr"}), Hidden(StrOptions({"deprecated"}))],
    "intercept_scaling": [Interval(Real, 0, None, closed="neither")],
    "n_jobs": [None, Integral],
}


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
    """Most of these arguments only choose a route to the optimum. Refuse or report those that change the objective."""
    if n_classes > 2 and (
        model.multi_class == "ovr" or (model.solver == "liblinear" and model.multi_class != "multinomial")
    ):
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
    if model.solver == "liblinear" and model.fit_intercept:
        warnings.warn(
            "solver='liblinear' would penalise the intercept, by way of intercept_scaling. Here it is not penalised, "
            "as with scikit-learn's other solvers; leave solver out to silence this",
            stacklevel=6,
        )


def logistic_regression(C: float, l1_ratio: float, shared: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """An estimator with these fitted attributes, and the parameters that would fit them again."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=C, **shared)
    if l1_ratio and np.isfinite(C):
        # Before scikit-learn 1.8, `l1_ratio` needs the penalty to be named.
        named = {"penalty": "elasticnet"} if model.get_params().get("penalty") == "l2" else {}
        model.set_params(l1_ratio=l1_ratio, solver="saga", **named)
    vars(model).update(fitted)
    return model
