"""The border with scikit-learn: the only module that imports its private names.

They declare and check constructor parameters, for which scikit-learn has no public interface. Its estimator checks,
and users' code, expect exactly the error that they raise.
"""

import copy
import inspect
from typing import Any

from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    InvalidParameterError,
    Options,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = ["Hidden", "Interval", "InvalidParameterError", "Options", "StrOptions", "validate_parameter_constraints"]


def told_the_classes(scorer: Any, classes: Any) -> Any:
    """A scorer whose metric knows every class, though a fold may lack some, and that the second of two is positive.

    Only the private attributes of what `make_scorer` returns say which arguments its metric takes.
    """
    if not hasattr(scorer, "_score_func"):
        return scorer
    facts = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    taken, told = inspect.signature(scorer._score_func).parameters, copy.copy(scorer)
    told._kwargs = {name: value for name, value in facts.items() if name in taken} | scorer._kwargs
    return told
