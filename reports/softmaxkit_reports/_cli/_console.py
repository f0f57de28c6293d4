"""Print checks and timings as they come, and a summary."""

import textwrap
from collections.abc import Collection

from .._results import _units as units
from .._results._records import Limits, Measurement, Results, Timing
from .._results._summaries import summarise, thread_scaling
from .._verify._outcome import Verification, by_cause

_POINT = "{:<15} {:<8} {}"
_ROW = "  {:<41} {:>8} {:>6} {:>6} {:>7} {:>6} {:>8} {:>7}  {}"
_HEADINGS = (
    _POINT.format("shape", "dtype", ""),
    "time",
    "spread",
    "GB/s",
    "GFLOP/s",
    "limit",
    "extra",
    "speedup",
    "over each peer",
)


class Table:
    """Prints each measurement as one line, under a heading for each operation and number of threads."""

    def __init__(self) -> None:
        self._section: tuple[str, int] | None = None

    def __call__(self, m: Measurement) -> None:
        if self._section != (m.point.op, m.threads):
            self._section = (m.point.op, m.threads)
            print(f"\n{m.point.op}, {units.threads(m.threads)}\n{_ROW.format(*_HEADINGS)}")
        for timing in m.timings:
            if timing.role != "peer":
                print(_line(m, timing), flush=True)
            if timing.problem:
                print(f"    {timing.name} was not timed: {timing.problem}", flush=True)


def print_check(result: Verification, dtype: str, explained: Collection[str]) -> None:
    verdict, error = "ok" if result.ok else "FAILED", units.judged(result.judged_ulp, result.allowed_ulp)
    print(f"  {result.op:<26} {dtype:<8} {result.cases:>4} cases  worst error {error:<22}  {verdict} at {result.level}")
    for text in by_cause(result.failures, explained):
        print(textwrap.indent(text, "      "))


def print_skipped(results: Results) -> None:
    for note in results.skipped:
        print(f"\nskipped: {note}")


def print_summary(results: Results) -> None:
    for limits in results.limits:
        _print_limits(limits)
    _print_scaling(results.measurements)
    if results.accuracy:
        print("\nWorst error in ULP")
    for key in dict.fromkeys((a.op, a.dtype, a.logits) for a in results.accuracy):
        errors = [f"{a.name} {units.ulp(a.worst_ulp)}" for a in results.accuracy if (a.op, a.dtype, a.logits) == key]
        print("  {:<19} {:<8} {:<10} {}".format(*key, "  ".join(errors)))
    counts = [m.threads for m in results.measurements]
    # The few points that show thread scaling are not a sweep.
    for threads in sorted({n for n in counts if counts.count(n) == max(map(counts.count, set(counts)))}):
        if summaries := summarise(results.measurements, threads):
            print(f"\nSummary, {units.threads(threads)} (geometric means)")
        for s in summaries:
            print(f"  {s.group.title}, {units.counted(s.points, 'point')}: {s.group.format(s.mean)} {s.group.against}")
            print(f"      worst {s.group.format(s.worst)} at {s.worst_at.point}")
    if warning := max((limits.warning for limits in results.limits), default=""):
        print(f"\nwarning: {warning}")


def _line(m: Measurement, timing: Timing) -> str:
    def over(seconds: float | None) -> float | None:
        return seconds / timing.seconds if seconds and timing.seconds else None

    others = [other for other in m.timings if other.role == "peer" or other.role == "library" != timing.role]
    notes = [f"{other.name} {units.ratio(over(other.seconds))}" for other in others if other.seconds and timing.seconds]
    if timing.role == "library" and m.slowdown_over_ordinary:
        notes.append(f"({units.ratio(m.slowdown_over_ordinary)} the time of ordinary input)")
    is_library = timing.role == "library"
    return _ROW.format(
        _POINT.format(m.point.size, m.point.dtype, m.point.options) if is_library else f"  {timing.name}",
        units.duration(timing.seconds),
        units.percent(timing.spread if timing.seconds else None),
        units.billions_per_second(m.bytes, timing.seconds),
        units.billions_per_second(m.flops, timing.seconds),
        units.percent(over(m.limit_seconds)),
        units.size(timing.extra_bytes),
        units.ratio(over(m.fastest_peer.seconds if m.fastest_peer else None)),
        "  ".join(notes),
    )


def _print_limits(limits: Limits) -> None:
    print(f"\nLimits, {units.threads(limits.threads)}")
    rows = {
        "working set": map(units.size, limits.working_sets),
        "copy, GB/s": map(units.billions_per_second, limits.copy_bytes_per_second),
        "read, GB/s": map(units.billions_per_second, limits.read_bytes_per_second),
    }
    for title, cells in rows.items():
        print(f"  {title:<12}" + "".join(f"{cell:>10}" for cell in cells))
    for title, flops in (("multiply-add", limits.peak_flops_per_second), (limits.blas, limits.flops_per_second)):
        rates = ", ".join(f"{dtype} {units.billions_per_second(rate)}" for dtype, rate in flops.items())
        print(f"  {title}, GFLOP/s: {rates}")


def _print_scaling(measurements: list[Measurement]) -> None:
    if scaling := thread_scaling(measurements):
        print("\nThread scaling: speed relative to the fewest threads")
    for point, speeds in scaling.items():
        print(f"  {point!s:<52}" + "  ".join(f"{threads}: {units.ratio(speed)}" for threads, speed in speeds.items()))
