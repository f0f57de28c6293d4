"""Draw the history from asv's site, which itself needs a network for its scripts: `draw_history.py SITE PICTURE`."""

import json
import sys
from ast import literal_eval
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

BENCHMARK = "history.Core.track_best_time"


def draw(site: Path, picture: Path) -> None:
    index = json.loads((site / "index.json").read_text("utf-8"))
    calls = [literal_eval(name) for name in index["benchmarks"][BENCHMARK]["params"][0]]
    # There is a graph for each machine and environment. The longest is drawn.
    files = [file for file in site.glob(f"graphs/**/{BENCHMARK}.json") if file.parent.name != "summary"]
    graph = max((json.loads(file.read_text("utf-8")) for file in files), key=len)
    commits = [index["revision_to_hash"][str(revision)][:7] for revision, _ in graph]
    microseconds = 1e6 * np.array([seconds or [None] * len(calls) for _, seconds in graph], float)

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    for axes, call, times in zip(figure.subplots(2, 3, sharex=True).flat, calls, microseconds.T, strict=True):
        axes.plot(commits, times, "o-", ms=4)
        axes.set_title(call.replace(" ", "\n"), fontsize=10)
        axes.set_ylim(0, 1.1 * np.nanmax(times))
        axes.tick_params("x", rotation=90, labelsize=8)
        axes.grid(alpha=0.3)
    figure.supxlabel("commit, oldest first", fontsize=10)
    figure.supylabel("best time of a call, µs", fontsize=10)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
