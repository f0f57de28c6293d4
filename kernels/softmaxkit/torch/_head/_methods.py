"""Which of two methods computes a call, and when it finds the gradients.

A reduced loss finds them in the forward pass, so that no product is made twice, and the backward pass scales them.
Row values need each row's upstream gradient first, so their backward pass computes the scores again. Scores that
fit in one slab are kept until then instead.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import widened
from .._gradients import Gradients
from .._loss_kernels import rescale
from ._call import Call, Finish, Operands
from ._checks import check_call
from ._fused import Fused
from ._products import allocate, blocks, converted, gains_by_bfloat16
from ._slabs import Slabs

# In multiplications. With fewer, the float32 kernel is done before the loop over slabs has made its calls.
LEAST_WORK = 2**27


def start(call: Call, operands: Operands, wanted: Sequence[bool]) -> tuple[Tensor, Finish]:
    """The result, and what completes its gradients with the least work."""
    methods = [method_for(call, operands, wanted)]
    if methods[0].is_early and True in wanted and call.is_reduced():
        loss, gradients = methods[0].gradients(None)
        assert loss is not None
        return loss, lambda upstream: finished(gradients, operands, upstream)
    # The method's slab is freed before the gradients are rounded.
    return methods[0].values(), lambda upstream: finished(methods.pop().gradients(upstream)[1], operands)


def method_for(call: Call, operands: Operands, wanted: Sequence[bool]) -> Fused | Slabs:
    if call.function == "cross_entropy" and operands.learned_temperature is None:
        may_round = call.product_dtype == torch.bfloat16 and operands.W.is_cpu and call.criterion.l2 == 0
        if not (may_round and gains_by_bfloat16(operands.W, operands.X.shape[0], LEAST_WORK)):
            return Fused(call, operands, wanted)
    check_call(call, operands)
    return Slabs(call, operands, wanted)


def finished(gradients: Gradients, operands: Operands, factor: Tensor | None = None) -> Gradients:
    """Multiplied by a 0-d `factor`, and only then rounded to the operands' dtypes. This overwrites `gradients`."""
    if factor is not None and factor.is_cpu and factor.item() == 1:
        factor = None
    return [
        None if gradient is None or operand is None else _finished(gradient, operand.dtype, factor)
        for gradient, operand in zip(gradients, operands, strict=False)
    ]


def _finished(gradient: Tensor, dtype: torch.dtype, factor: Tensor | None) -> Tensor:
    if factor is None:
        return converted(gradient, dtype)
    if gradient.dtype == dtype or gradient.ndim < 2 or gradient.is_cuda:
        return converted(
            rescale(converted(gradient, torch.promote_types(gradient.dtype, dtype)), widened(factor)), dtype
        )
    result = allocate(gradient.shape, dtype)
    for block in blocks(gradient):
        result[block] = gradient[block].mul_(factor)
    return result
