"""Read the next block's rows from memory while this block is multiplied."""

from .._instruction_set import CACHE_LINE
from ..simd._flow import Variable, when
from ..simd._values import Pointer, Value, constant, minimum, select
from ._products import RowBlock

# A turn of a product's innermost loop never reads more lines of X than this.
_MOST_LINES = 4


class Lookahead:
    """Asks for rows `first` to `stop` of those upcoming, at an even pace over so many `turns` of the innermost loop.

    It goes through each row in the order in which it lies, which memory serves far sooner than a line from each.
    """

    def __init__(self, block: RowBlock, row_bytes: Value, first: Value, stop: Value, turns: Value) -> None:
        self._rows, self._row_bytes, self._last = block.upcoming, row_bytes, stop - 1
        # A row that does not start a cache line reaches into one more, and its last step is partly wasted.
        step = (stop - first) * (row_bytes + 2 * CACHE_LINE) // (turns + 1) + 1
        # Whole lines, unless most turns have no new one to ask for.
        step = select(step > CACHE_LINE * 3 // 4, step + CACHE_LINE // 2 & -CACHE_LINE, step)
        self._step = minimum(step, _MOST_LINES * CACHE_LINE)
        self._row, self._next, self._end = Variable(first - 1), Variable(constant(0)), Variable(constant(0))

    @classmethod
    def for_scores(cls, block: RowBlock, row_bytes: Value, turns: Value) -> "Lookahead":
        return cls(block, row_bytes, constant(0), select(block.alone, block.count, block.count + 1 >> 1), turns)

    @classmethod
    def for_gradient(cls, block: RowBlock, row_bytes: Value, turns: Value) -> "Lookahead":
        return cls(block, row_bytes, block.count + 1 >> 1, block.count, turns)

    def turn(self) -> None:
        with when(self._next.value >= self._end.value, likely=False):
            self._row.value = minimum(self._row.value + 1, self._last)
            start = self._rows[self._row.value]
            self._next.value, self._end.value = start & -CACHE_LINE, start + self._row_bytes
        lines = Pointer.at(self._next.value, "i1")
        lines.prefetch(level=2)
        with when(self._step > CACHE_LINE):
            (lines + CACHE_LINE).prefetch(level=2)
            with when(self._step > 2 * CACHE_LINE):
                (lines + 2 * CACHE_LINE).prefetch(2 * CACHE_LINE, level=2)
        self._next.value = self._next.value + self._step
