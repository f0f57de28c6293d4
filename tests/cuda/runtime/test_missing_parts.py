"""The errors of a machine with no CUDA."""

import pytest

from support.processes import run_python

FAILING_CALL = """
import sys
import softmaxkit

class Array:
    __cuda_array_interface__ = dict(shape=(2,), typestr="<f4", data=(256, False), version=3)

{}
try:
    softmaxkit.softmax(Array())
except Exception as error:
    print(type(error).__name__, error)
"""


def test_a_missing_extra_is_named():
    output = run_python("-c", FAILING_CALL.format("sys.modules['numba_cuda'] = None"))
    assert output.startswith("ImportError")
    assert "softmaxkit[cuda]" in output


@pytest.mark.slow
def test_a_missing_driver_is_named():
    output = run_python("-c", FAILING_CALL.format(""), CUDA_VISIBLE_DEVICES="")
    assert output.startswith("RuntimeError no CUDA driver or GPU")
