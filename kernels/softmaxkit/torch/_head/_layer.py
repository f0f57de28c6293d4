"""One head's share of the loop over slabs: its scores, and the sums that become its gradients.

A bfloat16 product rounds its result. The label's score and the label's term of each gradient matter most, and cost
only D operations a row, so they are computed in float32 beside the products.
"""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from .._arguments import cast
from ._call import Head
from ._products import BFloat16Products, WideProducts, allocate, converted

# Rows of X: a range of them, or their numbers.
Rows: TypeAlias = slice | Tensor


class Layer:
    def __init__(self, head: Head, product_dtype: torch.dtype, slab_rows: int, strip_rows: int) -> None:
        self.X, self.W, self.b = head
        self.rounds = product_dtype == torch.bfloat16
        self.dtype = torch.float32 if self.rounds else product_dtype
        self.products = BFloat16Products(self.W, self.b) if self.rounds else WideProducts(self.W, self.b, self.dtype)
        self.slab = allocate((slab_rows, len(self.W)), product_dtype)
        self.wide_strip = allocate((strip_rows * self.rounds, len(self.W)), self.dtype)

    def features(self, rows: Rows) -> Tensor:
        return converted(self.X[rows], self.products.dtype)

    def fill_slab(self, rows: Rows) -> None:
        X = self.features(rows)
        self.products.scores(X, self.slab[: len(X)])

    def strip(self, within: slice, rows: Rows, labels: Tensor | None) -> Tensor:
        """The scores `within` the slab, in the dtype that is computed in."""
        z = self.slab[within]
        if not self.rounds:
            return z
        z = self.wide_strip[: len(z)].copy_(z)
        if labels is not None:
            at_label = self.weights_of(labels).mul_(cast(self.X[rows], self.dtype)).sum(1)
            z.scatter_(1, labels[:, None], (at_label if self.b is None else at_label.add_(self.b[labels]))[:, None])
        return z

    def weights_of(self, labels: Tensor) -> Tensor:
        return cast(self.W.index_select(0, labels), self.dtype)


class LayerGradients:
    """Sums over the slabs, which are never rounded to 16 bits. Those that are not `wanted` are None.

    If there is only one slab and no factor is to come, the `dW` of a bfloat16 product is `final` and needs no sum.
    """

    def __init__(self, layer: Layer, wanted: Sequence[bool], final: bool) -> None:
        self.layer, self.wants_dW, self.final = layer, wanted[1], final and layer.rounds
        self.at_labels: list[tuple[Tensor, Tensor]] = []
        self.dX, self.dW, self.db = (
            allocate(tensor.shape, layer.dtype, zeroed=True) if tensor is not None and flag else None
            for tensor, flag in ((layer.X, wanted[0]), (layer.W, wanted[1] and not self.final), (layer.b, wanted[2]))
        )

    def take_strip(self, G: Tensor, within: slice, labels: Tensor | None) -> None:
        """Put the gradient with respect to a strip's scores in their place in the slab."""
        if self.db is not None:
            self.db += G.sum(0)
        if not self.layer.rounds:
            return
        if labels is not None and not self.final:
            self.at_labels.append((labels, G.gather(1, labels[:, None])))
            G.scatter_(1, labels[:, None], 0.0)
        self.layer.slab[within] = G

    def take_slab(self, n_rows: int, rows: Rows) -> None:
        layer, products = self.layer, self.layer.products
        if self.at_labels:
            labels, at_label = map(torch.cat, zip(*self.at_labels, strict=True))
            self.at_labels.clear()
            if self.dX is not None:
                self.dX[rows] = layer.weights_of(labels).mul_(at_label)
            if self.dW is not None:
                self.dW.index_add_(0, labels, cast(layer.X[rows], layer.dtype) * at_label)
        G = layer.slab[:n_rows]
        if self.dX is not None:
            self.dX[rows] += products.input_gradient(G)
        if self.wants_dW and self.final and isinstance(products, BFloat16Products):
            self.dW = products.weight_gradient(G, layer.features(rows), layer.W.dtype)
        elif self.wants_dW:
            products.add_weight_gradient(G, layer.features(rows), self.dW)
