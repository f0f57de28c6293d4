"""The cross-entropy by the linear model's own kernel, which makes the three products itself."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import api
from ..._dtypes import FLOAT32, FLOAT64
from .._arguments import cast
from .._arrays import as_array, as_tensor
from .._criterion import Criterion
from .._gradients import Gradients
from .._loss_kernels import row_factors
from ._call import Call, Operands
from ._checks import check_call
from ._products import converted


class Fused:
    """The kernel sums over the rows as it goes, so a reduced loss always finds its gradients early."""

    is_early = True

    def __init__(self, call: Call, operands: Operands, wanted: Sequence[bool]) -> None:
        self.call, self.operands, self.criterion, self.wanted = call, operands, call.criterion, wanted
        self.X, self.W, self.b = operands[:3]
        # The kernel computes in W's dtype, and returns every gradient in it.
        self.dtype = call.product_dtype if self.W.is_cuda else call.dtype()

    def values(self) -> Tensor:
        return self._run(self.X, self.criterion, (False, False, False))[0]

    def gradients(self, upstream: Tensor | None) -> tuple[Tensor | None, Gradients]:
        """As those of `Slabs`, but there is a loss only without `upstream`."""
        if upstream is None or not upstream.ndim:
            loss, gradients = self._run(self.X, self.criterion, self.wanted)
            if upstream is None:
                return loss, gradients
            return None, [None if each is None else each.mul_(upstream) for each in gradients]
        factors = row_factors(upstream, self.criterion, upstream.shape).to(
            torch.promote_types(self.dtype, torch.float32)
        )
        finite = factors.isfinite()
        sizes, positive = torch.where(finite, factors.abs(), 1.0), finite & (factors >= 0)
        if positive.all():
            return None, self._of_weighted_sum(slice(None), sizes)
        return None, self._by_sign(sizes, {1: positive, -1: finite & ~positive, math.nan: ~finite})

    def _by_sign(self, sizes: Tensor, groups: dict[float, Tensor]) -> Gradients:
        """The kernel takes each row's factor as a sample weight, so the rows of each sign need a call of their own."""
        dtype = torch.promote_types(self.dtype, torch.float32)
        totals = [
            self.W.new_zeros(tensor.shape, dtype=dtype) if tensor is not None and flag else None
            for tensor, flag in zip((self.X, self.W, self.b), self.wanted, strict=False)
        ]
        for sign, rows in groups.items():
            gradients = self._of_weighted_sum(rows, sizes) if rows.any() else ()
            for i, (total, gradient) in enumerate(zip(totals, gradients, strict=False)):
                if total is None or gradient is None:
                    continue
                if i == 0:
                    total[rows] = cast(gradient, dtype).mul_(sign)
                else:
                    total.add_(gradient, alpha=sign)
        return totals

    def _of_weighted_sum(self, rows: slice | Tensor, sizes: Tensor) -> Gradients:
        target, weight, _, options, _ = self.criterion
        criterion = Criterion(target[rows], weight, sizes[rows], options._replace(reduction="sum"))
        return self._run(self.X[rows], criterion, self.wanted)[1]

    def _run(self, X: Tensor, criterion: Criterion, wanted: Sequence[bool]) -> tuple[Tensor, Gradients]:
        target, weight, sample_weight, options, l2 = criterion
        try:
            loss, dW, db, dX = api.linear_gradients(
                as_array(cast(X, self.dtype) if self.dtype == torch.bfloat16 else X),
                as_array(converted(self.W, self.dtype)),
                as_array(self.b),
                as_array(target),
                wanted=(FLOAT64 if self.dtype == torch.float64 else FLOAT32, wanted[1], wanted[2], wanted[0]),
                l2=l2,
                weight=as_array(weight),
                sample_weight=as_array(sample_weight),
                **options._asdict(),
            )
        except ValueError:
            # The kernel has seen the rows flattened, so the rules word the error.
            check_call(self.call, self.operands)
            raise
        return as_tensor(loss), [None if each is None else as_tensor(each) for each in (dX, dW, db)]
