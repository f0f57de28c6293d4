"""Print checks and timings as they come, and a summary."""

import textwrap
from collections.abc import Callable

from .._results import _units as units
from .._results._records import Check, Limits, Measurement, Results, Timing, Training
from .._results._summaries import summarise, summarise_candidates, swept_threads, thread_scaling

_POINT = "{:<15} {:<8} {}"
_ROW = "{:>7} {:<41} {:>8} {:>6} {:>6} {:>7} {:>6} {:>8} {:>7}  {}"
_HEADINGS = (
    "",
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
    """Saves each measurement and prints it, counted, under a heading for each operation and number of threads."""

    def __init__(self, total: int, save: Callable[[], None]) -> None:
        self._section: tuple[str, int] | None = None
        self._done, self._total, self._save = 0, total, save

    def __call__(self, m: Measurement) -> None:
        self._save()
        self._done += 1
        if self._section != (m.point.op, m.threads):
            self._section = (m.point.op, m.threads)
            print(f"\n{m.point.op}, {units.threads(m.threads)}\n{_ROW.format(*_HEADINGS)}")
        for timing in m.timings:
            if timing.role != "peer":
                print(_line(m, timing, f"{self._done}/{self._total}"), flush=True)
            if timing.problem:
                print(f"{'':10}{timing.name} was not timed: {timing.problem}", flush=True)


def print_check(check: Check, done: int, total: int) -> None:
    verdict, error = "FAILED" if check.failures else "ok", units.worst_error(check.worst_ulp)
    share = None if check.failures else check.share_of_bound
    print(
        f"{f'{done}/{total}':>7} {check.op:<26} {check.dtype:<8} {check.cases:>4} cases  worst error {error:<10}  "
        f"{verdict} at {check.level}" + (f", using {share:.0%} of its bound" if share else "")
    )
    for text in check.details:
        print(textwrap.indent(text, " " * 10))


def print_training(training: Training) -> None:
    for run in training.runs:
        epoch = units.duration(run.seconds)
        print(f"  {run.name:<13} loss {run.losses[-1]:.4f}  accuracy {run.accuracy:.1%}  {epoch} an epoch")


def print_skipped(results: Results) -> None:
    for note in results.skipped:
        print(f"\nskipped: {note}")


def print_summary(results: Results) -> None:
    for limits in results.limits:
        _print_limits(limits)
    _print_scaling(results.measurements)
    if results.accuracy:
        print("\nError in ULP, on the same fixed logits")
    for key in dict.fromkeys((a.op, a.dtype, a.logits) for a in results.accuracy):
        errors = [f"{a.name} {units.ulp(a.worst_ulp)}" for a in results.accuracy if (a.op, a.dtype, a.logits) == key]
        print("  {:<19} {:<8} {:<10} {}".format(*key, "  ".join(errors)))
    ours = [m for m in results.measurements if not m.timing("candidate")]
    for threads in swept_threads(results.measurements):
        if summaries := summarise_candidates(results.measurements, threads) + summarise(ours, threads):
            print(f"\nSummary, {units.threads(threads)} (geometric means)")
        for s in summaries:
            print(f"  {s.group.title}, {units.counted(s.points, 'point')}: {s.group.format(s.mean)} {s.group.against}")
            print(f"      worst {s.group.format(s.worst)} at {s.worst_at.point}")
    if results.warning:
        print(f"\nwarning: {results.warning}")


def _line(m: Measurement, timing: Timing, progress: str) -> str:
    is_library = timing.role == "library"
    others = [other for other in m.timings if other.role not in (timing.role, "candidate")]
    notes = [f"{t.name} {units.ratio(t.seconds / timing.seconds)}" for t in others if t.seconds and timing.seconds]
    if is_library and m.slowdown_over_ordinary:
        notes.append(f"({units.ratio(m.slowdown_over_ordinary)} the time of {m.yardstick})")
    if is_library and m.was_busy:
        notes.append("(the machine was busy)")
    return _ROW.format(
        progress * is_library,
        _POINT.format(m.point.size, m.point.dtype, m.point.options) if is_library else f"  {timing.name}",
        units.duration(timing.seconds),
        units.percent(timing.spread if timing.seconds else None),
        units.billions_per_second(m.bytes, timing.seconds),
        units.billions_per_second(m.flops, timing.seconds),
        units.percent(m.share_of(timing)),
        units.size(timing.extra_bytes),
        units.ratio(m.speedup_of(timing)),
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
    for title, flops in (("peak", limits.peak_flops_per_second), (limits.blas, limits.flops_per_second)):
        rates = ", ".join(f"{dtype} {units.billions_per_second(rate)}" for dtype, rate in flops.items())
        print(f"  {title}, GFLOP/s: {rates}")


def _print_scaling(measurements: list[Measurement]) -> None:
    if scaling := thread_scaling(measurements):
        print("\nThread scaling: speed relative to the fewest threads")
    for point, speeds in scaling.items():
        print(f"  {point!s:<52}" + "  ".join(f"{threads}: {units.ratio(speed)}" for threads, speed in speeds.items()))
