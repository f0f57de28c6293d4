"""The PTX cache on disk."""

import importlib.metadata

import pytest

from softmaxkit.cuda.runtime import _compile, _toolkit
from softmaxkit.cuda.runtime._queue import Kernel

PTX = ".version 8.0\n" * 1000
DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-1],
    "a zeroed page": lambda data: data[:4096] + bytes(4096) + data[8192:],
    "a flipped bit": lambda data: data[:-3] + bytes([data[-3] ^ 128]) + data[-2:],
}


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """A function that asks for a kernel's PTX, and says whether that had to be compiled."""
    compiled = []
    monkeypatch.setattr(_compile, "to_ptx", lambda *arguments: compiled.append(arguments) or PTX)

    def ask(variant="", arguments=(), folder=tmp_path):
        compiled.clear()
        monkeypatch.setattr(_compile, "_cache_folder", lambda: folder)
        assert _compile.cached_ptx(Kernel(ask, variant), arguments, (9, 0)) == PTX
        return bool(compiled)

    return ask


def test_each_variant_and_type_is_compiled_once(compiles):
    requests = [{}, {"variant": "other"}, {"arguments": (1,)}, {"arguments": (1.0,)}]
    assert all(compiles(**request) for request in requests)
    assert not any(compiles(**request) for request in requests)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_and_is_mended(compiles, tmp_path, damage):
    compiles()
    (path,) = tmp_path.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compiles()
    assert not compiles()


def test_another_release_of_nvvm_has_another_folder(monkeypatch):
    assert f"V{importlib.metadata.version('nvidia-nvvm')}" in _toolkit.compiler_version()
    before = _compile._cache_folder.__wrapped__()
    monkeypatch.setattr(_toolkit, "_nvvm_release", lambda: "V99.0.0")
    assert _compile._cache_folder.__wrapped__() != before


def test_an_unwritable_cache_is_no_obstacle(compiles, tmp_path):
    (tmp_path / "file").touch()
    assert compiles(folder=tmp_path / "file" / "cache")
