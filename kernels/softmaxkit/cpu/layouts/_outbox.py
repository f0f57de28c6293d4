"""Results on their way to an output that is too large for the caches.

An ordinary store first reads its cache line from memory, and a streaming store does not. But that takes only whole,
aligned lines, so results gather on the stack first, from where they also leave while the next rows are computed.
"""

from .. import _tuning
from .._instruction_set import CACHE_LINE
from ..simd._flow import Variable, loop, loop_while, when
from ..simd._values import Pointer, Value, constant, lanes_of, minimum, stream_fence


class Outbox:
    """For elements that are put in the order in which they lie from `out` on."""

    def __init__(self, out: Pointer) -> None:
        self._line, self._width = CACHE_LINE // out.dtype.itemsize, lanes_of(out.dtype)
        self._capacity = _tuning.KEPT_ROW_BYTES // out.dtype.itemsize + self._line
        self._buffer = Pointer.on_stack(out.dtype, self._capacity + _tuning.ROW_REGISTERS * self._width + self._line)
        # The buffer stands for the output from `_start` on, which is where a line starts.
        self._out, skipped = out, out.number() % CACHE_LINE // out.dtype.itemsize
        self._start, self._sent, self._filled = Variable(-skipped), Variable(skipped), Variable(skipped)

    def put(self, values: Value, count: Value) -> None:
        """The first `count` of the values, or all if there are fewer."""
        (self._buffer + self._filled.value).store(values)
        self._filled.value = self._filled.value + minimum(count, values.width * len(values.parts))
        with when(self._filled.value > self._capacity):
            self.flush()

    def send_some(self, count: int, lag: int = 0) -> None:
        """Whole lines of about `count` elements, if there are so many and `lag` more."""
        count += -count % self._line
        sent = self._sent.value
        with when((sent + count + lag <= self._filled.value) & (sent & self._line - 1 == 0)):
            self._stream(sent, count)
            self._sent.value = sent + count

    def flush(self) -> None:
        """Send all the whole lines, and move the rest to the front."""
        whole = self._filled.value & -self._line
        with when(whole > 0):
            self._copy(self._sent.value + (self._line - 1) & -self._line)
            for _ in loop_while(lambda: self._sent.value < whole):
                self._stream(self._sent.value, self._line)
                self._sent.value = self._sent.value + self._line
            self._buffer.store((self._buffer + whole).load(self._line))
            self._start.value, self._filled.value = self._start.value + whole, self._filled.value - whole
            self._sent.value = constant(0)

    def close(self) -> None:
        self.flush()
        self._copy(self._filled.value)
        stream_fence()

    def _stream(self, first: Value, count: int) -> None:
        (self._out + self._start.value + first).stream((self._buffer + first).load(self._width, count // self._width))

    def _copy(self, stop: Value) -> None:
        """For the lines at the two ends, whose other elements are not ours to write."""
        for i in loop(self._sent.value, stop):
            self._out[self._start.value + i] = self._buffer[i]
        self._sent.value = stop
