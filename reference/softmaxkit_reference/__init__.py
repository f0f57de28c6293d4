"""Softmax regression in plain NumPy, written to be read.

The functions have softmaxkit's signatures and compute in the precision they are given, so
long double input makes them the oracle for float32 and float64 kernels.
"""

from ._linear import linear_cross_entropy, linear_cross_entropy_grad, linear_scores, predict, predict_proba
from ._loss import cross_entropy, cross_entropy_grad, one_hot
from ._sgd import sgd_epoch, sgd_update
from ._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "cross_entropy",
    "cross_entropy_grad",
    "linear_cross_entropy",
    "linear_cross_entropy_grad",
    "linear_scores",
    "log_softmax",
    "logsumexp",
    "one_hot",
    "predict",
    "predict_proba",
    "sgd_epoch",
    "sgd_update",
    "softmax",
]
