"""Fast, accurate softmax, cross-entropy and SGD kernels.

The names in `__all__`, the estimators and `softmaxkit.torch` are the public interface. The rest is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .api import _epoch, _linear, _loss, _rows, _sample, _update
from .api._epoch import *  # noqa: F403
from .api._linear import *  # noqa: F403
from .api._loss import *  # noqa: F403
from .api._rows import *  # noqa: F403
from .api._sample import *  # noqa: F403
from .api._update import *  # noqa: F403
from .api._warmup import warmup
from .cpu._numba import COMPILER_LOCK as _COMPILER_LOCK

if TYPE_CHECKING:
    from .models import SoftmaxRegression as SoftmaxRegression
    from .models import SoftmaxRegressionCV as SoftmaxRegressionCV
    from .models import SoftmaxSGD as SoftmaxSGD
    from .models import load as load

__version__ = "0.2.0"

# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = ["warmup"]
__all__ += _linear.__all__
__all__ += _loss.__all__
__all__ += _rows.__all__
__all__ += _sample.__all__
__all__ += _update.__all__
__all__ += _epoch.__all__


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
