"""What each subcommand does. It returns whether every check passed.

Modules that need an extra are imported once it is known to be installed.
"""

import sys
from argparse import Namespace
from collections.abc import Iterator

from .._candidates import check_takes_candidates, load_candidate
from .._errors import UsageError, require
from .._operations._table import DTYPES, OPERATIONS
from .._profile._gpu import device_name
from .._profile._gpu import profile as profile_on_gpu
from .._results import _units as units
from .._results._compare import compare as compare_results
from .._results._machine import new_results
from .._results._records import LIBRARY, Check, Effort, Results
from .._results._storage import check_writable, load_results, to_json, write_files
from .._results._verdicts import verdicts
from .._verify._library import record, verify_kernel
from .._verify._run import verify as verify_function
from ._console import Table, print_summary
from ._selection import selected_points, sweep

_PROFILE_NEEDS = ("psutil", "threadpoolctl", "scipy")


def verify(options: Namespace) -> bool:
    _check_selection(options)
    if not set(options.dtype) <= set(DTYPES):
        raise UsageError("verify takes --dtype float32 or float64")
    results = new_results("verify", device_name() if options.backend == "cuda" else "")
    dtypes = options.dtype or DTYPES
    print(f"Verifying {options.candidate or LIBRARY}" + (f" on {results.machine.gpu}" if results.machine.gpu else ""))
    if options.candidate:
        results.checks += _candidate_checks(options, dtypes)
    else:
        results.checks += _kernel_checks(options.op, dtypes, options.level, options.effort, options.backend)
    _save(results, options)
    return _conclude(results)


def profile(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS)
    _check_selection(options)
    results = _profile_gpu(options) if options.backend == "cuda" else _profile_cpu(options)
    _save(results, options)
    print_summary(results)
    return all(m.ok for m in results.measurements)


def report(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS, "sklearn", "matplotlib", "jinja2")
    _check_candidate(options)
    if options.op and not options.candidate:
        raise UsageError("--op says what a --candidate computes; the report itself covers every operation")
    page, numbers, plot = (options.out / name for name in ("index.html", "results.json", "headline.svg"))
    check_writable(page, numbers, plot)

    from .._profile._data import load_dataset

    data = load_dataset(options.data)

    from .._page._render import headline_plot, render_page
    from .._profile._cpu import plan, profile
    from .._profile._training import train
    from .._profile._worker import worker

    work = plan(sweep([], [], options.effort), [], scaling=options.effort > Effort.QUICK)
    results = new_results("report" + {Effort.QUICK: " --quick", Effort.FULL: " --full"}.get(options.effort, ""))
    print("[1/3] Verifying. A kernel's first use compiles it.")
    cases = Effort.USUAL if options.effort == Effort.FULL else Effort.QUICK
    results.checks += _kernel_checks([], DTYPES, "strict", cases, "cpu")
    if options.candidate:
        print(f"  {options.candidate}:")
        results.checks += _candidate_checks(options, DTYPES)
    print(f"\n[2/3] Timing {sum(map(len, work.values()))} points")
    profile(results, work, options.effort, dict.fromkeys(options.op, options.candidate), Table())
    print_summary(results)
    print(f"\n[3/3] Training on {data.name}")
    with worker(max(work)) as run:
        results.training = training = run(train, data)
    for r in training.runs:
        print(
            f"  {r.name:<11} loss {r.losses[-1]:.4f}  accuracy {r.accuracy:.1%}  {units.duration(r.seconds)} an epoch"
        )

    files = {page: render_page(results), numbers: to_json(results)}
    if options.effort == Effort.FULL:
        files[plot] = headline_plot(results)
    write_files(files)
    ok = _conclude(results)
    print(f"Wrote {', '.join(map(str, files))}")
    return ok


def compare(options: Namespace) -> bool:
    found = compare_results(load_results(options.old), load_results(options.new))
    if not found.compared:
        raise UsageError(f"{options.old} and {options.new} have no measurement in common")
    for warning in found.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for title, lines in (("better", found.improvements), ("REGRESSION", found.regressions)):
        for line in lines:
            print(f"{title}: {line}")
    regressions = units.counted(len(found.regressions), "regression") if found.regressions else "No regression"
    print(f"{regressions} in {units.counted(found.compared, 'comparison')}.")
    return not found.regressions


def _kernel_checks(
    ops: list[str], dtypes: tuple[str, ...], level: str, effort: Effort, backend: str
) -> Iterator[Check]:
    for op in ops or OPERATIONS:
        for dtype in dtypes:
            yield record(verify_kernel(op, dtype, level, effort, backend), LIBRARY, dtype)


def _candidate_checks(options: Namespace, dtypes: tuple[str, ...]) -> Iterator[Check]:
    function, quick = load_candidate(options.candidate), options.effort == Effort.QUICK
    for dtype in dtypes:
        result = verify_function(function, options.op[0], options.level, dtypes=[dtype], quick=quick)
        yield record(result, options.candidate, dtype)


def _profile_cpu(options: Namespace) -> Results:
    from .._profile._cpu import plan, profile

    if not set(options.dtype) <= set(DTYPES):
        raise UsageError("on the CPU, profile takes --dtype float32 or float64")
    work = plan(selected_points(options), options.threads, scaling=not options.shape and options.effort > Effort.QUICK)
    results = new_results("profile")
    profile(results, work, options.effort, dict.fromkeys(options.op, options.candidate), Table())
    return results


def _profile_gpu(options: Namespace) -> Results:
    if options.threads:
        raise UsageError("--threads applies to --backend cpu only")
    points = selected_points(options) if options.shape else None
    results, show = new_results("profile", device_name()), Table()
    for m in profile_on_gpu(
        points, operations=options.op or list(OPERATIONS), dtypes=options.dtype, effort=options.effort
    ):
        results.measurements.append(m)
        show(m)
    return results


def _check_selection(options: Namespace) -> None:
    if options.candidate and options.backend == "cuda":
        raise UsageError("a candidate gets NumPy arrays; have it move them to the GPU, and drop --backend cuda")
    _check_candidate(options)
    if options.json:
        check_writable(options.json)


def _check_candidate(options: Namespace) -> None:
    if options.candidate is None:
        return
    if len(options.op) != 1:
        raise UsageError("--candidate needs exactly one --op, to say what the function computes")
    try:
        check_takes_candidates(options.op[0])
    except ValueError as error:
        raise UsageError(f"with --candidate, --{error}") from error
    load_candidate(options.candidate)


def _save(results: Results, options: Namespace) -> None:
    if options.json:
        write_files({options.json: to_json(results)})


def _conclude(results: Results) -> bool:
    print()
    found = verdicts(results)
    for verdict in found:
        print(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.text}")
    return all(verdict.ok for verdict in found)
