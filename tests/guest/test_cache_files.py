"""The cache's files and its key, without the compiler."""

import importlib
import importlib.abc
import importlib.util
import os
import py_compile
import shutil
import sys

import pytest

from softmaxkit._cache_files import read_cached, write_cached
from support.processes import PACKAGE

CODE = bytes(range(256)) * 64
DAMAGE = {
    "emptied": lambda stored: b"",
    "cut short": lambda stored: stored[:-1],
    "added to": lambda stored: stored + b"\0",
    "a zeroed page": lambda stored: stored[:4096] + bytes(4096) + stored[8192:],
    "a flipped first bit": lambda stored: bytes([stored[0] ^ 1]) + stored[1:],
    "a flipped last bit": lambda stored: stored[:-1] + bytes([stored[-1] ^ 128]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_and_is_mended(damage, tmp_path):
    write_cached([tmp_path], "kernel", CODE)
    (tmp_path / "kernel").write_bytes(DAMAGE[damage]((tmp_path / "kernel").read_bytes()))
    assert read_cached([tmp_path], "kernel") is None
    write_cached([tmp_path], "kernel", CODE)
    assert read_cached([tmp_path], "kernel") == CODE


def test_one_kernels_file_cannot_pass_for_anothers(tmp_path):
    write_cached([tmp_path], "one", CODE)
    (tmp_path / "one").rename(tmp_path / "other")
    assert read_cached([tmp_path], "other") is None


@pytest.mark.parametrize("make", [os.mkdir, *([os.mkfifo] if hasattr(os, "mkfifo") else [])])
def test_something_else_in_a_files_place(make, tmp_path):
    make(tmp_path / "kernel")
    assert read_cached([tmp_path], "kernel") is None
    write_cached([tmp_path], "kernel", CODE)
    assert os.listdir(tmp_path) == ["kernel"]


def test_folders_are_tried_up_to_the_first_writable_one(tmp_path):
    (tmp_path / "file").touch()
    blocked, first, second = tmp_path / "file/cache", tmp_path / "first", tmp_path / "second"
    write_cached([blocked], "kernel", CODE)
    write_cached([blocked, second, first], "kernel", CODE)
    assert read_cached([blocked, second], "kernel") == CODE
    assert read_cached([first, second], "kernel") is None


def test_others_may_read_a_cache_file_as_they_may_any_new_file(tmp_path):
    write_cached([tmp_path], "kernel", CODE)
    (tmp_path / "plain").touch()
    assert (tmp_path / "kernel").stat().st_mode == (tmp_path / "plain").stat().st_mode


class Frozen(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    """Holds a program's modules in memory, as a freezer's importer does."""

    def __init__(self, sources):
        self.sources = sources

    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name in self.sources else None

    def get_source(self, name):
        return self.sources[name]

    def is_package(self, name):
        return "._" not in name


def digest_when_shipped(form, folder, helper="STEP = 1", shared="", elsewhere=""):
    """The key of `cpu` in a small package with the real `_sources`."""
    sources = {"kit": "", "kit._sources": (PACKAGE / "_sources.py").read_text("utf-8"), "kit._shared": shared}
    sources |= {"kit.cpu": "", "kit.cpu.inner": "", "kit.cpu.inner._helper": helper, "kit.api": elsewhere}
    for name, source in sources.items():
        path = folder / "files" / (name.replace(".", "/") + (".py" if "._" in name else "/__init__.py"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8")
        if form == "bytecode":
            py_compile.compile(path, f"{path}c", name, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
            path.unlink()
    with pytest.MonkeyPatch.context() as patch:
        if form == "frozen":
            patch.setattr(sys, "meta_path", [Frozen(sources), *sys.meta_path])
        else:
            zipped = form == "zipped" and shutil.make_archive(folder / "program", "zip", folder / "files")
            patch.syspath_prepend(zipped or folder / "files")
        try:
            return {name: importlib.import_module(name) for name in sources}["kit._sources"].source_digest("cpu")
        finally:
            for name in sources:
                sys.modules.pop(name, None)


@pytest.mark.parametrize("form", ["sources", "bytecode", "zipped", "frozen"])
def test_the_key_follows_the_kernels_code_and_nothing_else(form, tmp_path):
    original = digest_when_shipped(form, tmp_path / "original")
    assert digest_when_shipped(form, tmp_path / "moved", elsewhere="STEP = 2") == original
    assert digest_when_shipped(form, tmp_path / "nested", helper="STEP = 2") != original
    assert digest_when_shipped(form, tmp_path / "shared", shared="STEP = 2") != original
