from pathlib import Path

import pytest

from support.processes import run_python


@pytest.mark.slow
def test_every_rule_holds_for_device_arrays():
    here = Path(__file__)
    left_out = [
        f"--ignore={path}" for path in (here, here.with_name("test_cpu_only.py"), here.with_name("test_plans.py"))
    ]
    output = run_python("-m", "pytest", "-q", here.parent, *left_out, NUMBA_ENABLE_CUDASIM="1")
    assert "skipped" not in output
