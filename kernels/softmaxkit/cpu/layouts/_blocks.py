"""Ways to lay a block of rows across vector lanes, behind one interface.

A formula is written once against `Block`. Whatever it computes for each row (maximum, sum, loss) is a
vector with one row in each lane. `sweep` visits the logits as `Cell`s, a few registers at a time. The layouts are:

    Rows      classes in the lanes, for rows of many classes
    Segments  the same, for one thread's part of a few long rows
    Single    one short row, for too few of them to fill a tile
    Tile      rows in the lanes by way of a transposed copy, for few classes
    Columns   rows in the lanes as they lie in memory, for a class axis that is not the last
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..simd._flow import Variable, either, loop, when
from ..simd._half import HalfPointer
from ..simd._values import Pointer, Value, constant, first_lanes, lanes_of, select
from ._folds import Fold, Maximum
from ._where import Where


class Arrays(NamedTuple):
    """Arrays of one shape. `out` may be `logits`; None marks one that the formula does not use."""

    logits: Pointer
    out: Pointer | None = None
    targets: Pointer | None = None

    def advanced(self, count: Any) -> Arrays:
        return Arrays(self.logits + count, self.out and self.out + count, self.targets and self.targets + count)

    @property
    def room(self) -> Pointer | None:
        """The output, if it can hold values between sweeps."""
        return None if isinstance(self.out, HalfPointer) else self.out

    def prefetch(self, count: int) -> None:
        for array in self:
            if array:
                array.prefetch(count, level=2)


@dataclass
class Cell:
    """Some registers of a block's logits, and what lies at the same place in the other arrays."""

    arrays: Arrays
    # Room for values that a later sweep needs. It may be the output itself.
    spare: Pointer | None
    width: int
    registers: int
    mask: Value | None
    # Whether each lane holds the class that `own` labels name.
    is_class: Callable[[Value], Value]
    # The entries of a per-class array, whose step is 1, or 0 for a constant.
    of_class: Callable[[Pointer, Value], Value]
    # A per-row vector's values for this cell's lanes.
    own: Callable[[Value], Value]
    # The lanes that a mask allows, if there is one.
    allowed: Value | None = None
    # Whether `spare` is big enough, if only run time can tell.
    has_room: Value | None = None
    # What takes results in place of the output, if anything.
    put: Callable[[Value], None] | None = None
    # Whether its rows are known not to be among the block's `unusual` ones.
    usual: bool = False

    def logits(self) -> Value:
        logits = self._load(self.arrays.logits, -np.inf)
        return logits if self.allowed is None else select(self.allowed, logits, -np.inf)

    def targets(self, fill: float = 0) -> Value:
        return self._load(self.arrays.targets, fill)

    def keep(self, values: Value) -> None:
        """Hold values for a later sweep. This may overwrite the cell's logits."""
        if self.spare:
            with nullcontext() if self.has_room is None else when(self.has_room):
                self.spare.store(values, self.mask)

    def kept(self, compute: Callable[[], Value]) -> Value:
        """A 16-bit output cannot hold them, so there they may have to be computed again."""
        if not self.spare:
            return compute()
        if self.has_room is None:
            return self._load(self.spare, 0)
        values = Variable(constant(0, self.spare.dtype, self.width, self.registers))
        for has_room in either(self.has_room):
            values.value = self._load(self.spare, 0) if has_room else compute()
        return values.value

    def write(self, values: Value) -> None:
        """This may overwrite the cell's logits."""
        assert self.arrays.out is not None
        if self.put:
            self.put(values)
        else:
            self.arrays.out.store(values, self.mask)

    def add(self, fold: Fold, values: Value) -> None:
        fold.add(values if self.mask is None else select(self.mask, values, fold.identity))

    def _load(self, array: Pointer | None, fill: float) -> Value:
        assert array is not None
        return array.load(self.width, self.registers, self.mask, fill)


class Block(ABC):
    """`count` rows of `n_classes` logits, starting at row `first`."""

    registers = 1
    where: Where | None = None
    # The rows that need extra arithmetic, which a layout may then spare the others.
    unusual: Value | None = None

    def __init__(self, arrays: Arrays, n_classes: Value, first: Value, count: Value) -> None:
        self.arrays, self.n_classes, self.first, self.count = arrays, n_classes, first, count
        self.dtype = arrays.logits.dtype
        self.width = lanes_of(self.dtype)

    @abstractmethod
    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        """Visit every logit. The sweep with the most arithmetic should `prefetch` the rows to come."""

    def restrict(self, flags: Pointer, table: Pointer) -> None:
        """Let the logits read as -inf wherever that mask is false."""
        self.where = Where(flags, table, self.first, self.count, self.width * self.registers)

    def top(self) -> Value:
        """Each row's largest logit, NaN aside. A sweep that does `prefetch` must follow."""
        largest = Maximum()
        for cell in self.sweep(largest):
            largest.add(cell.logits())
        return largest.result

    def pick(self, labels: Value) -> Value:
        """Each row's logit at its label."""
        picked = Maximum()
        for cell in self.sweep(picked):
            picked.add(select(cell.is_class(labels), cell.logits(), -np.inf))
        return picked.result

    def is_row(self) -> Value:
        return first_lanes(self.count, self.width, self.registers)

    def each_once(self, per_row: Value) -> Value:
        """For a sum over the lanes, in a layout that holds a row in several."""
        return per_row

    def read(self, per_row: Pointer) -> Value:
        """This block's entries of an array with one for each row; 0 in idle lanes."""
        result = Variable(constant(0, per_row.dtype, self.width, self.registers))
        for mask in self._row_masks():
            result.value = (per_row + self.first).load(self.width, self.registers, mask)
        return result.value

    def write(self, per_row: Pointer, values: Value) -> None:
        for mask in self._row_masks():
            (per_row + self.first).store(values, mask)

    def look_up(self, table: Pointer, indices: Value, row_step: Any = 0) -> Value:
        """table[row · row_step + index] for each row."""
        lanes = self.width * self.registers
        stored, found = Pointer.on_stack(indices.dtype, lanes), Pointer.on_stack(table.dtype, lanes)
        stored.store(indices)
        found.store(constant(0, table.dtype, self.width, self.registers))
        for row in loop(0, self.count):
            found[row] = table[row * row_step + stored[row].to(np.int64)]
        return found.load(self.width, self.registers)

    def _row_masks(self) -> Iterator[Value | None]:
        # Masked accesses are slow or emulated without AVX-512, so full blocks avoid them.
        for full in either(self.count == self.width * self.registers):
            yield None if full else self.is_row()
