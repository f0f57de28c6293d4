"""The sizes at which a user's function is studied, unless the user names others."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .._results._records import Effort, Point

Shape = tuple[int, ...]
QUICK, USUAL, FULL = Effort.QUICK, Effort.USUAL, Effort.FULL

# For each kind of row, the numbers of rows to time: from where a call's overhead counts to past the cache.
_ROWS: dict[Shape, dict[int, Effort]] = {
    (10,): {1: FULL, 32: QUICK, 2_048: QUICK, 65_536: QUICK, 1_500_000: FULL},
    (1_000,): {1: QUICK, 32: QUICK, 1_024: QUICK, 16_384: USUAL},
    (50_257,): {1: USUAL, 16: USUAL, 128: USUAL},
    (16, 3): {32: FULL, 2_048: FULL, 100_000: FULL},
    (784, 10): {32: QUICK, 512: QUICK, 4_096: QUICK, 60_000: USUAL},
    (256, 1_000): {32: USUAL, 256: USUAL, 2_048: USUAL},
}
# An error grows with the length of a sum, so here the rows get longer.
_LONGER_ROWS = (*((4**i * 2,) for i in (0, 1, 3, 5, 7, 8)), *((4**i, 10) for i in range(1, 7)))
# The exact result is slow, so it is found for about this many entries, or multiply-adds of a product.
_EXACT_WORK = {1: 2**16, 2: 2**21}
_MOST_ROWS = 1_024


def timed_shapes(dimensions: str, effort: Effort) -> list[Shape]:
    """`dimensions` is NxK or NxDxK."""
    rows = {row: counts for row, counts in _ROWS.items() if len(row) == dimensions.count("x")}
    return [(count, *row) for row, counts in rows.items() for count, least in counts.items() if least <= effort]


def error_points(timed: Sequence[Point], *, own_shapes: bool) -> list[Point]:
    """Plain input in the timed dtypes: rows of growing length, or the first rows of the user's own shapes."""
    points = []
    for point in timed:
        longer = [(_MOST_ROWS, *row) for row in _LONGER_ROWS if len(row) == len(point.shape) - 1]
        for count, *row in [point.shape] if own_shapes else longer:
            rows = min(count, max(2, _EXACT_WORK[len(row)] // math.prod(row)))
            points.append(replace(point, shape=(rows, *row), variant="", batch=timed[0].batch))
    return list(dict.fromkeys(points))
