"""Private: the estimators, which `softmaxkit` exports."""

import sys

from ._load import load
from ._regression import SoftmaxRegression
from ._sgd import SoftmaxSGD
from .data import _moments
from .solvers.sgd import _stream

__all__ = ["SoftmaxRegression", "SoftmaxSGD", "load"]

# Pickles from version 0.1.0 name these two modules.
sys.modules[f"{__name__}._moments"], sys.modules[f"{__name__}._stream"] = _moments, _stream
