"""Helpers for the tests of softmaxkit.torch."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import softmaxkit.torch as adapter

each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def assert_agree(actual, expected, inputs, **tolerances):
    """Equal values, and equal gradients under an upstream gradient of mixed signs."""
    assert_close(actual, expected, **tolerances)
    upstream = torch.linspace(-2, 3, actual.numel()).reshape(actual.shape).to(actual)
    assert_close(*(torch.autograd.grad(result, inputs, upstream) for result in (actual, expected)), **tolerances)


def every_function(X, W, b, target, number=0.25):
    """For `X` of shape (N, 4) and `W` of shape (3, 4). The first seven results depend on `X`, the rest on `W`."""
    where = torch.arange(4, device=X.device) != 2
    return (
        adapter.softmax(X, temperature=2 * number, where=where),
        adapter.log_softmax(X, 0),
        adapter.logsumexp(X, temperature=1 + number),
        adapter.entropy(X, where=where),
        adapter.cross_entropy(X, target, label_smoothing=number / 2, softcap=8 * number, z_loss=number / 4),
        adapter.cross_entropy(X, target, reduction="none"),
        adapter.kl_divergence(X, X.detach().flip(-1), temperature=3 * number),
        adapter.linear_cross_entropy(X, W, b, target, l2=number * 0.5),
        adapter.linear_cross_entropy(X.detach(), W, None, target),
        adapter.linear_cross_entropy(X, W, b, target, reduction="none", temperature=4 * number),
    )


class Traffic(TorchDispatchMode):
    """Counts the bytes that operators read and write in tensors of at least `size` elements."""

    def __init__(self, size):
        super().__init__()
        self.size, self.bytes = size, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **kwargs or {})
        if not operator.is_view:
            tensors = [each for each in tree_leaves((args, kwargs, results)) if isinstance(each, torch.Tensor)]
            self.bytes += sum(tensor.nbytes for tensor in tensors if tensor.numel() >= self.size)
        return results
