"""Keep BLAS's threads out of the kernels' way."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

# After each call OpenBLAS's threads spin for tens of milliseconds and stall the kernels' own.
# Only this many multiply-adds repay that.
_WORTH_THREADS = 1e10
# The limit is the whole process's, so only one thread at a time may set it and put it back.
_limit_in_use = threading.Lock()


@contextmanager
def blas_threads_for(work: float = 0) -> Iterator[None]:
    """Confine BLAS to the calling thread, unless there is much `work` in large products."""
    if work > _WORTH_THREADS or not _limit_in_use.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1):
            yield
    finally:
        _limit_in_use.release()


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
