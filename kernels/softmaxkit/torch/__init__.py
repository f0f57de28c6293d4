"""softmaxkit's kernels on PyTorch tensors, with autograd, on the CPU and on CUDA.

The class axis is the last by default, whereas `torch.nn.functional.cross_entropy` takes the second.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "softmaxkit.torch needs PyTorch: pip install 'softmaxkit[torch]'", name="torch"
    ) from error

from ._functions import cross_entropy, linear_cross_entropy, log_softmax, softmax

__all__ = ["cross_entropy", "linear_cross_entropy", "log_softmax", "softmax"]
