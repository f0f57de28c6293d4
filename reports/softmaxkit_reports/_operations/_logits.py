"""Logits of the kinds that break softmax. Every function of a row of classes is checked on them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, cast
from .._results._records import Effort
from .._ulp import float_info
from ._case import LAYOUTS, Case

# Around the widths of vectors, warps and blocks, where kernels change path.
_QUICK_WIDTHS = (1, 2, 3, 4, 7, 8, 10, 16, 17, 31, 32, 64, 65, 128, 129, 256, 1_024, 1_025, 4_096, 8_193, 70_001)
_MORE_WIDTHS = (6, 9, 11, 12, 13, 14, 15, 24, 33, 48, 63, 100, 127, 255, 257, 512, 513, 1_000, 1_023, 2_049, 32_768)
# Enough rows or bytes for blocks, threads and their remainders.
_QUICK_SHAPES = ((1, 5), (64, 16), (1_031, 10), (4_099, 33), (70_001, 3))
_MORE_SHAPES = ((2, 5), (257, 100), (1_101, 1_000), (3, 262_147))
# Every kind of row is tried at these widths.
_HARD_WIDTHS = {Effort.QUICK: (5, 37, 1_500), Effort.USUAL: (5, 16, 37, 300, 1_500, 20_011)}
_ROWS = 7
# Large enough that exp overflows in either dtype if the shift misses this entry.
_LEAD = 800


def logit_cases(dtype: str, effort: Effort) -> Iterator[Case]:
    """Cases whose one argument is an (N, K) array."""
    rng = np.random.default_rng(0)

    def case(kind: str, title: str, x: Array, **flags: Any) -> Case:
        return Case(kind, title, (cast(x, dtype),), **flags)

    def logits(*shape: int) -> Array:
        return 3 * rng.standard_normal(shape)

    for shape in ((_ROWS, 5), (4, 16), (3, 64)):
        yield case("value", "ordinary logits", logits(*shape).round(1))
    for width in _HARD_WIDTHS[effort]:
        for kind, title, x in hard_rows(partial(logits, _ROWS, width), float_info(dtype)):
            yield case(kind, title, x, overflowed=bool(np.isposinf(x).any()))
    for width in (5, 37):
        one_of_each = [x[1] for _, _, x in hard_rows(partial(logits, _ROWS, width), float_info(dtype))]
        yield case("special values", "hard rows side by side", np.array(one_of_each), overflowed=True, smoke=True)
    for kind, value in (("shift", _LEAD), ("special values", -np.inf), ("special values", np.nan)):
        yield case(kind, f"{value} at each position in turn", np.where(np.eye(67), value, logits(67, 67)))

    more = effort > Effort.QUICK
    for width in sorted(_QUICK_WIDTHS + more * _MORE_WIDTHS):
        rows = 3 + width % 7 if width < 4_000 else 3
        yield case("size", f"rows of {width:,}", logits(rows, width), smoke=width in (129, 1_025, 4_096))
        # An idle lane that holds 0 would outweigh these rows.
        yield case("size", f"rows of {width:,} far below 0", logits(rows, width) - _LEAD)
        yield case("size", f"rows of {width:,} led by a late entry", _led_late(logits(rows, width)))
    for shape in _QUICK_SHAPES + more * _MORE_SHAPES:
        yield case("size", "{:,} rows of {:,}".format(*shape), logits(*shape))
    yield case("size", "no rows", logits(0, 5))
    terms = 0.03 * logits(1, 1_048_579 if more else 200_003)
    # torch rounds this sum to the dtype, and it is past float16's range.
    yield case("precision", "a long sum of near-equal terms", terms, strict_only=dtype == "float16")

    for shape in ((_ROWS, 5), (64, 16), (_ROWS, 1_500)):
        for layout in list(LAYOUTS)[1:]:
            yield case("layout", layout, logits(*shape), layout=layout)
        yield case("side effect", "calls in turn", logits(*shape), repeat=True)


def hard_rows(logits: Callable[[], Array], info: Any) -> Iterator[tuple[str, str, Array]]:
    """The kind and title of each kind of row, and some rows of it."""
    shape = logits().shape
    row, column = np.indices(shape)
    last = shape[1] - 1
    # One entry in each row, from the first column to the last.
    one = column == row * last // (shape[0] - 1)
    largest, underflow = float(info.max), -np.log(float(info.tiny))

    for offset in (100, -100, 1e4, -1e4, 1e10, -1e10, largest / 4, -largest / 4):
        if abs(offset) < largest:
            yield "shift", f"logits near {offset:.3g}", logits() + offset
    for scale in np.minimum([1e4, 1e20], largest / 64):
        yield "shift", f"logits of size {scale:.3g}", logits() * scale
    yield "shift", "rows at different offsets", logits() + 1_000 * (row - 3)
    yield "shift", "one entry far above the rest", logits() + _LEAD * one
    yield "shift", "one entry far below the rest", logits() - 10 * _LEAD * one
    yield "shift", "rising logits", logits() + 2 * _LEAD * column / last
    yield "shift", "falling logits", logits() - 2 * _LEAD * column / last
    yield "shift", "the largest numbers of both signs", np.where(one, largest, np.where(column == 1, -largest, 0))
    yield "shift", "the lowest number as a mask", np.where(column % 2, -largest, logits())

    yield "precision", "ordinary logits", logits()
    yield "precision", "logits near 0", logits() * 1e-4
    yield "precision", "tiny probabilities", logits() - underflow * column / last
    yield "precision", "widely spread logits", logits() * underflow / 6
    yield "precision", "confident rows", logits() / 3 + one * (10 + row * underflow / 8)
    yield "precision", "equal logits", np.asarray(row - 3.0)
    yield "precision", "tied maxima", np.where(one | (column == 2), 16, logits())

    yield "special values", "a masked class", np.where(one, -np.inf, logits())
    yield "special values", "masked leading classes", np.where(column < last - 1, -np.inf, logits())
    yield "special values", "all but one class masked", np.where(one, logits(), -np.inf)
    yield "special values", "masked classes among very low logits", np.where(one, -np.inf, logits() - largest / 4)
    yield "special values", "a row with every class masked", np.where(row == 1, -np.inf, logits())
    for place in (0, last // 2, last):
        entry = (row == 1) & (column == place)
        yield "special values", "NaN in one row", np.where(entry, np.nan, logits())
        yield "special values", "+inf in one row", np.where(entry, np.inf, logits())


def _led_late(x: Array) -> Array:
    """The last entry leads in the first row, the one before it in the second, and so on."""
    rows = np.arange(len(x))
    x[rows, (-1 - rows) % x.shape[1]] += _LEAD
    return x


def normal(shape: tuple[int, ...], seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape)
