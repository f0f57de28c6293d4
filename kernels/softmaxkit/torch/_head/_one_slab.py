"""The short way for the usual call: a reduced cross-entropy against labels, whose bfloat16 scores fit in one slab.

The kernel overwrites the scores with their gradient, and the other two products wait for the upstream gradient.
Those products are the ones that torch's own code makes, so with few rows or classes every call beside them counts.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, bfloat16

from .._arguments import are_plain, savable
from .._arrays import as_array
from .._criterion import Criterion
from .._routes import is_final, is_inspected, must_dispatch
from .._torch import direct_apply
from . import _composed
from ._call import Call, Operands
from ._products import CPU, BFloat16Products, allocate, converted, gains_by_bfloat16
from ._slabs import fits_one_slab
from ._strips import cross_entropy

# In multiplications. With fewer, the float32 kernel is done before the calls around torch's products are.
LEAST_WORK = 2**21


def loss_if_usual(X: Tensor, W: Tensor, b: Tensor | None, criterion: Criterion, dtype: torch.dtype) -> Tensor | None:
    """For a call that may have bfloat16 products on the CPU. None leaves it, or its error, to the general way."""
    labels, weight, sample_weight, options, l2 = criterion
    if must_dispatch() or is_inspected(W) or weight is not None or sample_weight is not None:
        return None
    if not (are_plain(l2, *options) and l2 == 0 and options.reduction != "none"):
        return None
    if labels.dtype != torch.int64 or not (labels.is_cpu and X.is_cpu and X.is_floating_point() and W.ndim == 2):
        return None
    n_rows, n_classes = X.shape[0], W.shape[0]
    if labels.shape != (n_rows,) or n_classes < 2 or (b is not None and b.shape != (n_classes,)):
        return None
    try:
        array, counted = as_array(labels), None
        if np.count_nonzero(is_ignored := array == options.ignore_index):
            array, counted = array[~is_ignored], torch.from_numpy(np.flatnonzero(~is_ignored))
        n_rows, n_weights, recording = len(array), W.numel(), torch.is_grad_enabled()
        fits = fits_one_slab(2 * n_rows * n_classes, n_weights, 4 * n_weights * (recording and W.requires_grad))
        if n_rows and fits and gains_by_bfloat16(W, n_rows, LEAST_WORK):
            return _apply(X, W, b, (criterion, dtype, array, counted, recording))
    except (OverflowError, RuntimeError, TypeError, ValueError):
        pass
    return None


class _OneSlab(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Tensor, W: Tensor, b: Tensor | None, call: tuple[Any, ...]) -> Tensor:
        criterion, dtype, labels, counted, recording = call
        features = converted(X if counted is None else X.index_select(0, counted), bfloat16)
        products, options = BFloat16Products(W, b), criterion.options
        G = products.scores(features)
        # The mean's factor joins the upstream one, since rounding it with each label's −1 would bias every row alike.
        # A power of two is exact, and spares the products a factor.
        divisor = 1
        if options.reduction == "mean" and len(labels).bit_count() > 1:
            divisor, options = len(labels), options._replace(reduction="sum")
        is_trained = recording and True in ctx.needs_input_grad
        total = float(cross_entropy(G, labels, options, gradient=is_trained))
        if math.isinf(total) and divisor != 1:
            raise OverflowError("the mean may be finite, although the sum is not")
        if is_trained:
            ctx.call = criterion.options, dtype, counted, divisor
            ctx.save_for_backward(*map(savable, (X, W, b, criterion.target, features, products.W)), G)
        return torch.scalar_tensor(total / divisor, dtype=dtype, device=CPU)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (X, W, b, labels, features, weights, G), (options, dtype, counted, divisor) = ctx.saved_tensors, ctx.call
        wanted = ctx.needs_input_grad[:3]
        if not is_final(upstream):
            call = Call(Criterion(labels, None, None, options), "cross_entropy", labels.shape, dtype, bfloat16)
            return *_composed.gradients(call, Operands(X, W, b), wanted, upstream), None
        products, factor = BFloat16Products(weights, None), upstream.item() / divisor
        dX = products.input_gradient(G, factor) if wanted[0] else None
        if dX is not None and counted is not None:
            dX = allocate(X.shape, bfloat16, zeroed=True).index_copy_(0, counted, dX)
        dW = products.weight_gradient(G, features, W.dtype, factor) if wanted[1] else None
        db = products.bias_gradient(G, factor) if wanted[2] else None
        return None if dX is None else converted(dX, X.dtype), dW, db, None


_apply = direct_apply(_OneSlab)
