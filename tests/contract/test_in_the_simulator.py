from pathlib import Path

from support.processes import run_python


def test_every_rule_holds_for_device_arrays():
    here = Path(__file__)
    output = run_python("-m", "pytest", "-q", here.parent, f"--ignore={here}", NUMBA_ENABLE_CUDASIM="1")
    assert "skipped" not in output
