"""The `compare` command, on two results files or two git revisions. It returns whether it found no regression."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from os.path import isfile
from pathlib import Path

import numba

from .._errors import UsageError, require
from .._results import _units as units
from .._results._compare import compare as compare_results
from .._results._storage import load_results
from ._selection import selected_points

_ROW = "{:<58} {:>7} {:>9} {:>9} {:>7} {:>5}  {}"


def compare(options: Namespace) -> bool:
    files = [name for name in (options.old, options.new) if isfile(name)]
    if len(files) == 1:
        other = options.new if options.old in files else options.old
        raise UsageError(f"{files[0]} is a file and {other} is not; give two results files or two git revisions")
    return _compare_files(options) if files else _compare_revisions(options)


def _compare_files(options: Namespace) -> bool:
    if given := [name for name in ("op", "shape", "dtype", "variant", "threads", "batch") if getattr(options, name)]:
        raise UsageError(f"--{given[0]} applies to git revisions; two files are compared whole")
    found = compare_results(load_results(Path(options.old)), load_results(Path(options.new)))
    if not found.compared:
        raise UsageError(f"{options.old} and {options.new} have no measurement in common")
    _warn(found.warnings)
    for line in found.improvements:
        print(f"better: {line}")
    return _conclude(found.regressions, found.compared)


def _compare_revisions(options: Namespace) -> bool:
    from .._gate._revisions import export, has_uncommitted_kernels

    old, new = export(options.old), export(options.new)
    require("report", "psutil", "scipy", "threadpoolctl")

    from .._gate._duel import duel
    from .._gate._evidence import SLOWDOWN, Finding
    from .._profile._cpu import plan

    options.dtype = options.dtype or ["float32"]
    points = selected_points(options)
    # One thread can be timed even on a busy machine. All of them show what changed in the sharing of the work.
    counts = plan(points, options.threads or [1, numba.config.NUMBA_NUM_THREADS], scaling=False)
    if has_uncommitted_kernels():
        _warn(["the kernels have uncommitted changes, which are in neither revision"])
    print(f"Comparing {new} with {old}. A kernel's first use compiles it.")
    outcome = duel(old, new, points, list(counts), lambda text: print(f"  {text}"))

    if outcome.evidence:
        print("\n" + _ROW.format("point", "threads", "old time", "new / old", "noise", "pairs", "").rstrip())
    for each in outcome.evidence:
        figures = units.duration(each.old_seconds), units.ratio(each.ratio), f"±{units.percent(each.noise)}"
        print(_ROW.format(str(each.point), each.threads, *figures, len(each.pairs), each.finding.value))
    _warn(f"{point} was not compared, since in {old.name} it gave: {why}" for point, why in outcome.skipped.items())
    regressions = [f"{point}: {problem}" for point, problem in outcome.broken.items()] + [
        f"{each.point}, {units.threads(each.threads)}: {units.ratio(each.ratio)} slower"
        for each in outcome.having(Finding.SLOWER)
    ]
    undecided = outcome.having(Finding.UNDECIDED)
    if not regressions and not outcome.evidence:
        raise UsageError(f"{old} gives a right result at none of these points, so nothing was compared")
    if not regressions and len(undecided) == len(outcome.evidence):
        raise UsageError("the machine is too busy to judge any point; try again, with a smaller --shape or --threads 1")
    if undecided and not regressions:
        _warn([f"noise could hide a slowdown of {SLOWDOWN:.0%} at {units.counted(len(undecided), 'undecided point')}"])
    return _conclude(regressions, len(outcome.evidence) + len(outcome.broken))


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _conclude(regressions: list[str], compared: int) -> bool:
    for line in regressions:
        print(f"REGRESSION: {line}")
    count = units.counted(len(regressions), "regression") if regressions else "No regression"
    print(f"{count} in {units.counted(compared, 'comparison')}.")
    return not regressions
