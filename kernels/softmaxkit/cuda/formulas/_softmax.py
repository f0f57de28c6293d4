"""softmax, log_softmax and logsumexp."""

import functools
from typing import Any

from ..layouts._row_operation import RowOperation, Rows, Summary
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Queue
from ..simt._exp import precision
from ..simt._primitives import Pointer, Real, device, log1p, reciprocal


@functools.cache
def _operation(dtype: str, logarithm: bool) -> RowOperation:
    numbers = precision(dtype)
    per_unit, zero, one = numbers.per_unit, numbers.zero, numbers.one

    @device
    def anticipate(arguments: Any, row: int) -> None:
        pass

    @device
    def begin(arguments: Any, row: int, logits: Pointer) -> tuple[Real, int, int]:
        return zero, 0, row

    @device
    def evaluate(arguments: Any, context: Any, summary: Summary) -> Real:
        return summary.top + log1p(summary.rest) if logarithm else zero

    @device
    def normalise(arguments: Any, context: Any, summary: Summary) -> tuple[Real, Real]:
        top, rest, _, _ = summary
        # A logit of +inf makes `rest` infinite, and the row NaN.
        return top, (log1p(rest) if logarithm else per_unit * reciprocal(one + rest)) + (rest - rest)

    @device
    def emit(arguments: Any, state: Any, k: int, x: Real, e: Real) -> Real:
        top, normaliser = state
        return (x - top) - normaliser if logarithm else e * normaliser

    @device
    def may_write(arguments: Any) -> bool:
        return True

    name = "log_softmax" if logarithm else "softmax"
    return RowOperation(
        name, dtype, anticipate, begin, None, evaluate, normalise, emit, may_write, reads_logits=logarithm
    )


def softmax(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, False), 0, Rows(x, out, absent(x.dtype)))


def log_softmax(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, True), 0, Rows(x, out, absent(x.dtype)))


def logsumexp(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, True), 0, Rows(x, absent(x.dtype), out))
