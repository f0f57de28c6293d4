"""Float64 totals for the frequent features of a sparse X, so that the gradient's error does not grow with the rows.

Totals for every feature would cost more than the products, and most features never get enough terms to need one.
"""

import numpy as np

from .._tuning import SPARSE_ADDITIONS_PER_TOTAL, TALLIED_ROWS
from ..simd._elements import add_floats
from ..simd._flow import Variable, loop, when
from ..simd._values import Pointer, Value, constant, select
from ._matrix import features_of
from ._pipeline import Problem, Scratch
from ._products import Model, RowBlock

# A feature's tally holds its count in the remainder by this, and in the quotient the number of its total, from 1.
_FULL = SPARSE_ADDITIONS_PER_TOTAL // TALLIED_ROWS
# Multiples of the golden ratio fall evenly, whatever period the rows have.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_CHOSEN = 2**64 // TALLIED_ROWS


class Totals:
    """Those of one part's gradient `dW`, if its `n_rows` could need them."""

    def __init__(self, problem: Problem, scratch: Scratch, dW: Model, n_rows: Value) -> None:
        self._problem, self._scratch, self._dW, self._used = problem, scratch, dW, Variable(constant(0))
        self._are_kept = (problem.pipeline.n_totals > 0) & (n_rows > SPARSE_ADDITIONS_PER_TOTAL)
        with when(self._are_kept):
            scratch.tally.clear(problem.X.n_columns)

    def tally(self, block: RowBlock, first: Value) -> None:
        """Count the terms that the block added, and move each full sum into its total."""
        tally = self._scratch.tally
        for i in loop(0, select(self._are_kept, block.count, 0)):
            turn = (first + i) * _GOLDEN
            with when((turn >= 0) & (turn < _CHOSEN)):
                for feature in features_of(self._problem.X, block.rows[i]):
                    count = tally[feature] + 1
                    tally[feature] = count
                    with when(count & _FULL - 1 == 0):
                        tally[feature] = self._move(feature, count.to(np.int64) // _FULL - 1).to(np.int32) * _FULL

    def give_back(self) -> None:
        for number in loop(1, self._used.value + 1):
            total = self._total(number)
            add_floats(self._dW.W + total[0].to(np.int64) * self._dW.stride, total + 1, self._dW.n_classes)

    def _move(self, feature: Value, number: Value) -> Value:
        """Returns the number of the feature's total, which stays 0 if it has none and none is left."""
        is_new, n_classes = (number == 0) & (self._used.value < self._problem.pipeline.n_totals), self._dW.n_classes
        self._used.value = self._used.value + is_new.to(np.int64)
        number = select(is_new, self._used.value, number)
        total, sums = self._total(number), self._dW.W + feature * self._dW.stride
        with when(is_new):
            total[0] = feature.to(np.float64)
            (total + 1).clear(n_classes)
        with when(number > 0):
            add_floats(total + 1, sums, n_classes)
            sums.clear(n_classes)
        return number

    def _total(self, number: Value) -> Pointer:
        return self._scratch.totals + (number - 1) * (1 + self._dW.n_classes)
