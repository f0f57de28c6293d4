"""What a worker runs: it answers pickled calls on its standard input. The arguments are its threads and `sys.path`.

It imports nothing of this project, so that a softmaxkit which cannot be imported is an answer like any other.
"""

import ctypes
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress

# Just under the largest block that glibc's malloc will keep for reuse.
_LARGEST_KEPT_BLOCK = 31 * 2**20
_PR_SET_PDEATHSIG = 1


def _prepare(threads: int) -> None:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        # Elsewhere, a worker whose parent was killed outright ends when its call does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    # Freeing a large block puts malloc in the state of a long-running program, where smaller blocks are reused
    # without page faults. Otherwise a point's times would depend on which points came before it.
    bytes(_LARGEST_KEPT_BLOCK)


def _answer(request: bytes) -> bytes:
    """The result, the error in one line, and its traceback."""
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((function(*args), "", ""))
    except Exception as error:
        return pickle.dumps((None, f"{type(error).__name__}: {error}", traceback.format_exc()))


def _serve() -> None:
    # The pipes get numbers of their own, so that the functions may print and read.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        while True:
            answer = _answer(pickle.load(requests))
            sys.stdout.flush()
            answers.write(answer)
            answers.flush()


if __name__ == "__main__":
    _prepare(int(sys.argv[1]))
    sys.path[:] = sys.argv[2:]
    with suppress(EOFError, BrokenPipeError):  # the parent has gone
        _serve()
