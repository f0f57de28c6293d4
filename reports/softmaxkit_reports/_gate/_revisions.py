"""Copy a git revision's kernels out of the repository, which is only read."""

import io
import os
import shutil
import subprocess
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._errors import UsageError

_SOURCE_ROOT = "kernels"
_KEPT_SECONDS = 7 * 24 * 3600


class Revision(NamedTuple):
    name: str  # as the user gave it
    commit: str
    folder: Path  # holds the package, and its compiled code

    def __str__(self) -> str:
        return self.name if self.commit.startswith(self.name) else f"{self.name} ({self.commit[:7]})"


def export(name: str) -> Revision:
    """Revisions with the same kernels share a folder, which is kept so that the next comparison compiles nothing."""
    unknown = f"{name} is neither a file nor a git revision"
    top = _git(Path(), "rev-parse", "--show-toplevel", failure=f"{unknown}: this folder is in no git repository")
    root = Path(os.fsdecode(top).strip())
    commit = _resolve(root, f"{_resolve(root, name, unknown)}^{{commit}}", f"{name} is not a commit")
    lacking = f"{name} does not build: it has no {_SOURCE_ROOT}/softmaxkit"
    _resolve(root, f"{commit}:{_SOURCE_ROOT}/softmaxkit/__init__.py", lacking)
    tree = _resolve(root, f"{commit}:{_SOURCE_ROOT}", lacking)

    store = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "softmaxkit", "revisions")
    try:
        if not (store / tree).exists():
            _unpack(_git(root, "archive", "--format=zip", tree, failure=f"git cannot export {name}"), store / tree)
        os.utime(store / tree)
        _remove_unused(store)
    except OSError as error:
        raise UsageError(f"cannot copy {name} to {store}: {error.strerror}; XDG_CACHE_HOME moves it") from error
    return Revision(name, commit, store.absolute() / tree)


def has_uncommitted_kernels() -> bool:
    words = "--no-optional-locks", "status", "--porcelain", "--", f":/{_SOURCE_ROOT}"
    return bool(_git(Path(), *words, failure="git cannot read the working tree"))


def _resolve(root: Path, name: str, failure: str) -> str:
    return _git(root, "rev-parse", "--verify", "--end-of-options", name, failure=failure).decode().strip()


def _git(folder: Path, *words: str, failure: str) -> bytes:
    try:
        return subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True).stdout
    except FileNotFoundError as error:
        raise UsageError("comparing revisions needs git, which was not found") from error
    except subprocess.CalledProcessError as error:
        raise UsageError(failure) from error


def _unpack(archive: bytes, folder: Path) -> None:
    """Under another name first, so that no half-written copy is ever used."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as drafts:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(draft := Path(drafts, "draft"))
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # if it does, another comparison was quicker
                raise


def _remove_unused(store: Path) -> None:
    for folder in store.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder)
