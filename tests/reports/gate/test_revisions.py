"""`softmaxkit compare REV REV`, in a repository whose kernels are a few lines of NumPy."""

import os
import subprocess
from pathlib import Path

import pytest

from softmaxkit_reports._gate._revisions import export

KERNELS = """
import time
import numpy as np

def softmax(x):
    time.sleep({seconds})
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
"""
OLD = KERNELS.format(seconds=0.002)
POINT = "--op", "softmax", "--shape", "4x5", "--threads", "1"


def git(*words):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def commit(cli, tmp_path_factory, monkeypatch):
    """Commits kernels on top of the tag `old`."""

    def write(source):
        Path("kernels/softmaxkit/__init__.py").write_text(source)
        git("add", ".")
        git("commit", "--allow-empty", "-m", "Change the kernels")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    git("init")
    git("commit", "--allow-empty", "-m", "Begin")
    git("tag", "empty")
    Path("kernels/softmaxkit").mkdir(parents=True)
    write(OLD)
    git("tag", "old")
    return write


def files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_slower_revision_fails_and_the_repository_is_only_read(cli, commit):
    commit(KERNELS.format(seconds=0.02))
    Path("kernels/softmaxkit/__init__.py").write_text("unfinished work")
    before = files()
    status, output, errors = cli("compare", "old", "HEAD", *POINT)
    assert (status, output.count("REGRESSION: softmax 4x5")) == (1, 1)
    assert "uncommitted" in errors
    assert files() == before


@pytest.mark.slow
def test_a_faster_revision_passes_and_what_the_old_one_lacks_is_named(cli, commit):
    commit(KERNELS.format(seconds=0))
    status, output, errors = cli("compare", "old", "HEAD", *POINT, "--op", "entropy")
    assert (status, "faster" in output) == (0, True)
    assert "entropy 4x5 float32 was not compared" in errors


@pytest.mark.slow
def test_a_wrong_result_is_a_regression_and_no_baseline(cli, commit):
    commit(OLD.replace("e / e.sum", "2 * e / e.sum"))
    status, output, _ = cli("compare", "old", "HEAD", *POINT)
    assert (status, "wrong result" in output) == (1, True)
    status, _, errors = cli("compare", "HEAD", "old", *POINT)
    assert (status, "nothing was compared" in errors) == (2, True)


@pytest.mark.parametrize(("source", "cause"), [("def (", "SyntaxError"), ("import os; os._exit(7)", "status 7")])
def test_a_revision_that_cannot_be_imported_is_named(refused, commit, source, cause):
    commit(source)
    error = refused("compare", "old", "HEAD", *POINT)
    assert "HEAD" in error and "does not build" in error and cause in error


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mian", "mian is neither a file nor a git revision"),
        ("f" * 40, "not a commit"),
        ("HEAD:kernels", "not a commit"),
        ("--all", "--all is neither"),
        ("empty", "no kernels/softmaxkit"),
        ("kernels/softmaxkit/__init__.py", "two results files or two git revisions"),
    ],
)
def test_what_is_no_revision_of_the_kernels_is_refused(refused, commit, name, cause):
    assert cause in refused("compare", "--", "old", name)


def test_a_copy_is_shared_while_it_is_used_and_then_removed(commit, monkeypatch):
    commit(OLD)
    first = export("old").folder
    monkeypatch.chdir("kernels")
    assert export("HEAD").folder == first
    assert (first / "softmaxkit/__init__.py").read_text() == OLD
    monkeypatch.chdir("..")
    commit("")
    os.utime(first, (0, 0))
    assert list(first.parent.iterdir()) == [first] and export("HEAD").folder.exists() and not first.exists()
