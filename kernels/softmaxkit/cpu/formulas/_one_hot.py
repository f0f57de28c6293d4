"""One-hot targets."""

from typing import Any

from numba import types

from .. import _tuning
from ..runtime._compile import jit, kernel
from ..runtime._pointers import INDICES, PointerType
from ..runtime._threads import TEAM, run_parts
from ..simd._tracing import share


@kernel(lambda bits: types.void(TEAM, INDICES, PointerType(bits), PointerType(bits), types.int64, types.int64))
def one_hot(team: Any, labels: Any, out: Any, one: Any, n_rows: int, n_classes: int) -> None:
    """`out` and `one` are seen as integers of their size, so one kernel serves several dtypes."""
    run_parts(team, _one_hot_part, (labels, out, one, n_rows, n_classes))


@jit
def _one_hot_part(labels: Any, out: Any, one: Any, n_rows: int, n_classes: int, part: int, parts: int) -> None:
    start, stop = share(n_rows, 1, part, parts)
    # The ones go in while the cleared rows are still in the cache.
    step = max(1, _tuning.KEPT_ROW_BYTES // 4 // n_classes)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        for i in range(first * n_classes, last * n_classes):
            out[i] = 0
        for row in range(first, last):
            out[row * n_classes + labels[row]] = one[0]
