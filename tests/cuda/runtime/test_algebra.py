"""What is asked of CuPy, which cannot run without a GPU."""

import sys
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from softmaxkit.cuda.runtime._algebra import borrowed_algebra


@pytest.mark.parametrize("has_protocol", [True, False], ids=["cupy-14", "cupy-13"])
def test_cupy_takes_our_stream_in_the_way_that_it_has_not_deprecated(monkeypatch, has_protocol):
    taken = []
    protocol = SimpleNamespace(from_external=lambda stream: nullcontext(taken.append(stream.__cuda_stream__())))
    streams = SimpleNamespace(
        Stream=protocol if has_protocol else object, ExternalStream=lambda *handles: nullcontext(taken.append(handles))
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=streams, __spec__=ModuleSpec("cupy", None)))
    with borrowed_algebra(SimpleNamespace(index=3), 77):
        assert taken == [(0, 77) if has_protocol else (77, 3)]
