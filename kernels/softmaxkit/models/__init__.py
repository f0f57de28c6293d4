"""Private: the estimators, which `softmaxkit` exports."""

from ._load import load
from ._regression import SoftmaxRegression
from ._sgd import SoftmaxSGD

__all__ = ["SoftmaxRegression", "SoftmaxSGD", "load"]
