"""softmax, log_softmax and logsumexp."""

import functools
from typing import Any

from ._arrays import DeviceArray, absent
from ._exp import precision
from ._primitives import Pointer, Real, device, log1p, reciprocal
from ._queue import Queue
from ._rows import RowOperation, map_rows


@functools.cache
def _operation(dtype: str, logarithm: bool) -> RowOperation:
    _, _, _, _, per_unit, zero, one, _, _ = precision(dtype)

    @device
    def begin(arguments: Any, row: int, logits: Pointer) -> tuple[Real, ...]:
        return zero, zero, zero, zero

    @device
    def finish(arguments: Any, context: Any, top: Real, rest: Real, mass: Real, cost: Real) -> tuple[Real, Any]:
        # A logit of +inf makes `rest` infinite. logsumexp is then +inf, and every other result NaN.
        spoilt = rest - rest
        if logarithm:
            log_sum = log1p(rest)
            return top + log_sum, (top, log_sum + spoilt)
        return zero, (top, per_unit * reciprocal(one + rest) + spoilt)

    @device
    def emit(arguments: Any, state: Any, k: int, x: Real, e: Real) -> Real:
        top, normaliser = state
        return (x - top) - normaliser if logarithm else e * normaliser

    @device
    def may_write(arguments: Any) -> bool:
        return True

    name = "log_softmax" if logarithm else "softmax"
    return RowOperation(name, dtype, begin, None, finish, emit, may_write, reads_logits=logarithm)


def softmax(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, False), 0, x, out, absent(x.dtype))


def log_softmax(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, True), 0, x, out, absent(x.dtype))


def logsumexp(queue: Queue, x: DeviceArray, out: DeviceArray) -> None:
    map_rows(queue, _operation(x.dtype, True), 0, x, absent(x.dtype), out)
