"""The files of a compile cache. Damage of any kind is a miss, and a folder that cannot be written is no error.

`folders` are tried in turn, up to the first writable one. So a read-only image's cache is used, and added to elsewhere.
"""

import hashlib
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read_cached(folders: Iterable[Path], name: str) -> bytes | None:
    for folder in folders:
        with suppress(OSError):
            # Opening a pipe would wait for ever.
            stored = (folder / name).read_bytes() if (folder / name).is_file() else b""
            if stored[:_CHECKSUM_BYTES] == _checksum(name, content := stored[_CHECKSUM_BYTES:]):
                return content
        if _is_writable(folder):
            break
    return None


def write_cached(folders: Iterable[Path], name: str, content: bytes) -> None:
    if (folder := next(filter(_is_writable, folders), None)) is None:
        return
    # The rename keeps other processes from reading half a file. A temporary file would be its owner's alone.
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    with suppress(OSError):
        try:
            draft.write_bytes(_checksum(name, content) + content)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name too, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(name.encode() + b"\0" + content).digest()


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False
