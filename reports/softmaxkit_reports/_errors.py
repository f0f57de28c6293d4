"""The errors that the command line turns into one line and exit status 2."""

from importlib.util import find_spec


class UsageError(Exception):
    """A wrong call or unreadable input."""


def require(extra: str, *modules: str) -> None:
    """Name the extra to install if one of the modules is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise UsageError(f"{module} is not installed; in a clone of softmaxkit, run: pip install '.[{extra}]'")


def describe(error: BaseException) -> str:
    """An exception as one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300].removesuffix(": ")
