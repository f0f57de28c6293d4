"""Move a strip of a row-major matrix to and from vectors that hold one row in each lane."""

from collections.abc import Iterator, Sequence

import numpy as np

from ._flow import loop
from ._values import Pointer, Value, lanes_of, minimum, shuffle, tree

# Rows this short are cheaper to read whole and pick apart than to read in strips.
PACKED_WIDTHS = (2, 3, 4)


def strip_width(dtype: np.dtype) -> int:
    """Columns in 16 bytes: every vector unit shuffles cheaply within that span, and loads it into any place."""
    return 16 // dtype.itemsize


def load_strip(rows: Sequence[Pointer]) -> list[Value]:
    """`strip_width` columns, from one address for each lane."""
    width = strip_width(rows[0].dtype)
    return _transpose_squares([tree(concatenate, [row.load(width) for row in rows[i::width]]) for i in range(width)])


def transpose_rows(first: Pointer, stride: Value, n_rows: Value, n_columns: Value) -> Iterator[tuple[Value, Value]]:
    """Each column's number and values, for a register's worth of rows. Lanes past the last row repeat it.

    Needs `strip_width` columns, since the last strip overlaps the one before it.
    """
    width = strip_width(first.dtype)
    rows = [first + minimum(lane, n_rows - 1) * stride for lane in range(lanes_of(first.dtype))]
    for start in loop(0, n_columns, width):
        column = minimum(start, n_columns - width)
        for j, values in enumerate(load_strip([row + column for row in rows])):
            yield column + j, values


def store_strip(rows: Sequence[Pointer], columns: list[Value]) -> None:
    width = len(columns)
    squares = _transpose_squares(columns)
    for i, row in enumerate(rows):
        first = i // width * width
        row.store(shuffle(range(first, first + width), squares[i % width]))


def load_packed(source: Pointer, n_columns: int) -> list[Value]:
    """All the columns of adjacent rows, for one of the `PACKED_WIDTHS`."""
    lanes = lanes_of(source.dtype)
    whole = source.load(n_columns * lanes)
    return [shuffle(range(column, n_columns * lanes, n_columns), whole) for column in range(n_columns)]


def store_packed(destination: Pointer, columns: list[Value]) -> None:
    lanes = columns[0].width
    padded = (columns * 2)[:4]
    order = [column * lanes + row for row in range(lanes) for column in range(len(columns))]
    destination.store(shuffle(order, concatenate(*padded[:2]), concatenate(*padded[2:])))


def concatenate(a: Value, b: Value) -> Value:
    return shuffle(range(2 * a.width), a, b)


def _transpose_squares(vectors: list[Value]) -> list[Value]:
    """Transpose each 16-byte square that lies across the vectors, by rounds of perfect shuffles."""
    size, lanes = len(vectors), vectors[0].width
    half = size // 2
    low = [square + i // 2 + i % 2 * lanes for square in range(0, lanes, size) for i in range(size)]
    high = [index + half for index in low]
    for _ in range(size.bit_length() - 1):
        vectors = [shuffle(order, vectors[i], vectors[i + half]) for i in range(half) for order in (low, high)]
    return vectors
