"""Softmax regression in plain NumPy, written to be read.

The functions have softmaxkit's signatures and compute in the precision they are given, so
long double input makes them the oracle for float32 and float64 kernels. To learn the model, start
with `softmaxkit_reference.textbook`, which has the same formulas without options.
"""

from ._backward import log_softmax_backward, softmax_backward
from ._divergence import kl_divergence, kl_divergence_grad
from ._head import linear_kl_divergence as linear_kl_divergence
from ._head import linear_kl_divergence_grad as linear_kl_divergence_grad
from ._head import linear_log_probs as linear_log_probs
from ._head import linear_log_probs_grad as linear_log_probs_grad
from ._linear import linear_cross_entropy, linear_cross_entropy_grad, linear_scores, predict, predict_proba
from ._loss import cross_entropy, cross_entropy_grad, one_hot
from ._sampling import sample
from ._sampling import sampling_distribution as sampling_distribution
from ._sgd import sgd_epoch, sgd_update
from ._softmax import entropy, log_softmax, logsumexp, softmax

# The functions that softmaxkit has too, which `sampling_distribution` and those of a language model's head are not.
__all__ = [
    "cross_entropy",
    "cross_entropy_grad",
    "entropy",
    "kl_divergence",
    "kl_divergence_grad",
    "linear_cross_entropy",
    "linear_cross_entropy_grad",
    "linear_scores",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "one_hot",
    "predict",
    "predict_proba",
    "sample",
    "sgd_epoch",
    "sgd_update",
    "softmax",
    "softmax_backward",
]
