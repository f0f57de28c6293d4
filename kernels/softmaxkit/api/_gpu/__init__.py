"""The public functions for arrays on a GPU: check, allocate in the caller's library, and launch the CUDA kernels."""

from ._arrays import to_device, to_host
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
    "to_device",
    "to_host",
]
