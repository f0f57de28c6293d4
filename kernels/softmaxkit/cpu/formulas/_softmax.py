"""softmax and the other functions of a row of logits, and the derivatives of the first two."""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

import numpy as np

from ... import _operations as operations
from ..layouts._blocks import Cell
from ..layouts._folds import Sum
from ..simd._elementary import exp, log1p, negligible
from ..simd._values import Value, fma, integers_like, minimum, select
from ._logits import Logits, exponentials
from ._row_routines import formula_of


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


@formula_of(operations.SOFTMAX)
def softmax(logits: Logits) -> None:
    """p_k = exp(z_k) / Σ_j exp(z_j)."""
    logits.find_top()
    total = Sum()
    for cell in logits.block.sweep(total, prefetch=True):
        _keep_and_add(cell, logits.exp(cell), total)
    _normalise(logits, total.result)


@formula_of(operations.SOFTMAX_AND_LOGSUMEXP)
def softmax_and_logsumexp(logits: Logits) -> Value:
    logits.find_top()
    # A sum of its own gives the probabilities the same bits as `softmax` does.
    total = Sum()
    sums = exponentials(logits, total, visit=lambda cell, z, e: _keep_and_add(cell, e, total))
    _normalise(logits, total.result)
    return logits.unless_empty(sums.logsumexp(logits), -np.inf)


@formula_of(operations.LOG_SOFTMAX)
def log_softmax(logits: Logits) -> None:
    """log p_k = (z_k − top) − log Σ_j exp(z_j − top). The two terms have one sign, so nothing cancels."""
    logits.find_top()
    log_total = logits.unless_empty(log1p(exponentials(logits).ratio), 0)
    for cell in logits.block.sweep():
        cell.write(logits.in_full(logits.of(cell) - cell.own(logits.top)) - cell.own(log_total))


@formula_of(operations.LOGSUMEXP)
def logsumexp(logits: Logits) -> Value:
    """top + log Σ_j exp(z_j − top)."""
    logits.find_top()
    return logits.unless_empty(exponentials(logits).logsumexp(logits), -np.inf)


@formula_of(operations.ENTROPY)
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


@formula_of(operations.SOFTMAX_BACKWARD)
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


@formula_of(operations.LOG_SOFTMAX_BACKWARD)
def log_softmax_backward(log_p: Logits) -> None:
    """(upstream − p Σ upstream) / temperature."""
    total = Sum(may_be_infinite=True)
    for cell in log_p.block.sweep(total):
        cell.add(total, cell.targets())
    for cell in log_p.block.sweep(prefetch=True):
        difference = fma(exp(cell.logits()), -cell.own(total.result), cell.targets())
        cell.write(log_p.in_full(log_p.transformed(difference)))
