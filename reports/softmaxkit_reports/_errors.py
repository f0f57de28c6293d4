"""The errors that the command line turns into one line and an exit status."""

from importlib.util import find_spec


class UsageError(Exception):
    """A wrong call or unreadable input."""


class WorkerError(Exception):
    """A call in the timing process raised. The traceback is in the exception's note."""


class WorkerDied(Exception):
    """The timing process ended without an answer."""


class Interrupted(KeyboardInterrupt):
    """A signal other than Ctrl-C asked the program to end."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal


def require(extra: str, *modules: str) -> None:
    """Name the extra to install if one of the modules is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise UsageError(f"{module} is not installed; in a clone of softmaxkit, run: pip install '.[{extra}]'")


def describe(error: BaseException) -> str:
    """An exception as one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300].removesuffix(": ")
