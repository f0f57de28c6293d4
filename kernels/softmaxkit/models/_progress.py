"""The progress bar of `verbose=1`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


class _Bar(tqdm):
    """tqdm's own monitor leaves a thread running, and its own lock fixes multiprocessing's start method."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


def silence(value: float) -> None:
    pass


@contextmanager
def progress(verbose: int, title: str, total: int | None, unit: str, measure: str) -> Iterator[Callable[[float], None]]:
    """A function to call with the value of `measure` after each unit of work."""
    if not verbose:
        yield silence
        return
    with _Bar(total=total, desc=title, unit=unit) as bar:

        def report(value: float) -> None:
            bar.set_postfix_str(f"{measure}={value:.7g}", refresh=False)
            bar.update()

        yield report
