"""A fingerprint of the source code, which keys the compile caches."""

import functools
import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent


@functools.cache
def source_digest(folder: str) -> bytes:
    """Covers every module in that folder of the package, at any depth, and those at the top that all folders share."""
    digest = hashlib.sha256()
    for path in sorted([*_PACKAGE.glob("_[a-z]*.py"), *(_PACKAGE / folder).rglob("*.py")]):
        digest.update(path.relative_to(_PACKAGE).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.digest()
