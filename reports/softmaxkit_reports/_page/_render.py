"""Turn results into one self-contained page: about the user's functions if there are any, or else the kernels."""

from collections import Counter
from typing import NamedTuple

import jinja2

from .._operations._workloads import VARIANTS
from .._results import _units as units
from .._results._records import LIBRARY, Results, Training
from .._results._summaries import swept_threads
from .._results._verdicts import verdicts
from . import _plots as plots
from ._candidates import study_candidates
from ._kernels import by_operation, study_kernels

_HEADLINE_WIDTH, _HEADLINE_ROW, _HEADLINE_MARGIN = 7.6, 0.31, 1.0  # inches
# A larger matrix cannot be read, so it is cut to the classes with the most mistakes.
_MOST_CLASSES_SHOWN = 20


class Confusion(NamedTuple):
    names: list[str]
    counts: list[list[int]]
    totals: list[int]  # each true class's held-out rows
    elsewhere: list[int] | None  # those predicted as a class that is not shown


def render_page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(units=units, library=LIBRARY)
    measurements, training, threads = results.measurements, results.training, _main_threads(results)
    limits = next((limits for limits in results.limits if limits.threads == threads), None)
    peers = [t.name for m in measurements for t in m.timings if t.role == "peer"]
    return environment.get_template("page.html").render(
        results=results,
        verdicts=verdicts(results),
        threads=threads,
        limits=limits,
        peers=list(dict.fromkeys([LIBRARY] * bool(results.candidates) + peers)),
        variants={name: VARIANTS[name] for name in VARIANTS if any(m.point.variant == name for m in measurements)},
        study=study_candidates(results, threads),
        kernels=study_kernels(results, threads, limits),
        loss_plot=plots.image(plots.loss_curves, training) if training else None,
        confusion=_confusion(training) if training else None,
    )


def headline_plot(results: Results) -> str:
    rows = by_operation([m for m in results.measurements if m.threads == _main_threads(results)])
    inches = _HEADLINE_WIDTH, _HEADLINE_MARGIN + _HEADLINE_ROW * max(len(rows), 3)
    return plots.svg(plots.headline, rows, bool(results.warning), inches=inches)


def _main_threads(results: Results) -> int:
    return max(swept_threads(results.measurements), default=0)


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
