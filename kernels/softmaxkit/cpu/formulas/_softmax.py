"""softmax and the other functions of a row of logits, and the derivatives of the first two."""

from collections.abc import Callable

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


def _over_total(logits: Logits, total: Value) -> Callable[[Cell], Value]:
    """A cell's probabilities, from the exponentials that it has kept."""
    total = logits.unless_empty(total, np.inf)
    inverse, floor = 1 / total, negligible(total)
    # A certain class must get exactly 1, and e · (1 / e) can round to just under it.
    inverse = select(total * inverse < 1, (inverse.view(integers_like(inverse.dtype)) + 1).view(inverse.dtype), inverse)

    def probabilities(cell: Cell) -> Value:
        e = cell.kept(lambda: logits.exp(cell))
        return minimum(1, select(e > cell.own(floor), e, 0) * cell.own(inverse))

    return probabilities


def _probabilities(logits: Logits) -> Callable[[Cell], Value]:
    """p_k = exp(z_k) / Σ_j exp(z_j)."""
    logits.find_top()
    total = Sum()
    for cell in logits.block.sweep(total, prefetch=True):
        _keep_and_add(cell, logits.exp(cell), total)
    return _over_total(logits, total.result)


def _write(logits: Logits, values: Callable[[Cell], Value]) -> None:
    for cell in logits.block.sweep():
        cell.write(values(cell))


@formula_of(operations.SOFTMAX)
def softmax(logits: Logits) -> None:
    _write(logits, _probabilities(logits))


@formula_of(operations.SOFTMAX_AND_LOGSUMEXP)
def softmax_and_logsumexp(logits: Logits) -> Value:
    logits.find_top()
    # A sum of its own gives the probabilities the same bits as `softmax` does.
    total = Sum()
    sums = exponentials(logits, total, visit=lambda cell, z, e: _keep_and_add(cell, e, total))
    _write(logits, _over_total(logits, total.result))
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


def _through_softmax(logits: Logits, p: Callable[[Cell], Value], prefetch: bool) -> None:
    """p (upstream − Σ p · upstream) / temperature."""
    mean = Sum(may_be_infinite=True)
    for cell in logits.block.sweep(mean, prefetch=prefetch):
        cell.add(mean, p(cell) * cell.targets())
    half_mean = mean.result * 0.5
    for cell in logits.block.sweep():
        # Halving keeps the difference finite.
        half = logits.transformed(logits.in_full(p(cell)) * fma(cell.targets(), 0.5, -cell.own(half_mean)))
        cell.write(half + half)


@formula_of(operations.SOFTMAX_BACKWARD)
def softmax_backward(p: Logits) -> None:
    _through_softmax(p, Cell.logits, prefetch=True)


@formula_of(operations.SOFTMAX_GRADIENT)
def softmax_gradient(logits: Logits) -> None:
    _through_softmax(logits, _probabilities(logits), prefetch=False)


def _through_log_softmax(logits: Logits, p: Callable[[Cell], Value], prefetch: bool) -> None:
    """(upstream − p Σ upstream) / temperature."""
    total = Sum(may_be_infinite=True)
    for cell in logits.block.sweep(total):
        cell.add(total, cell.targets())
    for cell in logits.block.sweep(prefetch=prefetch):
        gradient = logits.in_full(logits.transformed(fma(p(cell), -cell.own(total.result), cell.targets())))
        cell.write(gradient if cell.allowed is None else select(cell.allowed, gradient, 0))


@formula_of(operations.LOG_SOFTMAX_BACKWARD)
def log_softmax_backward(log_p: Logits) -> None:
    _through_log_softmax(log_p, lambda cell: exp(cell.logits()), prefetch=True)


@formula_of(operations.LOG_SOFTMAX_GRADIENT)
def log_softmax_gradient(logits: Logits) -> None:
    _through_log_softmax(logits, _probabilities(logits), prefetch=False)
