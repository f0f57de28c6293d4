"""The errors of a machine with no CUDA."""

import pytest

from softmaxkit.cuda._support import has_kernels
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


@pytest.mark.parametrize(
    ("dtype", "capability", "expected"),
    [
        ("float32", (7, 5), True),
        ("float16", (7, 5), False),
        ("bfloat16", (8, 0), True),
        ("float64", (12, 0), True),
        ("float8_e5m2", (9, 0), False),
        ("float32", (3, 0), False),
    ],
)
def test_which_gpus_have_kernels(dtype, capability, expected):
    assert has_kernels(dtype, capability) is expected


@pytest.mark.parametrize("missing", ["numba_cuda", "cuda.bindings"])
def test_no_gpu_has_kernels_without_the_extra(missing):
    code = f"import sys; sys.modules[{missing!r}] = None; from softmaxkit.cuda._support import has_kernels"
    assert run_python("-c", f"{code}; print(has_kernels('float32', (9, 0)))") == "False\n"


@pytest.mark.slow
def test_a_missing_driver_is_named():
    output = run_python("-c", FAILING_CALL.format(""), CUDA_VISIBLE_DEVICES="")
    assert output.startswith("RuntimeError no CUDA driver or GPU")
