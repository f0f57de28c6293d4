"""The innermost loops of the dense products, each with its sums held in registers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..simd._flow import Variable, cases, loop, when
from ..simd._values import Pointer, Value, across_each, any_lane, constant, first_lanes, fma, join, lanes_of, tree
from ._products import Scaling, Update

# The rows of a dot tile.
QUAD = 4


def ceiling(count: Value, size: Any) -> Value:
    """How many pieces of that size it takes."""
    return (count + (size - 1)) // size


def chunks(length: Value, most: int) -> Iterator[tuple[Value, Value]]:
    """Nearly equal pieces, as (start, length)."""
    count = ceiling(length, most)
    for chunk in loop(0, count):
        start = length * chunk // count
        yield start, length * (chunk + 1) // count - start


def largest_group(n_classes: int, most: int) -> int:
    """Of as few nearly equal groups as hold at most so many each. The others have one fewer."""
    return -(-n_classes // -(-n_classes // most))


def class_groups(n_classes: Value, largest: int, is_reached: bool = False) -> Iterator[tuple[Value, Value, int]]:
    """Nearly equal groups of classes, as (number, first class, size), with the body specialised for each size.

    There are two sizes at most if `largest` is known to be reached, as `largest_group` is.
    """
    count = ceiling(n_classes, largest)
    first, size = Variable(constant(0)), Variable(ceiling(n_classes, count))
    for group in loop(0, count):
        start = first.value
        size.value = size.value - ((size.value - 1) * (count - group) >= n_classes - start).to("i8")
        first.value = start + size.value
        for known in cases(size.value, range(max(1, largest - 1) if is_reached else 1, largest + 1)):
            yield group, start, known


def dot_tile(
    rows: Sequence[Pointer], others: Sequence[Pointer], depth: Value, each_turn: Callable[[], None]
) -> list[list[Value]]:
    """Every dot product of one of `rows` with one of `others`: for each row, vectors that hold them in order."""
    dtype = rows[0].dtype
    width = lanes_of(dtype)
    sums = [[Variable(constant(0, dtype, width)) for _ in others] for _ in rows]

    def accumulate(d: Value, mask: Value | None) -> None:
        each_turn()
        right = [(other + d).load(width, mask=mask) for other in others]
        for row, row_sums in zip(rows, sums, strict=True):
            left = (row + d).load(width, mask=mask)
            for vector, total in zip(right, row_sums, strict=True):
                total.value = fma(left, vector, total.value)

    whole = depth & -width
    for d in loop(0, whole, width):
        accumulate(d, None)
    with when(whole < depth):
        accumulate(whole, first_lanes(depth - whole, width))
    return [across_each(Value.__add__, [total.value for total in row_sums]) for row_sums in sums]


def outer_tile(
    scalars: Callable[[Value], list[Value]], vector: Callable[[Value], Value], depth: Any, zeros: list[Value]
) -> list[Value]:
    """Σ_j scalars(j)[m] · vector(j), for each m. `zeros` gives the sums' number and shape."""
    sums = [Variable(zero) for zero in zeros]
    for j in loop(0, depth):
        right = vector(j)
        for scalar, total in zip(scalars(j), sums, strict=True):
            total.value = fma(scalar, right, total.value)
    return [total.value for total in sums]


def write_gradient(places: list[Pointer], sums: list[Value], mask: Value | None, update: Update) -> None:
    factor, l2 = update.scaling.factor.to(places[0].dtype), update.l2.to(places[0].dtype)
    note_overflow(sums, update.scaling)
    # A branch for overwriting would be another copy of this for each kind of tile.
    width, registers = sums[0].width, len(sums[0].parts)
    zeros = Pointer.to_constant(constant(0, places[0].dtype, width * registers))
    for place, total in zip(places, sums, strict=True):
        old = place.unless(update.overwrite, zeros).load(width, registers, mask)
        place.store(fma(factor, fma(l2, old, total), old), mask)


def note_overflow(sums: list[Value], scaling: Scaling) -> None:
    with when(scaling.overflowed.present()):
        total = tree(Value.__add__, join(sums).registers())
        with when(any_lane(~(abs(total) < np.inf)), likely=False):
            scaling.overflowed[0] = 1
