"""What happens around a compile: the notice, and a Numba whose cache has changed. The kernel here is tiny."""

import io
import sys

import numba
import pytest
from numba import types
from numba.core import compiler, dispatcher, serialize

from softmaxkit.cpu.runtime import _cache, _notice
from softmaxkit.cpu.runtime._compile import Kernel
from softmaxkit.cpu.runtime._notice import MESSAGE, compile_notice


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    monkeypatch.setattr(_cache, "_folders", lambda: [tmp_path])
    monkeypatch.setattr(_cache, "_usable", True)
    for name in ("_told", "_cache_has_served", "_seconds_compiling"):
        monkeypatch.setattr(_notice, name, 0)


def use_kernel(step):
    def add(x):
        return x + step

    assert Kernel(add, types.int64(types.int64), str(step)).entry(10) == 10 + step


@pytest.mark.parametrize(("stream", "expected"), [(Terminal, MESSAGE + "\n"), (io.StringIO, "")])
def test_a_cold_start_is_announced_once_and_only_at_a_terminal(stream, expected, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    use_kernel(1)
    assert sys.stderr.getvalue() == ""
    for step in (2, 3):
        with compile_notice():
            use_kernel(step)
        assert sys.stderr.getvalue() == expected


def test_a_warm_cache_is_silent_until_its_misses_take_long(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(_notice, "PATIENCE_SECONDS", 1e9)
    use_kernel(1)
    with compile_notice():
        use_kernel(1)
        use_kernel(2)
        assert sys.stderr.getvalue() == ""
        monkeypatch.setattr(_notice, "PATIENCE_SECONDS", 0)
        use_kernel(3)
    assert sys.stderr.getvalue() == MESSAGE + "\n"


def test_a_program_without_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    with compile_notice():
        use_kernel(1)
    assert capsys.readouterr().out == ""


CHANGES = {
    "a name is gone": lambda patch: patch.delattr(compiler.CompileResult, "_rebuild"),
    "a signature has changed": lambda patch: patch.setattr(compiler.CompileResult, "_reduce", lambda self, more: ()),
    "the format has changed": lambda patch: patch.setattr(serialize, "loads", lambda dumped: ()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_internals_cost_only_the_cache_and_one_warning(change, monkeypatch):
    use_kernel(1)
    CHANGES[change](monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"cannot cache its kernels with Numba {numba.__version__}") as caught:
        for step in (1, 2, 3):
            use_kernel(step)
    assert len(caught) == 1


def test_the_programs_own_functions_stay_uncompiled_when_it_asks(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    use_kernel(1)
    assert not isinstance(numba.njit(lambda: 0), dispatcher.Dispatcher)
