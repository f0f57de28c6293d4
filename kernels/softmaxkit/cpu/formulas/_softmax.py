"""softmax, log_softmax and logsumexp."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from ..layouts._blocks import Arrays, Block, Cell
from ..layouts._folds import Count, Fold, Sum
from ..layouts._long_rows import Layout, long_rows_kernel
from ..layouts._rows import blocks
from ..layouts._tiles import Columns
from ..runtime._compile import Kernel, jit
from ..runtime._pointers import PointerType, RoutineType
from ..runtime._threads import TEAM, run_parts, share
from ..simd._elementary import Shift, log1p, negligible, shift_for, shifted_exp
from ..simd._values import Pointer, Value, constant, fma, select, traced

# Parts start at a multiple of every tile's height, unless that would unbalance them.
GRAIN = 32


def softmax(block: Block) -> None:
    """p_k = exp(z_k) / Σ_j exp(z_j)."""
    shift, total = shift_for(block.top()), Sum()
    for cell in block.sweep(total, prefetch=True):
        e = shifted_exp(cell.logits(), Shift(*map(cell.own, shift)))
        cell.keep(e)
        cell.add(total, e)
    inverse, floor = 1 / total.result, negligible(total.result)
    for cell in block.sweep():
        e = cell.kept()
        p = select(e > cell.own(floor), e, 0) * cell.own(inverse)
        # e · (1 / e) can round to just under 1.
        cell.write(select(e == cell.own(total.result), 1, p))


def log_softmax(block: Block) -> None:
    """log p_k = (z_k − top) − log Σ_j exp(z_j − top). The two terms have one sign, so nothing cancels."""
    top = block.top()
    log_total = log1p(exponentials(block, top).ratio)
    for cell in block.sweep():
        cell.write(cell.logits() - cell.own(top) - cell.own(log_total))


def logsumexp(block: Block) -> Value:
    """top + log Σ_j exp(z_j − top)."""
    top = block.top()
    sums = exponentials(block, top)
    # An infinite maximum is the answer, unless the row holds a NaN, which `below` then carries.
    return top + select(abs(top) == np.inf, sums.below, log1p(sums.ratio))


class Exponentials(NamedTuple):
    """Sums of a row's shifted exponentials. All but `below` are NaN where the maximum is infinite."""

    # Of the logits under the maximum.
    below: Value
    # Of every logit.
    total: Value
    # Of all but one maximum, over that maximum's. Leaving it out keeps a confident row's tiny remainder.
    ratio: Value


def exponentials(
    block: Block, top: Value, *folds: Fold, visit: Callable[[Cell, Value, Value], None] | None = None
) -> Exponentials:
    """`visit` sees each cell with its logits and exponentials, and may add to `folds`."""
    shift, below, ties = shift_for(top), Sum(), Count()
    for cell in block.sweep(below, ties, *folds, prefetch=True):
        z = cell.logits()
        e = shifted_exp(z, Shift(*map(cell.own, shift)))
        at_top = z == cell.own(top)
        cell.add(ties, at_top)
        cell.add(below, select(at_top, 0, e))
        if visit:
            visit(cell, z, e)
    largest = shifted_exp(top, shift)
    ratio = select(below.result <= negligible(largest), 0, below.result) / largest + (ties.result - 1)
    return Exponentials(below.result, fma(ties.result, largest, below.result), ratio)


def _each_block(formula: Callable[[Block], Any], layout: Layout, x: Pointer, out: Pointer, *shape: Value) -> Value:
    for block in layout(Arrays(x) if formula is logsumexp else Arrays(x, out), *shape):
        if (per_row := formula(block)) is not None:
            block.write(out, per_row)
    return constant(0, np.float64)


def row_routine(real: Any) -> RoutineType:
    return RoutineType(types.void(TEAM, PointerType(real), PointerType(real), types.int64, types.int64, types.int64))


@functools.cache
def row_kernel(formula: Callable[[Block], Any], dtype: np.dtype, last_axis: bool) -> Kernel:
    """`(team, x, out, n_rows, n_classes, inner)`, for x of shape (n_rows / inner, n_classes, inner)."""
    variant = formula.__name__ + ("" if last_axis else "_columns")

    @traced()
    def apply(x: Pointer, out: Pointer, n_rows: Value, n_classes: Value, inner: Value, span: list[Value]) -> None:
        def layout(arrays: Arrays, n_rows: Value, n_classes: Value) -> Iterator[Block]:
            return (
                blocks(arrays, n_rows, n_classes, *span) if last_axis else Columns.over(arrays, n_classes, inner, *span)
            )

        _each_block(formula, layout, x, out, n_rows, n_classes)

    def rows_part(x: Any, out: Any, n_rows: int, n_classes: int, inner: int, part: int, parts: int) -> None:
        apply(x, out, n_rows, n_classes, inner, share_rows(n_rows, part, parts))

    task = jit(rows_part, variant)

    def rows(team: Any, x: Any, out: Any, n_rows: int, n_classes: int, inner: int) -> None:
        run_parts(team, task, (x, out, n_rows, n_classes, inner))

    return Kernel(rows, row_routine(numba.from_dtype(dtype)).signature, variant)


@functools.cache
def long_row_kernel(formula: Callable[[Block], Any], dtype: np.dtype) -> Kernel:
    """Its arguments are `(x, out, n_rows, n_classes)`."""
    args = types.Tuple(row_routine(numba.from_dtype(dtype)).signature.args[1:-1])
    sweeps = 2 if formula is logsumexp else 3
    return long_rows_kernel(functools.partial(_each_block, formula), args, sweeps, formula.__name__)


@jit
def share_rows(n_rows: int, part: int, parts: int) -> tuple[int, int]:
    return share(n_rows, GRAIN if n_rows >= 8 * GRAIN * parts else 1, part, parts)
