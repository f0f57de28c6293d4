"""Run code in a fresh interpreter, where an abort or a hang fails one test instead of the whole run."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import softmaxkit

PACKAGE = Path(softmaxkit.__file__).parent
TESTS = Path(__file__).parents[1]


def run_python(*arguments, source_root=PACKAGE.parent, launcher=(), **environment):
    """Return what the process printed. It imports softmaxkit from `source_root`; None removes a variable."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [source_root, TESTS]))} | environment
    result = subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def run_function(function, *arguments, **options):
    """Call a function in a process that runs nothing else of its module, so it must do its own imports."""
    return run_python("-c", f"{inspect.getsource(function)}\n{function.__name__}(*{arguments!r})", **options)
