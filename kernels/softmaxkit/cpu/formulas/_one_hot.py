"""One-hot targets."""

from typing import Any

from numba import types

from .. import _tuning
from ..runtime._compile import kernel
from ..runtime._pointers import INDICES, PointerType
from ..runtime._threads import TEAM
from ..simd._flow import loop
from ..simd._tracing import share_of, traced_parts
from ..simd._values import Pointer, Value, maximum, minimum


@kernel(lambda bits: types.void(TEAM, INDICES, PointerType(bits), PointerType(bits), types.int64, types.int64))
def one_hot(team: Any, labels: Any, out: Any, one: Any, n_rows: int, n_classes: int) -> None:
    """`out` and `one` are seen as integers of their size, so one kernel serves several dtypes."""
    _one_hot(team, labels, out, one, n_rows, n_classes)


@traced_parts
def _one_hot(
    labels: Pointer, out: Pointer, one: Pointer, n_rows: Value, n_classes: Value, part: Value, parts: Value
) -> None:
    start, stop = share_of(n_rows, 1, part, parts)
    # The ones go in while the cleared rows are still in the cache.
    step = maximum(_tuning.KEPT_ROW_BYTES // 4 // n_classes, 1)
    for first in loop(start, stop, step):
        last = minimum(first + step, stop)
        (out + first * n_classes).clear((last - first) * n_classes)
        for row in loop(first, last):
            out[row * n_classes + labels[row]] = one[0]
