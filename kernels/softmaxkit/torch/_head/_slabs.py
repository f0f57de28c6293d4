"""The loop over slabs, which can serve every function on the CPU."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._composed_losses import denominator
from .._criterion import Criterion
from .._gradients import Gradients
from . import _strips
from ._call import Call, Operands
from ._layer import Layer, LayerGradients, Rows
from ._products import allocate, rows_in_cache
from ._weights import counted_row_numbers, unreduced

SLAB_BYTES = 2**25
# What a row's features and their gradient take while they are gathered and converted.
_BYTES_A_FEATURE = 8


def fits_one_slab(scores_bytes: int, n_weights: int, sums_bytes: int) -> bool:
    """With many slabs, a bfloat16 product's dW is summed in float32. One slab may take the memory of those sums too."""
    return scores_bytes <= _slab_bytes(n_weights, sums_bytes) + sums_bytes


def _slab_bytes(n_weights: int, sums_bytes: int) -> int:
    """Each slab costs passes over W and the sums, which take as long as dozens of rows do. So it grows with them."""
    return max(SLAB_BYTES, min(n_weights, 4 * SLAB_BYTES), sums_bytes // 2)


def _slab_rows(call: Call, operands: Operands, wanted: Sequence[bool], n_rows: int) -> int:
    scores_bytes = features_bytes = sums_bytes = 0
    for (_, W, _), dtype, wants_dW in zip(operands.heads(), call.product_dtypes(), wanted[1::3], strict=False):
        scores_bytes += len(W) * dtype.itemsize
        features_bytes += W.shape[1] * _BYTES_A_FEATURE
        sums_bytes += 4 * W.numel() if wants_dW and dtype == torch.bfloat16 else 0
    if fits_one_slab(n_rows * scores_bytes, operands.W.numel(), sums_bytes):
        return max(n_rows, 1)
    height = max(_slab_bytes(operands.W.numel(), sums_bytes) // (scores_bytes + features_bytes), 1)
    # Whole register tiles of the products.
    return height - height % 32 or height


class _Strip(NamedTuple):
    within: slice
    rows: Rows
    criterion: Criterion
    labels: Tensor | None
    scores: list[Tensor]


class Slabs:
    """One call's rows that count, in slabs. `values` leaves the first slab's scores behind for `gradients`."""

    def __init__(self, call: Call, operands: Operands, wanted: Sequence[bool]) -> None:
        self.call, self.operands, self.wanted, self.dtype = call, operands, wanted, call.dtype()
        criterion = unreduced(call.criterion, self._blank_values()[0], len(operands.W))
        self.counted = counted_row_numbers(criterion)
        self.n_counted = len(operands.X if self.counted is None else self.counted)
        self.shares, self.divisor = self._shares(criterion)
        options = criterion.options._replace(z_loss=float(criterion.options.z_loss))
        self.criterion = criterion._replace(sample_weight=None, options=options)
        self.height = _slab_rows(call, operands, wanted, self.n_counted)
        # With many slabs, a reduced loss finds its gradients in the forward pass.
        self.is_early = self.n_counted > self.height
        # Enough rows to share among the threads, and to repay the calls.
        widest = max(max(head.W.shape) for head in operands.heads())
        self.strip_height = min(max(rows_in_cache(widest), 2 * torch.get_num_threads()), self.height)
        self.layers = [
            Layer(head, dtype, self.height, self.strip_height)
            for head, dtype in zip(operands.heads(), call.product_dtypes(), strict=True)
        ]
        self.starts, self.held = range(0, self.n_counted, self.height), -1

    def values(self) -> Tensor:
        values = self._blank_values()
        for start in reversed(self.starts):
            for strip in self._strips(start):
                values[:, strip.rows] = _strips.values(strip.scores, strip.criterion, self.call.entropy)
        return self._result(values)

    def gradients(self, upstream: Tensor | None) -> tuple[Tensor, Gradients]:
        """The loss, and each operand's gradient, not yet in the operand's dtype. Without `upstream` it is 1."""
        values, factors, of_temperature = self._blank_values(), self._factors(upstream), 0.0
        final = upstream is not None and len(self.starts) == 1
        sums = [LayerGradients(layer, self.wanted[3 * i : 3 * i + 3], final) for i, layer in enumerate(self.layers)]
        trained = [i for i in range(len(sums)) if any(self.wanted[3 * i : 3 * i + 3])]
        spares = allocate((2, self.strip_height, len(self.operands.W)), self.dtype)
        for start in self.starts:
            for strip in self._strips(start):
                values[0, strip.rows], part = _strips.differentiate(
                    strip.scores,
                    strip.criterion,
                    factors[:, strip.rows],
                    spares[:, : len(strip.scores[0])],
                    teacher=1 in trained,
                    temperature=self.wanted[-1],
                )
                of_temperature += part
                for i in trained:
                    sums[i].take_strip(strip.scores[i], strip.within, strip.labels)
            self.held, n_rows = -1, min(self.height, self.n_counted - start)
            for i in trained:
                sums[i].take_slab(n_rows, self._rows(start, n_rows))

        gradients = [gradient for each in sums for gradient in (each.dX, each.dW, each.db)]
        gradients += [None] * (6 - len(gradients))
        gradients.append(values.new_tensor(of_temperature) if self.wanted[-1] else None)
        return self._result(values), gradients

    def _strips(self, start: int) -> Iterator[_Strip]:
        n_rows, target = min(self.height, self.n_counted - start), self.criterion.target
        if self.held != start:
            for layer in self.layers:
                layer.fill_slab(self._rows(start, n_rows))
            self.held = start
        for first in range(0, n_rows, self.strip_height):
            length = min(self.strip_height, n_rows - first)
            within, rows = slice(first, first + length), self._rows(start + first, length)
            criterion = self.criterion._replace(target=target[rows])
            labels = criterion.target.long() if target.ndim == 1 and len(self.layers) == 1 else None
            yield _Strip(within, rows, criterion, labels, [layer.strip(within, rows, labels) for layer in self.layers])

    def _rows(self, start: int, length: int) -> Rows:
        return slice(start, start + length) if self.counted is None else self.counted[start : start + length]

    def _shares(self, criterion: Criterion) -> tuple[Tensor, float]:
        """Each row's multiple of its loss in the result, in float64, and the mean's denominator."""
        shares, rows = (
            self.operands.X.new_zeros(len(self.operands.X), dtype=torch.float64),
            self._rows(0, self.n_counted),
        )
        divisor = denominator(criterion, shares).item() if self.call.criterion.options.reduction == "mean" else 1.0
        if divisor:
            weights = 1.0 if criterion.sample_weight is None else criterion.sample_weight[rows].double()
            shares[rows] = weights / divisor
        return shares, divisor

    def _blank_values(self) -> Tensor:
        return self.operands.X.new_zeros((1 + self.call.entropy, len(self.operands.X)), dtype=self.dtype)

    def _factors(self, upstream: Tensor | None) -> Tensor:
        """What multiplies each of the values in the gradient."""
        factors = self.shares if upstream is None else self.shares * upstream
        return factors.to(self.dtype).reshape(1 + self.call.entropy, len(self.shares))

    def _result(self, values: Tensor) -> Tensor:
        if self.call.entropy:
            return values
        losses = values[0] * self.shares
        if self.call.is_reduced():
            losses = losses.sum() if self.divisor else losses.new_tensor(math.nan)
        return losses.to(self.dtype)
