"""Tell a person at a terminal why a first fit or command is slow."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MESSAGE = "softmaxkit: compiling kernels for this processor. They are kept on disk, so later runs start quickly."
# One kernel takes about a second, so work that is still compiling after this long probably needs several.
PATIENCE_SECONDS = 2.0

_open_blocks: list[None] = []
_seconds_compiling = 0.0
_cache_has_served = False
_told = False


@contextmanager
def compile_notice() -> Iterator[None]:
    """Within this block, a long wait for the compiler is announced on standard error, if that is a terminal.

    A process says so once. It also serves as a decorator.
    """
    _open_blocks.append(None)
    try:
        yield
    finally:
        _open_blocks.pop()


def note_load() -> None:
    global _cache_has_served
    _cache_has_served = True


@contextmanager
def noted_compile() -> Iterator[None]:
    """If the first kernel that a process needs is not on disk, the others will not be either."""
    global _seconds_compiling
    if _open_blocks and (not _cache_has_served or _seconds_compiling > PATIENCE_SECONDS):
        _tell()
    start = time.perf_counter()
    yield
    _seconds_compiling += time.perf_counter() - start


def _tell() -> None:
    global _told
    # Standard error may be None, closed, or an object that can only write.
    with suppress(AttributeError, OSError, ValueError):
        if not _told and sys.stderr.isatty():
            _told = True
            print(MESSAGE, file=sys.stderr, flush=True)
