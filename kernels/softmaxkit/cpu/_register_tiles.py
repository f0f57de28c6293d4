"""The innermost loops of the dense products, each with its sums held in registers."""

from collections.abc import Callable, Sequence
from typing import Any

from ._flow import Variable, loop, when
from ._simd import Pointer, Value, constant, first_lanes, fma, lanes_of, shuffle

# Asks for memory that a later block needs; called once a turn with the loop's index.
Prefetcher = Callable[[Value], None]


def dot_tile(
    rows: Sequence[Pointer], others: Sequence[Pointer], depth: Value, prefetch: Prefetcher
) -> list[list[Value]]:
    """Every dot product of one of `rows` with one of `others`: for each row, vectors that hold them in order."""
    dtype = rows[0].dtype
    width = lanes_of(dtype)
    sums = [[Variable(constant(0, dtype, width)) for _ in others] for _ in rows]

    def accumulate(d: Value, mask: Value | None) -> None:
        prefetch(d)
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
    return [_lane_sums([total.value for total in row_sums]) for row_sums in sums]


def _lane_sums(vectors: list[Value]) -> list[Value]:
    """Each vector's sum, side by side. Adding neighbours of two vectors at once shares the shuffles."""
    count, width = len(vectors), vectors[0].width
    even, odd = range(0, 2 * width, 2), range(1, 2 * width, 2)
    for _ in range(width.bit_length() - 1):
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        vectors = [shuffle(even, *pair) + shuffle(odd, *pair) for pair in pairs]
    return [shuffle(range(min(width, count - i * width)), vector) for i, vector in enumerate(vectors)]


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
