"""A fingerprint of the package's code, which keys the compile caches."""

import functools
import hashlib
import marshal
import sys
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable


def source_digest(folder: str) -> bytes:
    """Covers every module in that folder of the package, at any depth, and the private ones that all folders share.

    Files are read only once. So call this at import, lest a later edit be filed under the code that is running.
    """
    return _digest_of_files(folder) or _digest_of_frozen_code(folder)


@functools.cache
def _digest_of_files(folder: str) -> bytes:
    """The files may lie in a zip archive, and be bytecode only. Empty if there are none."""
    package = resources.files(__package__)
    if not package.is_dir():
        return b""
    shared = [entry for entry in package.iterdir() if entry.name.startswith("_") and not entry.name.startswith("__")]
    if not (own := sorted(_modules(package / folder, ""))):
        return b""
    named = [*sorted(module for entry in shared for module in _modules(entry, "")), *own]
    return hashlib.sha256(b"\0".join(name.encode() + b"\0" + code for name, code in named)).digest()


def _modules(entry: Traversable, parent: str) -> Iterator[tuple[str, bytes]]:
    if entry.is_file() and entry.name.endswith((".py", ".pyc")):
        yield parent + entry.name, entry.read_bytes()
    elif entry.is_dir() and entry.name != "__pycache__":
        for child in entry.iterdir():
            yield from _modules(child, f"{parent}{entry.name}/")


def _digest_of_frozen_code(folder: str) -> bytes:
    """A frozen program has no files. A kernel can only be made of modules that are loaded, so their code will do."""
    prefixes = f"{__package__}.{folder}.", f"{__package__}._"
    return hashlib.sha256(
        b"".join(_code_of(name) for name in sorted(sys.modules) if name.startswith(prefixes))
    ).digest()


@functools.cache
def _code_of(name: str) -> bytes:
    loader = sys.modules[name].__loader__
    if loader and hasattr(loader, "get_code") and (code := loader.get_code(name)):
        # Later formats depend on reference counts.
        return marshal.dumps(code, 2)
    return _digest_of_executable()


@functools.cache
def _digest_of_executable() -> bytes:
    """Modules that were compiled to machine code are part of the executable."""
    with open(sys.executable, "rb") as executable:
        return hashlib.file_digest(executable, "sha256").digest()
