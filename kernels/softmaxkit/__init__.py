"""Fast, accurate softmax, cross-entropy and SGD kernels.

The names in `__all__`, the estimators and `softmaxkit.torch` are the public interface. The rest is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .api import jitted  # noqa: F401  (registers the public names with Numba)
from .api._linear import linear_cross_entropy, linear_cross_entropy_grad, linear_scores, predict, predict_proba
from .api._loss import cross_entropy, cross_entropy_grad, kl_divergence, kl_divergence_grad, one_hot
from .api._rows import entropy, log_softmax, log_softmax_backward, logsumexp, softmax, softmax_backward
from .api._sample import sample
from .api._sgd import sgd_epoch, sgd_update
from .api._warmup import warmup
from .cpu._numba import COMPILER_LOCK as _COMPILER_LOCK

if TYPE_CHECKING:
    from .models import SoftmaxRegression as SoftmaxRegression
    from .models import SoftmaxRegressionCV as SoftmaxRegressionCV
    from .models import SoftmaxSGD as SoftmaxSGD
    from .models import load as load

__version__ = "0.1.0"

# The estimators are left out, so that `import *` works without scikit-learn.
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
    "warmup",
]


def __getattr__(name: str) -> Any:
    """Load what needs scikit-learn or torch on first use."""
    if name == "torch":
        return _load(".torch")
    if name not in ("SoftmaxRegression", "SoftmaxRegressionCV", "SoftmaxSGD", "load"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(_load(".models"), name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"softmaxkit.{name} needs {error.name}, from softmaxkit[sklearn]: in a clone, pip install '.[sklearn]'"
        ) from error


def _load(module: str) -> Any:
    # A fork waits for this lock, so no child inherits half an import.
    with _COMPILER_LOCK:
        return importlib.import_module(module, __name__)
