"""Float64 totals for the frequent features of a sparse X, so that the gradient's error does not grow with the rows.

Totals for every feature would cost more than the products, and most features never get enough terms to need one.
"""

import numpy as np

from .._tuning import SPARSE_ADDITIONS_PER_TOTAL, TALLIED_ROWS
from ..runtime._compile import jit
from ._matrix import index_at
from ._pipeline import Problem, Scratch
from ._products import Model, RowBlock

# A feature's tally holds its count in the remainder by this, and in the quotient the number of its total, from 1.
_FULL = SPARSE_ADDITIONS_PER_TOTAL // TALLIED_ROWS
# Multiples of the golden ratio fall evenly, whatever period the rows have.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CHOSEN = np.uint64(2**64 // TALLIED_ROWS)


@jit
def tally(problem: Problem, scratch: Scratch, block: RowBlock, dW: Model, first: int, n_totals: int) -> int:
    """Count the terms that the block added, and move each full sum into its total. Returns how many totals are used."""
    X = problem.X
    for i in range(block.count):
        if np.uint64(first + i) * _GOLDEN >= _CHOSEN:
            continue
        for entry in range(index_at(X, block.rows[i], 0), index_at(X, block.rows[i], 1)):
            feature = index_at(X, X.indices, entry)
            count = scratch.tally[feature] + 1
            if count % _FULL == 0:
                is_new = count == _FULL and n_totals < problem.plan.n_totals
                n_totals += is_new
                number = n_totals if is_new else count // _FULL - 1
                count = number * _FULL
                total, sums = scratch.totals + (number - 1) * (1 + dW.n_classes), dW.W + feature * dW.stride
                if number:
                    total[0] = feature
                    for k in range(dW.n_classes):
                        total[1 + k], sums[k] = sums[k] + (0.0 if is_new else total[1 + k]), 0
            scratch.tally[feature] = count
    return n_totals


@jit
def return_totals(scratch: Scratch, dW: Model, n_totals: int) -> None:
    for number in range(n_totals):
        total = scratch.totals + number * (1 + dW.n_classes)
        for k in range(dW.n_classes):
            dW.W[np.int64(total[0]) * dW.stride + k] += total[1 + k]
