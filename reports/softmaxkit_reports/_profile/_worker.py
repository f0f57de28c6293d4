"""A fresh process in which every library is held to the same number of threads, and which never outlives this one."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from .._errors import Interrupted, WorkerDied, WorkerError

# Each is read once, as its library loads. The last is XLA's.
_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PJRT_NPROC",
)
_PROGRAM = Path(__file__).with_name("_worker_program.py")
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Worker:
    """`worker(function, *args)` calls the function in that process. It is `send`, then `receive`."""

    def __init__(self, process: Any) -> None:
        self._process = process

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        self.send(function, *args)
        return self.receive()

    def send(self, function: Callable[..., Any], *args: Any) -> None:
        # Twice pickled, so that a request which the worker cannot load leaves the stream in order.
        request = pickle.dumps((function, args))
        with suppress(OSError):  # it has died, as `receive` will say
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        try:
            result, error, traceback = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerDied(f"the process that ran it died with status {self._process.wait()}") from None
        if error:
            raised = WorkerError(error)
            raised.add_note(traceback)
            raise raised
        return result


@contextmanager
def worker(threads: int, library: Path | None = None) -> Iterator[Worker]:
    """With `library`, the process imports softmaxkit from that folder, and keeps its compiled code there."""
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
    if library:
        environment["NUMBA_CACHE_DIR"] = str(library / "compiled")
    paths = [str(library), *sys.path] if library else sys.path
    command = [sys.executable, "-P", str(_PROGRAM), str(threads), *map(str, paths)]
    with _signals_as_exceptions():
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            yield Worker(process)
        finally:
            _end(process)


def _end(process: Any) -> None:
    """Its children end too: torch.compile has some, and a user's function may."""
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    for member in (process, *family):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            pipe.close()


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    """Only while a worker lives. At other times a handler would have to wait for a user's compiled code to return."""

    def interrupt(number: int, frame: Any) -> None:
        raise Interrupted(number)

    taken = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
