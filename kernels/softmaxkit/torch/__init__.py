"""softmaxkit's kernels on PyTorch tensors, with autograd, on the CPU and on CUDA.

The class axis is the last by default. `softmaxkit.torch.functional` has torch's own signatures and class axis.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "softmaxkit.torch needs PyTorch, which the extra softmaxkit[torch] brings: pip install torch", name="torch"
    ) from error

from . import _rows, _scripting
from . import functional as functional
from ._head import linear_kl_divergence, linear_log_probs
from ._losses import cross_entropy, kl_divergence, linear_cross_entropy
from ._modules import CrossEntropyLoss, LinearCrossEntropyLoss
from ._rows import *  # noqa: F403
from ._sampling import sample
from ._sgd import SGD

__all__ = [
    "SGD",
    "CrossEntropyLoss",
    "LinearCrossEntropyLoss",
    "cross_entropy",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_kl_divergence",
    "linear_log_probs",
    "sample",
]
__all__ += _rows.__all__

for _name in __all__:
    if not isinstance(globals()[_name], type):
        _scripting.refuse_scripting(globals()[_name])
