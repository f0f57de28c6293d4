"""Turn results into one self-contained page."""

import base64
from collections import Counter
from typing import Any, NamedTuple

import jinja2

from .._operations._workloads import VARIANTS
from .._results import _units as units
from .._results._records import BEST_SEEN, Measurement, Results, Training
from .._results._summaries import FUSED_OPERATIONS, ROW_OPERATIONS, summarise, thread_scaling
from .._results._verdicts import verdicts
from . import _plots as plots

_HEADLINE_OPERATIONS = (*ROW_OPERATIONS, *FUSED_OPERATIONS, "sample", "linear_cross_entropy_grad", "sgd_epoch")
_HEADLINE_INCHES = (7.6, 5.0)
# A larger matrix cannot be read, so it is cut to the classes with the most mistakes.
_MOST_CLASSES_SHOWN = 20


class Confusion(NamedTuple):
    names: list[str]
    counts: list[list[int]]
    totals: list[int]  # each true class's held-out rows
    elsewhere: list[int] | None  # those predicted as a class that is not shown


def render_page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    measurements = _main_sweep(results)
    threads = measurements[0].threads
    return environment.get_template("page.html").render(
        results=results,
        units=units,
        verdicts=verdicts(results),
        threads=threads,
        summaries=summarise(measurements, threads),
        measurements=measurements,
        losses=[m for m in measurements if m.speedup and m.speedup < 1],
        peers=list(dict.fromkeys(t.name for m in measurements for t in m.timings if t.role == "peer")),
        variants={name: VARIANTS[name] for name in VARIANTS if any(m.point.variant == name for m in measurements)},
        best_seen=sum(m.limit == BEST_SEEN for m in measurements),
        limits=results.limits[0],
        plots=_plots(results),
        confusion=_confusion(results.training) if results.training else None,
    )


def headline_plot(results: Results) -> str:
    return plots.svg(plots.headline, _by_operation(results), inches=_HEADLINE_INCHES)


def _main_sweep(results: Results) -> list[Measurement]:
    return [m for m in results.measurements if m.threads == results.limits[0].threads]


def _by_operation(results: Results) -> dict[str, list[Measurement]]:
    """Awkward and sparse data are left out, since they slow some peers down far more than the kernels."""
    plain = [m for m in _main_sweep(results) if m.speedup and not m.ordinary_seconds and m.point.variant != "sparse"]
    return {op: chosen for op in _HEADLINE_OPERATIONS if (chosen := [m for m in plain if m.point.op == op])}


def _plots(results: Results) -> dict[str, Any]:
    def image(*args: Any) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(plots.svg(*args).encode()).decode()

    measurements, limits = _main_sweep(results), results.limits[0]
    has_rows = any(m.point.op in ROW_OPERATIONS for m in measurements)
    dtypes = dict.fromkeys(a.dtype for a in results.accuracy)
    # The fused operations have too few points for a plot each.
    by_plot: dict[str, list[Measurement]] = {}
    for op, chosen in _by_operation(results).items():
        by_plot.setdefault("backward, entropy and KL" if op in FUSED_OPERATIONS else op, []).extend(chosen)
    return {
        "speedup": {op: image(plots.speedup, chosen) for op, chosen in by_plot.items()},
        "roofline": image(plots.roofline, measurements, limits) if any(m.flops for m in measurements) else None,
        "bandwidth": image(plots.bandwidth, measurements, limits) if has_rows else None,
        "scaling": image(plots.scaling, results.measurements) if thread_scaling(results.measurements) else None,
        "errors": {dtype: image(plots.errors, _worst_errors(results, dtype)) for dtype in dtypes},
        "loss": image(plots.loss_curves, results.training) if results.training else None,
    }


def _worst_errors(results: Results, dtype: str) -> dict[str, dict[str, float]]:
    """Every plot lists every contender, so that each keeps its colour. No text of the user's goes into a plot."""
    candidates = dict.fromkeys(a.name for a in results.accuracy if a.role == "candidate")
    labels = {a.name: a.name for a in results.accuracy} | {
        name: f"candidate {i}" for i, name in enumerate(candidates, 1)
    }
    worst: dict[str, dict[str, float]] = {label: {} for label in labels.values()}
    for a in results.accuracy:
        if a.dtype == dtype:
            by_op = worst[labels[a.name]]
            by_op[a.op] = max(a.worst_ulp, by_op.get(a.op, 0))
    return worst


def _confusion(training: Training) -> Confusion:
    cells = {(true, predicted): count for true, predicted, count in training.confusion}
    totals: Counter[int] = Counter()
    mistakes = Counter(dict.fromkeys(range(len(training.classes)), 0))
    for (true, predicted), count in cells.items():
        totals[true] += count
        if true != predicted:
            mistakes.update({true: count, predicted: count})
    shown = sorted(index for index, _ in mistakes.most_common(_MOST_CLASSES_SHOWN))
    counts = [[cells.get((true, predicted), 0) for predicted in shown] for true in shown]
    elsewhere = [totals[true] - sum(row) for true, row in zip(shown, counts, strict=True)]
    is_cut = len(shown) < len(training.classes)
    return Confusion(
        [training.classes[i] for i in shown], counts, [totals[i] for i in shown], elsewhere if is_cut else None
    )
