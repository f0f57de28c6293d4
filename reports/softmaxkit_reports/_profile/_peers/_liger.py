"""Liger's Triton kernels, on a GPU. They run through autograd."""

from dataclasses import replace

from liger_kernel.transformers import functional as liger

from ..._operations._workloads import Inputs
from ._forms import Forms, Table, suited
from ._torch import bind

_FUNCTIONS: Table = {
    "softmax": lambda x: liger.liger_softmax(x),
    "cross_entropy": lambda x, target: liger.liger_cross_entropy(x, target),
    "linear_cross_entropy": lambda X, W, b, target: liger.liger_fused_linear_cross_entropy(X, W, target, bias=b),
}


def forms(op: str, inputs: Inputs) -> Forms:
    for label, function, own in suited(_FUNCTIONS, op, inputs):
        # Its loss may write the gradient over the logits.
        yield label, bind(function, replace(own, args=(own.args[0].clone(), *own.args[1:])))
