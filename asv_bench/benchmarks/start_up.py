import subprocess
import sys

from ._common import Versioned

_FIRST_CALL = "import numpy, softmaxkit; softmaxkit.softmax(numpy.ones((32, 10), numpy.float32))"
_EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""


class StartUp(Versioned):
    """Import and a first softmax in a new process. The cold case is the one benchmark that times a compile."""

    number = 1
    repeat = 3
    warmup_time = 0

    def setup_cache(self) -> None:
        subprocess.run([sys.executable, "-c", _FIRST_CALL], check=True)

    def timeraw_warm_cache(self) -> str:
        return _FIRST_CALL

    def timeraw_cold_cache(self) -> tuple[str, str]:
        return _FIRST_CALL, _EMPTY_CACHE
