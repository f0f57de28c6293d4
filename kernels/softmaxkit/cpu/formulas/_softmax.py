"""softmax and the other functions of a row of logits, and the derivatives of the first two."""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..layouts._blocks import Arrays, Block, Cell
from ..layouts._folds import Sum
from ..layouts._shares import Body, blocks, routine, routine_type, run_routine
from ..layouts._tiles import Columns
from ..runtime._compile import Kernel, kernel
from ..runtime._pointers import BYTES, INDICES, record_type
from ..runtime._threads import TEAM
from ..simd._elementary import exp, log1p, negligible
from ..simd._half import floats_at
from ..simd._values import Value, constant, fma, integers_like, minimum, select
from ._logits import Logits, Temperature, exponentials


def softmax(logits: Logits) -> None:
    """p_k = exp(z_k) / Σ_j exp(z_j)."""
    logits.find_top()
    total = Sum()
    for cell in logits.block.sweep(total, prefetch=True):
        _keep_and_add(cell, logits.exp(cell), total)
    _normalise(logits, total.result)


def softmax_and_logsumexp(logits: Logits) -> Value:
    logits.find_top()
    # A sum of its own gives the probabilities the same bits as `softmax` does.
    total = Sum()
    sums = exponentials(logits, total, visit=lambda cell, z, e: _keep_and_add(cell, e, total))
    _normalise(logits, total.result)
    return logits.unless_empty(sums.logsumexp(logits), -np.inf)


def _keep_and_add(cell: Cell, e: Value, total: Sum) -> None:
    cell.keep(e)
    cell.add(total, e)


def _normalise(logits: Logits, total: Value) -> None:
    total = logits.unless_empty(total, np.inf)
    inverse, floor = 1 / total, negligible(total)
    # A certain class must get exactly 1, and e · (1 / e) can round to just under it.
    inverse = select(total * inverse < 1, (inverse.view(integers_like(inverse.dtype)) + 1).view(inverse.dtype), inverse)
    for cell in logits.block.sweep():
        e = cell.kept(lambda: logits.exp(cell))
        cell.write(minimum(1, select(e > cell.own(floor), e, 0) * cell.own(inverse)))


def log_softmax(logits: Logits) -> None:
    """log p_k = (z_k − top) − log Σ_j exp(z_j − top). The two terms have one sign, so nothing cancels."""
    logits.find_top()
    log_total = logits.unless_empty(log1p(exponentials(logits).ratio), 0)
    for cell in logits.block.sweep():
        cell.write(logits.in_full(logits.of(cell) - cell.own(logits.top)) - cell.own(log_total))


def logsumexp(logits: Logits) -> Value:
    """top + log Σ_j exp(z_j − top)."""
    logits.find_top()
    return logits.unless_empty(exponentials(logits).logsumexp(logits), -np.inf)


def entropy(logits: Logits) -> Value:
    """−Σ_k p_k log p_k = log Σ_j exp(z_j − top) + Σ_k p_k (top − z_k). No term is negative, so nothing cancels."""
    logits.find_top()
    gaps = Sum()

    def visit(cell: Cell, z: Value, e: Value) -> None:
        # Any gap this large has a negligible exponential, and the limit keeps 0 · inf from arising.
        cell.add(gaps, e * minimum(logits.in_full(cell.own(logits.top) - z), 1024))

    sums = exponentials(logits, gaps, visit=visit)
    # The logarithm of a faint ratio is that ratio, which is a normal number only together with the gaps.
    rest = gaps.result + sums.faint
    return logits.unless_empty(log1p(sums.ratio) + select(rest <= negligible(sums.total), 0, rest) / sums.total, 0)


