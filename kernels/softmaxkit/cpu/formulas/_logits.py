"""A block's logits as the options make them, and the sums of their exponentials."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..layouts._blocks import Block, Cell
from ..layouts._folds import Fold, Maximum, Misses, Sum
from ..simd._elementary import Shift, is_huge, log1p, negligible, scaled_tanh, shift_for, shifted_exp
from ..simd._values import Value, as_it_stands, constant, fma, integers_like, minimum, select, tree

# A factor up to this can make a normal number of a subnormal probability. What needs more rounds to 0 in the dtype.
MOST_GAIN = 2.0**24


class Temperature(NamedTuple):
    """The `whole` is `divisor / unit`, where the unit is a power of two and neither is below 1.

    Dividing by the divisor alone rounds as dividing by the temperature does, and cannot overflow.
    """

    divisor: Value
    unit: Value
    whole: Value

    @classmethod
    def of(cls, temperature: Value) -> "Temperature":
        dtype = temperature.dtype
        power_below = (minimum(temperature, 1).view(integers_like(dtype)) & -1 << np.finfo(dtype).nmant).view(dtype)
        return cls(temperature / power_below, 1 / power_below, temperature)


class Logits:
    """z = softcap · tanh(x / softcap) / temperature, for x read from each cell. An option of None emits no code.

    A small temperature can make z overflow where no result does. So `top` and `of` count z in the temperature's
    units, and a formula takes its differences before it asks for them `in_full`.
    """

    top: Value
    shift: Shift

    def __init__(
        self,
        block: Block,
        temperature: Temperature | None = None,
        softcap: Value | None = None,
        read: Callable[[Cell], Value] = Cell.logits,
    ) -> None:
        self.block, self.read, self.temperature, self._softcap = block, read, temperature, softcap
        self.capped, self.unit = softcap is not None, temperature.unit if temperature else constant(1, block.dtype)
        self._empty: Value | None = None

    def alike(self, read: Callable[[Cell], Value]) -> "Logits":
        """Other logits of the block, under the same options."""
        return Logits(self.block, self.temperature, self._softcap, read)

    def find_top(self, *others: "Logits") -> None:
        """One sweep for each row's largest logit, NaN aside, of these and the `others`."""
        everyone = self, *others
        tops = self._sweep_for_tops(everyone) if others or self.block.where else [self.block.top()]
        for logits, top in zip(everyone, tops, strict=True):
            # The options keep the order, so they apply once to the maximum and not to every logit.
            logits.top = self.unless_empty(logits.transformed(top), 0)
            logits.shift = shift_for(logits.top, self.temperature and self.temperature.unit)
        self.block.unusual = tree(operator.or_, [is_huge(self.in_full(logits.top)) for logits in everyone])

    def _sweep_for_tops(self, everyone: tuple["Logits", ...]) -> list[Value]:
        largest, allowed = [Maximum() for _ in everyone], [Maximum()] if self.block.where else []
        for cell in self.block.sweep(*largest, *allowed):
            for logits, fold in zip(everyone, largest, strict=True):
                fold.add(logits.read(cell))
            if cell.allowed is not None:
                allowed[0].add(select(cell.allowed, constant(1, self.block.dtype), 0))
        if allowed:
            self._empty = allowed[0].result <= 0
        return [fold.result for fold in largest]

    def unless_empty(self, per_row: Value, otherwise: float) -> Value:
        """`otherwise` for a row whose mask allows nothing."""
        return per_row if self._empty is None else select(self._empty, otherwise, per_row)

    def transformed(self, x: Value, in_full: bool = False) -> Value:
        if self._softcap is not None:
            x = select(x == -np.inf, x, scaled_tanh(x, self._softcap)[0])
        if not self.temperature:
            return x
        # A product with the reciprocal would round twice, and an ULP of a large logit is many of its probability.
        return x / (self.temperature.whole if in_full else self.temperature.divisor)

    def in_full(self, z: Value) -> Value:
        return z * self.unit.to(z.dtype) if self.temperature else z

    def through_cap(self, gradient: Value, x: Callable[[], Value]) -> Value:
        """Times the cap's derivative at x."""
        if self._softcap is None:
            return gradient
        raw = x()
        return select(abs(raw) == np.inf, 0, scaled_tanh(raw, self._softcap)[1]) * gradient

    def of(self, cell: Cell) -> Value:
        return self.transformed(self.read(cell))

    def exp(self, cell: Cell, z: Value | None = None) -> Value:
        """exp(z) times a factor common to the row."""
        offset, floor, rounder, unit = self.shift
        if z is None and cell.usual:
            # In such a row, only a logit that counts for nothing can overflow.
            z, unit = self.transformed(self.read(cell), in_full=True), None
        offset = None if offset is None or cell.usual else cell.own(offset)
        shift = Shift(offset, cell.own(floor), cell.own(rounder), unit)
        return shifted_exp(self.of(cell) if z is None else z, shift)


class Exponentials(NamedTuple):
    """Sums of a row's shifted exponentials. All but `below` are NaN where the maximum is infinite."""

    # Of the logits under the maximum.
    below: Value
    # Of every logit.
    total: Value
    # Of all but one maximum, over that maximum's. Leaving it out keeps a confident row's tiny remainder.
    ratio: Value
    # What of `below` the ratio leaves out, since it would be subnormal there.
    faint: Value

    def faint_share(self, factor: Value) -> Value:
        """factor · faint / total, for a factor of at least 1. It is 0 if that would be subnormal too."""
        counts = self.faint * minimum(factor, MOST_GAIN) > negligible(self.total)
        return select(counts, self.faint, 0) * (factor / self.total)

    def logsumexp(self, logits: Logits) -> Value:
        # An infinite maximum is the answer, unless the row holds a NaN, which `below` then carries.
        return logits.in_full(logits.top) + select(abs(logits.top) == np.inf, self.below, log1p(self.ratio))


class ExponentialSum:
    """The folds that one sweep feeds to find `Exponentials`."""

    def __init__(self, logits: Logits) -> None:
        self._logits, self.folds = logits, (Sum(), Misses())

    def add(self, cell: Cell) -> tuple[Value, Value]:
        """The cell's logits and their exponentials."""
        below, ties = self.folds
        z = self._logits.of(cell)
        e, is_below = self._logits.exp(cell, z), z != cell.own(self._logits.top)
        ties.add(is_below if cell.mask is None else is_below | ~cell.mask)
        cell.add(below, as_it_stands(select(is_below, e, 0)))
        return z, e

    def result(self) -> Exponentials:
        below, ties = (fold.result for fold in self.folds)
        largest = shifted_exp(self._logits.top, self._logits.shift)
        is_faint = below <= negligible(largest)
        ratio = select(is_faint, 0, below) / largest + (ties - 1)
        return Exponentials(below, fma(ties, largest, below), ratio, select(is_faint, below, 0))


def exponentials(
    logits: Logits, *folds: Fold, visit: Callable[[Cell, Value, Value], None] | None = None
) -> Exponentials:
    """`visit` sees each cell with its logits and exponentials, and may add to `folds`."""
    sums = ExponentialSum(logits)
    for cell in logits.block.sweep(*sums.folds, *folds, prefetch=True):
        z, e = sums.add(cell)
        if visit:
            visit(cell, z, e)
    return sums.result()
