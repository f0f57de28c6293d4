"""The short way for a reduced cross-entropy whose bfloat16 scores fit in one slab.

The kernel overwrites the scores with their gradient, and the other two products wait for the upstream gradient.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._arrays import as_array
from .._criterion import Criterion
from ._call import Call, Finish, Gradients, Operands
from ._checks import check_call
from ._products import BFloat16Products, allocate, converted
from ._slabs import fits_one_slab
from ._strips import cross_entropy
from ._weights import counted_row_numbers


def if_it_fits(call: Call, operands: Operands, wanted: Sequence[bool]) -> tuple[Tensor, Finish] | None:
    X, W, b, *_, learned_temperature = operands
    target, weight, sample_weight, options, _ = criterion = call.criterion
    n_rows, n_classes = X.shape[0], W.shape[0]
    is_simple = target.dtype == torch.int64 and weight is None and sample_weight is None and target.shape == (n_rows,)
    # A bad call of this form makes a product or the kernel fail, so it can do without the rules' time.
    has_plain_shapes = n_classes > 1 and (b is None or b.shape == (n_classes,))
    if not (is_simple and has_plain_shapes and X.is_floating_point() and type(options.ignore_index) is int):
        check_call(call, operands)
    is_whole = is_simple and not np.count_nonzero(as_array(target) == options.ignore_index)
    counted = None if is_whole else counted_row_numbers(criterion)
    n_counted = n_rows if counted is None else len(counted)
    if learned_temperature is not None or not n_counted or not fits_one_slab(call, operands, wanted, n_counted):
        return None
    if counted is not None:
        X, target = X.index_select(0, counted), target.index_select(0, counted)
        sample_weight = None if sample_weight is None else sample_weight.index_select(0, counted)

    X, products, G = (
        converted(X, torch.bfloat16),
        BFloat16Products(W, b),
        allocate((n_counted, n_classes), torch.bfloat16),
    )
    products.write_scores(X, G)
    # The mean's factor joins the upstream one, since rounding it with each label's −1 would bias every row alike.
    divisor = n_counted if options.reduction == "mean" and weight is None and sample_weight is None else 1
    options = options if divisor == 1 else options._replace(reduction="sum")
    loss = float(cross_entropy(G, Criterion(target, weight, sample_weight, options), gradient=True in wanted)) / divisor
    if divisor != 1 and math.isinf(loss):
        return None

    def finish(upstream: Tensor) -> Gradients:
        factor = upstream.item() / divisor
        dX = products.input_gradient(G, factor) if wanted[0] else None
        if dX is not None and counted is not None:
            dX = allocate(operands.X.shape, dX.dtype, zeroed=True).index_copy_(0, counted, dX)
        dW = products.weight_gradient(G, X, W.dtype, factor) if wanted[1] else None
        return dX, dW, products.bias_gradient(G, factor) if wanted[2] else None

    return torch.scalar_tensor(loss, dtype=torch.float32, device=W.device), finish
