"""Time a fresh Python process that imports softmaxkit and calls it once. Run: python benchmarks/start_up.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

PROGRAMS = {
    "`import numba` alone": "import numba",
    "import and a first `softmax`": "import softmaxkit; softmaxkit.softmax([1.0, 2.0])",
    "the same on threads": "import numpy, softmaxkit; softmaxkit.softmax(numpy.ones((1000, 1000), 'float32'))",
    "import and `warmup()`": "import softmaxkit; softmaxkit.warmup()",
}


def seconds(program: str, cache: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    print("| whole process, s | cold cache | warm cache |\n| --- | --- | --- |")
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds(program, cache) for _ in range(4))
        print(f"| {name} | {cold:.2f} | {statistics.median(warm):.2f} |", flush=True)
