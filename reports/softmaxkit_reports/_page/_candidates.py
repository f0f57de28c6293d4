"""The part of the page that is about the user's functions. Their names go into legends of HTML, never into a plot."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import cycle
from math import prod
from typing import Any, NamedTuple

from .._results import _units as units
from .._results._records import LIBRARY, Check, Measurement, Point, Results, SizedError
from .._results._summaries import Summary, summarise_candidates
from . import _plots as plots
from ._plots import Line

_LIMIT, _BOUND = "the hardware's limit", "what strict allows"
_CANDIDATE_COLOURS = ("#d55e00", "#7b3294", "#009e73", "#b8860b", "#c51b7d", "#4b2e1e")
_PEER_COLOURS = ("#e69f00", "#56b4e9", "#999999", "#7fbf7b", "#cc79a7", "#8c6d31", "#9e9ac8", "#17becf")
_MOST_SHAPES_IN_A_PLOT = 8

# Each line's value, by point and then by the line's name.
Values = dict[Point, dict[str, float | None]]


class Panels(NamedTuple):
    legend: list[tuple[str, Line]]
    images: list[tuple[str, str]]  # with their captions


class Study(NamedTuple):
    checks: list[Check]
    measurements: list[Measurement]
    summaries: list[Summary]
    times: Panels
    errors: Panels


def study_candidates(results: Results, threads: int) -> Study | None:
    if not results.candidates:
        return None
    measurements = [m for m in results.measurements if m.timing("candidate")]
    peers = [each.name for m in measurements for each in m.timings if each.role == "peer"]
    lines = _lines(results.candidates, peers + [e.name for e in results.errors_by_size if e.role == "peer"])
    return Study(
        [check for check in results.checks if check.name != LIBRARY],
        measurements,
        summarise_candidates(measurements, threads),
        _time_panels(measurements, lines),
        _error_panels(results.errors_by_size, lines),
    )


def _lines(candidates: list[str], peers: list[str]) -> dict[str, Line]:
    return {
        **{name: Line(colour, 2.6) for name, colour in zip(candidates, cycle(_CANDIDATE_COLOURS))},
        LIBRARY: Line("#0072b2", 1.6),
        **{name: Line(colour, 1.0) for name, colour in zip(dict.fromkeys(peers), cycle(_PEER_COLOURS))},
        **dict.fromkeys((_LIMIT, _BOUND), Line("#111827", 1.2, dashed=True)),
    }


def _time_panels(measurements: list[Measurement], lines: dict[str, Line]) -> Panels:
    by_threads, images = _grouped(measurements, lambda m: m.threads), []
    drawn: list[dict[str, float | None]] = []
    for threads, chosen in by_threads.items():
        times: Values = {m.point: {t.name: t.seconds for t in m.timings} | {_LIMIT: m.limit_seconds} for m in chosen}
        drawn += times.values()
        for caption, points in _by_kind_of_row(times):
            caption += f", {units.threads(threads)}" * (len(by_threads) > 1)
            images.append((caption, _image(plots.time_by_size, points, times, lines)))
    return Panels(_legend(lines, drawn), images)


def _error_panels(errors: list[SizedError], lines: dict[str, Line]) -> Panels:
    values: Values = {
        point: {**{e.name: e.worst_ulp for e in found}, _BOUND: found[0].allowed_ulp}
        for point, found in _grouped(errors, lambda e: e.point).items()
    }
    images = [
        (
            f"{dtype}, where strict allows {max(values[p][_BOUND] or 0 for p in part):g} ULP",
            _image(plots.error_by_size, part, values, lines),
        )
        for dtype, points in _grouped(values, lambda point: point.dtype).items()
        for part in _parts(sorted(points, key=lambda point: (prod(point.shape[1:]), point.shape[0])))
    ]
    return Panels(_legend(lines, values.values()), images)


def _by_kind_of_row(points: Iterable[Point]) -> Iterator[tuple[str, list[Point]]]:
    """A plot for each dtype and kind of row, in which only the number of rows grows. The points left over share one."""
    for dtype, alike in _grouped(
        sorted(points, key=lambda point: prod(point.shape)), lambda point: point.dtype
    ).items():
        kinds = _grouped(alike, lambda point: " × ".join(map(str, ("N", *point.shape[1:]))) + f" {point.options}")
        series = {kind.strip(): found for kind, found in kinds.items() if len(found) > 2}
        others = [point for point in alike if not any(point in found for found in series.values())]
        for kind, found in (*series.items(), ("", others)):
            yield from ((f"{dtype}, {kind}" if kind else dtype, part) for part in _parts(found))


def _image(draw: Callable[..., None], points: list[Point], values: Values, lines: dict[str, Line]) -> str:
    several_inputs = len({point.options for point in points}) > 1
    labels = ["×".join(map(str, point.shape)) + f" {point.options}" * several_inputs for point in points]
    return plots.image(draw, labels, [(line, [values[p].get(name) for p in points]) for name, line in lines.items()])


def _legend(lines: dict[str, Line], values: Iterable[dict[str, float | None]]) -> list[tuple[str, Line]]:
    drawn = {name for by_name in values for name, value in by_name.items() if value is not None}
    return [(name, line) for name, line in lines.items() if name in drawn]


def _parts(points: list[Point]) -> list[list[Point]]:
    return [points[start : start + _MOST_SHAPES_IN_A_PLOT] for start in range(0, len(points), _MOST_SHAPES_IN_A_PLOT)]


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> dict[Any, list[Any]]:
    groups: dict[Hashable, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
