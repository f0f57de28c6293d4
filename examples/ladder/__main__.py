"""Verify and time every step of the ladder: `python examples/ladder`. Arguments go on to `softmaxkit profile`."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import steps

from softmaxkit_reports import verify

NAMES = [name for name in vars(steps) if name.startswith("step")]
PROFILE = ["profile", "--op", "softmax", "--no-peers", "--ndim", "2"]


def verdict(name: str) -> dict[str, str]:
    """A step's worst error, and whether it passes each level. The report at `usual` is printed in full."""
    softmax = getattr(steps, name)
    runs = {level: verify(softmax, "softmax", level, dtypes=["float32"], ndim=2) for level in ("usual", "strict")}
    print(f"{name}: {runs['usual']}", flush=True)
    passed = {level: "passes" if run.ok else "fails" for level, run in runs.items()}
    error = runs["usual"].worst_ulp
    return {"worst error, ULP": f"{error:,.{int(error < 100)}f}", **passed}


def profile(*options: str) -> list[dict]:
    """Run `softmaxkit profile`, and return its measurements: one for each shape and number of threads."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        subprocess.run([sys.executable, "-m", "softmaxkit_reports", *PROFILE, *options, "--json", results], check=True)
        return json.loads(results.read_text("utf-8"))["measurements"]


def times(candidate: str, measurements: list[dict]) -> dict[str, str]:
    columns = {}
    for measurement in measurements:
        (seconds,) = (timing["seconds"] for timing in measurement["timings"] if timing["name"] == candidate)
        shape = "x".join(map(str, measurement["point"]["shape"]))
        columns[f"{shape}, threads={measurement['threads']}"] = f"{seconds * 1e6:,.0f} µs"
    return columns


def print_table(rows: list[dict[str, str]]) -> None:
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for name, *cells in table:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def climb(names: list[str], options: list[str]) -> None:
    candidates = {name: f"{steps.__file__}:{name}" for name in names}
    measurements = profile(*options, "--candidate", *candidates.values())
    print_table([{"step": name, **times(candidates[name], measurements), **verdict(name)} for name in names])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python examples/ladder", description=__doc__)
    parser.add_argument("--shape", nargs="+", default=["1024x1000", "65536x10"], metavar="NxK")
    arguments, others = parser.parse_known_args()
    climb(NAMES, ["--shape", *arguments.shape, *others])
