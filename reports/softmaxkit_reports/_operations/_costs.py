"""The least work that each operation needs, whoever does it."""

import operator
from dataclasses import replace
from typing import NamedTuple

from .._arrays import item_bytes
from .._results._records import Point
from ._workloads import SPARSE_ROW_ENTRIES, WITH_BACKWARD, attention_mask

_LABEL_BYTES, _INDEX_BYTES = 8, 4
# The fewest multiply-adds in an exponential, by the dtype's bytes: one or two reduce the argument, one scales the
# result, and the rest are a polynomial that a table of 32 powers of two has shortened.
_EXP_MULTIPLY_ADDS = {2: 3, 4: 5, 8: 9}


class Cost(NamedTuple):
    """Each byte counts once, as if every later pass over it were free."""

    read: int  # bytes that are only read
    written: int  # only written
    updated: int = 0  # read, then written in place
    flops: int = 0  # of the matrix products
    exp_flops: int = 0  # of the exponentials

    @property
    def bytes(self) -> int:
        return self.read + self.written + 2 * self.updated

    @property
    def working_set(self) -> int:
        return self.read + self.written + self.updated


def rows(point: Point, *, reads: int = 1, writes: int = 1, exps: int = 1, labels: bool = False) -> Cost:
    """The counts are of arrays of the point's shape."""
    n_rows, classes = point.shape
    entries, size = n_rows * classes, item_bytes(point.dtype)
    if point.variant == "soft":
        reads, labels = reads + 1, False
    if point.variant in WITH_BACKWARD:
        # A loss writes its gradient. Any other result is read again, with the gradient that reaches it.
        reads, writes = reads + 2 * writes, writes + 1
    # What a mask hides need not be read, and a class that is masked or cut needs no exponential.
    seen = attention_mask(point).mean() if point.variant in ("causal", "padded") else 1
    counted = {"masked": 0.5, "top-k": 0, "min-p": 0, "chain": 0, "log-prob": 0, "per-row": 0}.get(point.variant, seen)
    read = int(reads * seen * entries * size) + labels * n_rows * _LABEL_BYTES
    return Cost(read, writes * entries * size, exp_flops=_exp_flops(point, exps * counted * entries))


def update(point: Point) -> Cost:
    array = rows(point).written
    return Cost(array, 0, array * (2 if point.variant else 1))


def linear(
    point: Point, *, gradient: bool = False, both_gradients: bool = False, scores: bool = False, exps: bool = True
) -> Cost:
    """With `scores`, an N x K array is written."""
    n_rows, features, classes = point.shape
    n_rows = -(-n_rows // 4) if point.variant == "ignored" else n_rows
    size, sparse = item_bytes(point.dtype), point.variant == "sparse"
    both_gradients |= point.variant in WITH_BACKWARD
    entries = n_rows * (SPARSE_ROW_ENTRIES if sparse else features)
    X, W = entries * (size + sparse * _INDEX_BYTES), classes * features * size
    written = scores * n_rows * classes * size + gradient * W + both_gradients * (X + W)
    flops = 2 * (1 + gradient + 2 * both_gradients) * entries * classes
    return Cost(X + W, written, 0, flops, _exp_flops(point, exps * n_rows * classes))


def two_heads(point: Point, *, both_gradients: bool = False) -> Cost:
    """With `both_gradients` the teacher gets them too."""
    student, teacher = (linear(p, both_gradients=both_gradients) for p in (point, replace(point, variant="")))
    return Cost(*map(operator.add, student, teacher))


def epoch(point: Point) -> Cost:
    cost = linear(point, gradient=True)
    return cost._replace(read=cost.read - cost.written, written=0, updated=cost.written)


def _exp_flops(point: Point, count: float) -> int:
    return int(2 * _EXP_MULTIPLY_ADDS[item_bytes(point.dtype)] * count)
