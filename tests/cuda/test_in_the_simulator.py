"""Run the tests of the public functions in Numba's simulator."""

from pathlib import Path

import pytest

from support.processes import run_python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("folder", ["formulas", "linear"])
def test_public_functions(folder):
    output = run_python(
        "-m", "pytest", "-q", "-k", "simulator", Path(__file__).parent / folder, NUMBA_ENABLE_CUDASIM="1"
    )
    assert "passed" in output
    assert "skipped" not in output


def test_verify():
    output = run_python("-m", "softmaxkit_reports", "verify", "--backend", "cuda", "--quick", NUMBA_ENABLE_CUDASIM="1")
    assert "cross_entropy_grad" in output
