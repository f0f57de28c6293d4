"""softmaxkit's kernels on PyTorch tensors, with autograd, on the CPU and on CUDA.

The class axis is the last by default, whereas `torch.nn.functional.cross_entropy` takes the second.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "softmaxkit.torch needs PyTorch, which the extra softmaxkit[torch] brings: pip install torch", name="torch"
    ) from error

from ._losses import cross_entropy, kl_divergence, linear_cross_entropy
from ._modules import CrossEntropyLoss, LinearCrossEntropyLoss
from ._rows import entropy, log_softmax, logsumexp, softmax
from ._sampling import sample

__all__ = [
    "CrossEntropyLoss",
    "LinearCrossEntropyLoss",
    "cross_entropy",
    "entropy",
    "kl_divergence",
    "linear_cross_entropy",
    "log_softmax",
    "logsumexp",
    "sample",
    "softmax",
]
