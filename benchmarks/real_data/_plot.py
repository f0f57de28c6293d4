"""Objective against time, one panel for each data set."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

_COLOURS = {
    "softmaxkit": "#d55e00",
    "lbfgs": "#0072b2",
    "saga": "#999999",
    "newton-cg": "#009e73",
    "newton-cholesky": "#cc79a7",
}
_SHOWN = ("fashion", "banking77", "penguins", "wine", "breast_cancer", "digits")
_FLOOR = 1e-7


def plot(results: dict[str, Any], file: Path) -> None:
    names = [name for name in _SHOWN if name in results["fits"]] or list(results["fits"])
    figure = Figure(figsize=(10, 0.6 + 2.9 * -(-len(names) // 3)), layout="constrained")
    handles = {}
    for position, name in enumerate(names, 1):
        axes, fit = figure.add_subplot(-(-len(names) // 3), 3, position), results["fits"][name]
        curves = results.get("solvers", {}).get(name, {}).get("curves", {}) | fit["curves"]
        best = min(fit["best_objective"], *(value for curve in curves.values() for _, value in curve))
        for solver, curve in curves.items():
            seconds, values = np.array(curve).T
            style: dict[str, Any] = {"color": _COLOURS[solver], "linewidth": 2.5 if solver == "softmaxkit" else 1.2}
            (handles[solver],) = axes.loglog(seconds, np.maximum(values / best - 1, _FLOOR), ".-", **style)
        default = fit["scikit-learn"]
        (handles["scikit-learn's default fit"],) = axes.plot(default["seconds"], default["objective"] / best - 1, "k*")
        axes.set(title=name, ylim=(_FLOOR / 2, None))
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
    figure.supxlabel("seconds of fit, set-up included", fontsize="medium")
    figure.supylabel("objective above the best known, as a share of it", fontsize="medium")
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=len(handles), frameon=False)
    with rc_context({"svg.hashsalt": "softmaxkit", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
