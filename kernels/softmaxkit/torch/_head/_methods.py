"""Which of three methods computes a call, and when it finds the gradients.

A reduced loss finds them in the forward pass, so that no product is made twice, and the backward pass scales them.
Row values need each row's upstream gradient first, so their backward pass computes the scores again. Scores that
fit in one slab are kept until then instead.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import widened
from .._loss_kernels import rescale
from . import _one_slab
from ._call import Call, Finish, Gradients, Operands
from ._checks import check_call
from ._fused import Fused
from ._products import allocate, blocks, converted
from ._slabs import Slabs

# In multiplications. With fewer, the float32 kernel is done before the calls around bfloat16 products are.
LEAST_WORK_FOR_ONE_SLAB, LEAST_WORK_FOR_SLABS = 2**22, 2**27
# Converting a weight and its gradient for the float32 kernel takes as long as this many rows' products.
_ROWS_A_CONVERSION = 32


def start(call: Call, operands: Operands, wanted: Sequence[bool]) -> tuple[Tensor, Finish]:
    """The result, and what completes its gradients with the least work."""
    try:
        is_short = _may_round(call, operands, LEAST_WORK_FOR_ONE_SLAB) and call.is_reduced()
        if is_short and (started := _one_slab.if_it_fits(call, operands, wanted)):
            return started
        methods = [method_for(call, operands, wanted)]
        if not (methods[0].is_early and call.is_reduced() and True in wanted):
            # The method's slab is freed before the gradients are rounded.
            return methods[0].values(), lambda upstream: finished(methods.pop().gradients(upstream)[1], operands)
        loss, gradients = methods[0].gradients(None)
    except (IndexError, RuntimeError, TypeError, ValueError):
        # A kernel has seen the rows flattened, or only some of them, so the rules word the error.
        check_call(call, operands)
        raise
    assert loss is not None
    return loss, lambda upstream: finished(gradients, operands, upstream)


def method_for(call: Call, operands: Operands, wanted: Sequence[bool]) -> Fused | Slabs:
    is_plain = call.function == "cross_entropy" and operands.learned_temperature is None
    if is_plain and not _may_round(call, operands, LEAST_WORK_FOR_SLABS):
        return Fused(call, operands, wanted)
    check_call(call, operands)
    return Slabs(call, operands, wanted)


def _may_round(call: Call, operands: Operands, least_work: int) -> bool:
    """Whether it is a cross-entropy that gains by torch's bfloat16 products."""
    if call.product_dtype != torch.bfloat16 or call.function != "cross_entropy" or not operands.W.is_cpu:
        return False
    return call.criterion.l2 == 0 and operands.W.numel() * (operands.X.shape[0] + _ROWS_A_CONVERSION) >= least_work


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
