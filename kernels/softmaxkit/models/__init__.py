"""Private: the estimators, which `softmaxkit` exports."""

import sys

from ._load import load
from ._regression import SoftmaxRegression
from ._regression_cv import SoftmaxRegressionCV
from ._sgd import SoftmaxSGD
from .data import _moments
from .storage import _version1

__all__ = ["SoftmaxRegression", "SoftmaxRegressionCV", "SoftmaxSGD", "load"]

# Pickles from version 0.1.0 name these two modules.
sys.modules[f"{__name__}._moments"], sys.modules[f"{__name__}._stream"] = _moments, _version1
