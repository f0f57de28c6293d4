"""A block of X's rows in traced code, read as float64 whatever X holds.

`add_scores` adds X w to a value for each row, and `add_sums` adds Xᵀ r to a value for each column.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._dtypes import FLOAT64
from ...cpu.simd._elements import element
from ...cpu.simd._flow import Variable, loop, spans
from ...cpu.simd._half import widened
from ...cpu.simd._values import (
    Pointer,
    Value,
    across_each,
    constant,
    first_lanes,
    fma,
    join,
    lanes_of,
    minimum,
    select,
    tree,
)

LANES = lanes_of(FLOAT64)
# So many lines share each load of a vector, and their sums hide each other's latency.
_TOGETHER = 8
# A sparse row is read this many entries at a time.
_UNROLLED = 4


def registers(count: Value) -> Iterator[tuple[Value, Value | None]]:
    """The start of each register's worth of `count` values, and the mask of a last one that is not full."""
    return ((at, mask) for at, _, mask in spans(0, count, LANES, 1))


class Lines(NamedTuple):
    """Runs of adjacent values, `stride` bytes apart: a block's rows, or its columns."""

    corner: Pointer
    stored: np.dtype
    stride: Value
    n_lines: Value
    length: Value

    def load(self, line: Value, at: Value, mask: Value | None) -> Value:
        kind, size = self.stored.kind, self.stored.itemsize
        start = (self.corner + line * self.stride).view(self.stored if kind == "f" and size > 2 else f"i{size}")
        values = (start + at).load(LANES, mask=mask)
        if self.stored == np.float16:
            values = widened(values, "float16")
        return values.unsigned(FLOAT64) if kind in "bu" else values.to(FLOAT64)

    def groups(self, factors: Pointer) -> Iterator[list[tuple[Value, Value]]]:
        """A few lines at a time, each with its factor. A short last group repeats a line, with the factor 0."""
        for first, lines in self._groups():
            yield [(line, select(first + k < self.n_lines, factors[line], 0)) for k, line in enumerate(lines)]

    def add_dots(self, vector: Pointer, out: Pointer) -> None:
        """out[i] += line i · vector."""
        for first, lines in self._groups():
            sums = [Variable(constant(0, FLOAT64, LANES)) for _ in lines]
            for at, mask in registers(self.length):
                factor = (vector + at).load(LANES, mask=mask)
                for total, line in zip(sums, lines, strict=True):
                    total.value = fma(self.load(line, at, mask), factor, total.value)
            dots = join(across_each(Value.__add__, [total.value for total in sums]))
            kept = first_lanes(self.n_lines - first, LANES, len(dots.parts))
            (out + first).store((out + first).load(LANES, len(dots.parts), kept) + dots, kept)

    def add_multiples(self, factors: Pointer, out: Pointer, read_ahead: bool) -> None:
        """out += Σ factors[i] · line i. Lines that are in the cache leave time to ask for as many after them."""
        for group in self.groups(factors):
            for at, mask in registers(self.length):
                terms = [self.load(line, at, mask) * factor for line, factor in group]
                (out + at).store((out + at).load(LANES, mask=mask) + tree(Value.__add__, terms), mask)
                for line, _ in group if read_ahead else ():
                    (self.corner + (line + self.n_lines) * self.stride + at * self.stored.itemsize).prefetch(level=2)

    def _groups(self) -> Iterator[tuple[Value, list[Value]]]:
        for first in loop(0, self.n_lines, _TOGETHER):
            yield first, [minimum(first + k, self.n_lines - 1) for k in range(_TOGETHER)]


class DenseBlock(NamedTuple):
    first_row: Value
    n_rows: Value
    n_columns: Value
    corner: Pointer
    stored: np.dtype
    stride: Value
    by_row: bool

    @property
    def lines(self) -> Lines:
        shape = (self.n_rows, self.n_columns) if self.by_row else (self.n_columns, self.n_rows)
        return Lines(self.corner, self.stored, self.stride, *shape)

    def add_scores(self, weights: Pointer, scores: Pointer) -> None:
        if self.by_row:
            self.lines.add_dots(weights, scores)
        else:
            self.lines.add_multiples(weights, scores, read_ahead=False)

    def add_sums(self, factors: Pointer, sums: Pointer) -> None:
        if self.by_row:
            self.lines.add_multiples(factors, sums, read_ahead=True)
        else:
            self.lines.add_dots(factors, sums)


class SparseBlock(NamedTuple):
    first_row: Value
    n_rows: Value
    values: Pointer
    stored: np.dtype
    indices: Pointer
    #: From the block's first row on.
    indptr: Pointer

    def entries(self, i: Value, at_once: int = 1) -> Iterator[list[tuple[Value, Value]]]:
        """The values of the block's row i, each with its column: `at_once` at a time, and then one by one."""
        start, stop = self.indptr[i].to(np.int64), self.indptr[i + 1].to(np.int64)
        rest = stop - ((stop - start) & at_once - 1)
        for first in loop(start, rest, at_once):
            yield [self._entry(first + k) for k in range(at_once)]
        for entry in loop(rest, stop) if at_once > 1 else ():
            yield [self._entry(entry)]

    def add_scores(self, weights: Pointer, scores: Pointer) -> None:
        for i in loop(0, self.n_rows):
            total = Variable(scores[i])
            for entries in self.entries(i, _UNROLLED):
                total.value = total.value + tree(Value.__add__, [value * weights[j] for value, j in entries])
            scores[i] = total.value

    def add_sums(self, factors: Pointer, sums: Pointer) -> None:
        for i in loop(0, self.n_rows):
            factor = factors[i]
            for entries in self.entries(i, _UNROLLED):
                for value, j in entries:
                    sums[j] = fma(value, factor, sums[j])

    def _entry(self, entry: Value) -> tuple[Value, Value]:
        return element(self.values, entry, self.stored, FLOAT64), self.indices[entry].to(np.int64)


Block = DenseBlock | SparseBlock
