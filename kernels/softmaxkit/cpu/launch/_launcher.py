"""Choose the layout and the threads for a routine over rows."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from ..._dtypes import compute_dtype
from .. import _tuning
from ..layouts._shares import GRAIN, division, layout_of
from ..runtime._compile import Kernel
from ..runtime._pointers import packed
from ..runtime._threads import ALONE, parts_for, team_of, thread_count


def launcher(
    driver: Kernel, routine: Callable[[str], Kernel], shape: Any, stored: np.dtype, has_out: bool, layout: str = ""
) -> Callable[..., Any]:
    """The driver as a function of `(number, source, out, ...)`, with its team, routine and `shape` bound."""
    dtype, size = compute_dtype(stored), shape.n_rows * shape.n_classes
    whole = layout or layout_of(shape.n_rows, shape.n_classes, dtype)
    cycles = size * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE
    if cycles < _tuning.THREADED_CYCLES:
        return MethodType(driver.entry, packed(ALONE, routine(whole).address, False, shape))
    # A new result gains nothing from streaming, since the system has just cleared its pages into the cache.
    large = (
        has_out and whole == "rows" and stored == dtype and size * dtype.itemsize >= _tuning.PROCESSOR.streamed_bytes
    )

    @functools.cache
    def launch_for(threads: int, streamed: bool) -> Callable[..., Any]:
        if whole == "columns":
            parts, segmented = parts_for(cycles, shape.n_rows // GRAIN), False
        else:
            parts, segmented = division(cycles, shape.n_rows, dtype)
        address = routine("segments" if segmented else "streamed" if streamed else whole).address
        return MethodType(driver.entry, packed(team_of(parts), address, segmented, shape))

    def on_threads(number: float, source: Any, out: Any, *others: Any) -> Any:
        # In place, the output's lines have been read already.
        streamed = large and out.flags.aligned and not np.may_share_memory(out, source)
        return launch_for(thread_count(), streamed)(number, source, out, *others)

    return on_threads
