"""Start Numba's thread pool, as a guest in a process that has its own settings and may fork at any moment."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numba

from .. import _numba

# Numba's start-up changes both, which would undo a user's `torch.set_num_threads`, for example.
_OPENMP_SETTINGS = {
    "omp_get_max_threads": "omp_set_num_threads",
    "omp_get_max_active_levels": "omp_set_max_active_levels",
}
_OMP_PAUSE_SOFT = 1


class Pool(NamedTuple):
    # Numba's count is the calling thread's own, and can change between calls.
    get_thread_count: Callable[[], int]
    is_slow_to_wake: bool


def _born_by_fork() -> bool:
    """Catch a fork that happened before this import, by Linux's PF_FORKNOEXEC flag."""
    if sys.platform == "linux":
        with suppress(OSError):
            return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 64)
    return False


# GNU OpenMP kills or hangs a forked child that uses a pool its parent started.
_forked = _born_by_fork()


@functools.cache
def thread_limit() -> int:
    """NUMBA_NUM_THREADS if that is set, else OMP_NUM_THREADS, and at most the number of usable cores."""
    if _forked:
        return 1
    # OpenMP takes a list, with a count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if "NUMBA_NUM_THREADS" not in os.environ and outermost.isdecimal() and int(outermost):
        return min(int(outermost), numba.config.NUMBA_NUM_THREADS)
    return numba.config.NUMBA_NUM_THREADS


@functools.cache
def pool() -> Pool:
    runtimes = list(_openmp_runtimes())
    # A fork waits for this lock, so no child inherits half a start.
    with _numba.COMPILER_LOCK, _settings_kept(runtimes):
        get_thread_count = _numba.start_pool()
    if numba.threading_layer() == "omp" and hasattr(os, "register_at_fork"):
        # A child has none of the threads, and another library that shares the runtime would wait for them for ever.
        for pause in [each.omp_pause_resource_all for each in runtimes if hasattr(each, "omp_pause_resource_all")]:
            os.register_at_fork(before=functools.partial(pause, _OMP_PAUSE_SOFT))
    return Pool(get_thread_count, numba.threading_layer() == "workqueue")


def _openmp_runtimes() -> Iterator[Any]:
    """The one that Numba is linked to, and any that the program has loaded for all to see, which takes its place."""
    for name in ["vcomp140"] if sys.platform == "win32" else [_numba.openmp_layer_file(), None]:
        with suppress(OSError):
            yield ctypes.CDLL(name)


@contextmanager
def _settings_kept(runtimes: list[Any]) -> Iterator[None]:
    before = [
        (getattr(runtime, setter), getattr(runtime, getter)())
        for runtime in runtimes
        for getter, setter in _OPENMP_SETTINGS.items()
        if hasattr(runtime, getter)
    ]
    yield
    for restore, value in before:
        restore(value)


def _note_fork() -> None:
    global _forked
    _forked = True
    thread_limit.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
    # A fork waits for another thread's compile, whose locks the child could never take. The last registered goes first.
    for _lock in (_numba.LLVM_LOCK, _numba.COMPILER_LOCK):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
