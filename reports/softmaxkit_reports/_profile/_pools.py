"""Keep thread pools from spoiling a timing. OpenMP, OpenBLAS and XLA all spin for a while after their work."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

# Longer than any of them spins.
_SETTLE_SECONDS = 0.3
# Linux only.
_THREADS = Path("/proc/self/task")


def settle() -> None:
    """Wait for the last contender's threads to sleep."""
    if not _THREADS.is_dir():
        time.sleep(_SETTLE_SECONDS / 3)
    deadline = time.perf_counter() + _SETTLE_SECONDS
    while _other_running_threads() and time.perf_counter() < deadline:
        time.sleep(0.001)


def spread_out() -> None:
    """Move the threads that have just woken to a core each, and leave them free to move again.

    The scheduler may wake one on its caller's core, and be slow to part them. Until it does, each spins away its
    time slice waiting for the other, and a call of microseconds takes milliseconds.
    """
    others = _other_running_threads()
    if not others or not hasattr(os, "sched_setaffinity"):
        return
    cores = os.sched_getaffinity(0)
    for thread, core in zip([threading.get_native_id(), *others], cycle(sorted(cores))):
        with suppress(OSError):  # the thread has just ended
            allowed = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, {core})
            os.sched_setaffinity(thread, allowed)


@contextmanager
def on_core(turn: int) -> Iterator[None]:
    """Hold this thread to the core whose turn it is, and the other threads to the other cores.

    Two cores of a virtual machine can differ in speed by half for seconds, so times compare only on the same one.
    """
    if not _THREADS.is_dir():
        yield
        return
    cores = os.sched_getaffinity(0)
    own = {sorted(cores)[turn % len(cores)]}
    _hold_threads(own, cores - own or own)
    try:
        yield
    finally:
        _hold_threads(cores, cores)


def _hold_threads(own: set[int], others: set[int]) -> None:
    for thread in (int(task.name) for task in _THREADS.iterdir()):
        with suppress(OSError):  # the thread has just ended
            os.sched_setaffinity(thread, own if thread == threading.get_native_id() else others)


def _other_running_threads() -> list[int]:
    running = []
    for stat in _THREADS.glob("*/stat"):
        with suppress(OSError):
            if stat.read_text().rpartition(")")[2].split()[0] == "R":
                running.append(int(stat.parent.name))
    return [thread for thread in running if thread != threading.get_native_id()]
