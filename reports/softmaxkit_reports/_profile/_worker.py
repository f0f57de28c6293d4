"""A fresh process in which every library is held to the same number of threads."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

# Each is read once, as its library loads. The last is XLA's.
_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PJRT_NPROC",
)
# Just under the largest block that glibc's malloc will keep for reuse.
_LARGEST_KEPT_BLOCK = 31 * 2**20


@contextmanager
def worker(threads: int) -> Iterator[Callable[..., Any]]:
    """Yield `run(function, *args)`, which calls the function in that process and returns its result."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _prepare, (threads,)) as pool:
        # Only while the process starts, since this one's Numba reads the variables again at each compile.
        with patch.dict(os.environ, dict.fromkeys(_THREAD_VARIABLES, str(threads))):
            pool.submit(int)
        yield lambda function, *args: pool.submit(function, *args).result()


def _prepare(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    # Freeing a large block puts malloc in the state of a long-running program, where smaller blocks are reused
    # without page faults. Otherwise a point's times would depend on which points came before it.
    np.empty(_LARGEST_KEPT_BLOCK, np.uint8)