def softmax_backward(p: Logits) -> None:
    """p (upstream − Σ p · upstream) / temperature."""
    mean = Sum(may_be_infinite=True)
    for cell in p.block.sweep(mean, prefetch=True):
        cell.add(mean, cell.logits() * cell.targets())
    half_mean = mean.result * 0.5
    for cell in p.block.sweep():
        # Halving keeps the difference finite.
        half = p.transformed(p.in_full(cell.logits()) * fma(cell.targets(), 0.5, -cell.own(half_mean)))
        cell.write(half + half)


def log_softmax_backward(log_p: Logits) -> None:
    """(upstream − p Σ upstream) / temperature."""
    total = Sum(may_be_infinite=True)
    for cell in log_p.block.sweep(total):
        cell.add(total, cell.targets())
    for cell in log_p.block.sweep(prefetch=True):
        difference = fma(exp(cell.logits()), -cell.own(total.result), cell.targets())
        cell.write(log_p.in_full(log_p.transformed(difference)))


class Formula(NamedTuple):
    function: Callable[[Logits], Value | None]
    sweeps: int
    per_class: bool = True
    reads_upstream: bool = False


FORMULAS = {
    formula.function.__name__: formula
    for formula in (
        Formula(softmax, 3),
        Formula(softmax_and_logsumexp, 3),
        Formula(log_softmax, 3),
        Formula(logsumexp, 2, per_class=False),
        Formula(entropy, 2, per_class=False),
        Formula(softmax_backward, 2, reads_upstream=True),
        Formula(log_softmax_backward, 2, reads_upstream=True),
    )
}


class RowPlan(NamedTuple):
    """For arrays of shape (n_rows / inner, n_classes, inner). `steps` describes a mask."""

    n_rows: int
    n_classes: int
    inner: int
    temperature: float
    steps: Any


class RowTask(NamedTuple):
    """Contiguous arrays of one dtype, but for the mask. Those that the formula does not use are null."""

    x: Any
    upstream: Any
    out: Any
    per_row: Any
    where: Any
    plan: Any


ROW_PLAN = record_type(RowPlan, steps=INDICES)
ROW_TASK = types.NamedTuple([*[BYTES] * 5, ROW_PLAN], RowTask)
ROW_ROUTINE = routine_type(ROW_TASK)


@functools.cache
def row_routine(operation: str, stored: str, layout: str, scaled: bool, masked: bool, /) -> Kernel:
    """For arrays of the dtype named `stored`, as "columns" or in a layout of `blocks`."""
    body = row_body(operation, stored, layout, scaled, masked)
    return routine(body, ROW_TASK, f"{operation}_{stored}_{layout}_{scaled}_{masked}")


def row_body(operation: str, stored: str, layout: str, scaled: bool, masked: bool) -> Body:
    formula = FORMULAS[operation]

    def body(task: RowTask, own: Any) -> Value:
        x, upstream, out, per_row = (floats_at(address, stored) for address in task[:4])
        arrays = Arrays(x, out if formula.per_class else None, upstream if formula.reads_upstream else None)
        temperature = Temperature.of(task.plan.temperature.to(x.dtype)) if scaled else None
        for block in _blocks_of(layout, arrays, task.plan, own):
            if masked:
                block.restrict(task.where, task.plan.steps)
            result = formula.function(Logits(block, temperature))
            if result is not None:
                block.write(per_row, result)
        return constant(0, np.float64)

    return body


def _blocks_of(layout: str, arrays: Arrays, plan: Any, own: Any) -> Iterable[Block]:
    if layout == "columns":
        return Columns.over(arrays, plan.n_classes, plan.inner, own.start, own.stop)
    return blocks(layout, arrays, plan.n_rows, plan.n_classes, own)


@kernel(lambda: types.void(TEAM, ROW_ROUTINE, types.int64, ROW_PLAN, *[BYTES] * 5))
def along_rows(
    team: Any, rows: Any, sweeps: int, plan: RowPlan, x: Any, upstream: Any, out: Any, per_row: Any, where: Any
) -> None:
    run_routine(team, rows, RowTask(x, upstream, out, per_row, where, plan), plan.n_rows, sweeps)
