"""The part of the page that is about softmaxkit's own kernels."""

from typing import NamedTuple

from .._results._records import LIBRARY, Accuracy, Check, Limits, Measurement, Results
from .._results._summaries import FUSED_OPERATIONS, HEAD_OPERATIONS, ROW_OPERATIONS, Summary, summarise, thread_scaling
from .._verify._run import strict_bound
from . import _plots as plots

_HEADLINE_OPERATIONS = (
    *ROW_OPERATIONS,
    *FUSED_OPERATIONS,
    "sample",
    "sgd_update",
    "linear_cross_entropy_grad",
    "sgd_epoch",
    *HEAD_OPERATIONS,
)
# These have too few points for a plot each.
_SHARED_PLOTS = dict.fromkeys(FUSED_OPERATIONS, "backward, entropy and KL") | dict.fromkeys(
    HEAD_OPERATIONS, "a head's log-probabilities and KL"
)


class Kernels(NamedTuple):
    checks: list[Check]
    measurements: list[Measurement]
    losses: list[Measurement]  # where a peer wins
    summaries: list[Summary]
    # Plots, by their captions.
    speedups: dict[str, str]
    hardware: dict[str, str]
    errors: dict[str, str]


def study_kernels(results: Results, threads: int, limits: Limits | None) -> Kernels | None:
    checks = [check for check in results.checks if check.name == LIBRARY]
    measurements = [m for m in results.measurements if not m.timing("candidate")]
    if not (measurements or checks):
        return None
    main = [m for m in measurements if m.threads == threads]
    by_plot: dict[str, list[Measurement]] = {}
    for op, chosen in by_operation(main).items():
        by_plot.setdefault(_SHARED_PLOTS.get(op, op), []).extend(chosen)
    accuracy = [a for a in results.accuracy if a.role != "candidate" and any(m.point.op == a.op for m in main)]
    return Kernels(
        checks,
        measurements,
        [m for m in main if m.speedup and m.speedup < 1],
        summarise(main, threads),
        {caption: plots.image(plots.speedup, chosen) for caption, chosen in by_plot.items()},
        _hardware_plots(main, measurements, limits) if limits else {},
        {
            dtype: plots.image(plots.errors, _largest_errors(accuracy, dtype), strict_bound(dtype))
            for dtype in dict.fromkeys(a.dtype for a in accuracy)
        },
    )


def by_operation(measurements: list[Measurement]) -> dict[str, list[Measurement]]:
    """Awkward and sparse data are left out, since they slow some peers down far more than the kernels."""
    plain = [m for m in measurements if m.speedup and not m.is_awkward and m.point.variant != "sparse"]
    timed = dict.fromkeys(m.point.op for m in plain)
    ops = [op for op in _HEADLINE_OPERATIONS if op in timed] or timed
    return {op: [m for m in plain if m.point.op == op] for op in ops}


def _hardware_plots(main: list[Measurement], measurements: list[Measurement], limits: Limits) -> dict[str, str]:
    found = {}
    if any(m.flops and m.point.dtype == "float32" for m in main):
        found["The linear functions, float32"] = plots.image(plots.roofline, main, limits)
    if any(m.point.op in ROW_OPERATIONS for m in main):
        found["Bandwidth of the row operations"] = plots.image(plots.bandwidth, main, limits)
    if thread_scaling(measurements):
        found["Thread scaling"] = plots.image(plots.scaling, measurements)
    return found


def _largest_errors(accuracy: list[Accuracy], dtype: str) -> dict[str, dict[str, float]]:
    """Every plot lists every contender, so that each keeps its colour."""
    largest: dict[str, dict[str, float]] = {a.name: {} for a in accuracy}
    for a in accuracy:
        if a.dtype == dtype:
            largest[a.name][a.op] = max(a.worst_ulp, largest[a.name].get(a.op, 0))
    return largest
