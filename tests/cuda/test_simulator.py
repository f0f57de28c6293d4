"""Run the tests of the public functions in Numba's simulator, and see the errors of a machine with no CUDA."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


def run_python(*arguments, **environment):
    result = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    return result.stdout


@pytest.mark.parametrize("name", ["softmax", "loss", "linear", "sgd"])
def test_public_functions(name):
    output = run_python("-m", "pytest", "-q", FOLDER / f"test_{name}.py", NUMBA_ENABLE_CUDASIM="1")
    assert "skipped" not in output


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


def test_a_missing_driver_is_named():
    output = run_python("-c", FAILING_CALL.format(""), CUDA_VISIBLE_DEVICES="")
    assert output.startswith("RuntimeError no CUDA driver or GPU")


def test_verify_runs_in_the_simulator():
    output = run_python("-m", "softmaxkit_reports", "verify", "--backend", "cuda", "--quick", NUMBA_ENABLE_CUDASIM="1")
    assert "cross_entropy_grad" in output
