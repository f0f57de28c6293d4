"""What `verify`, `profile` and `report` do. Each returns whether every check passed.

Modules that need an extra are imported once it is known to be installed.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from .._arrays import DTYPES
from .._candidates import load_candidate
from .._errors import UsageError, require
from .._operations._table import OPERATIONS
from .._operations._workloads import TORCH_VARIANTS
from .._profile._sizes import error_points
from .._results._machine import gpu_name, new_results
from .._results._records import LIBRARY, Effort, Point, Results
from .._results._storage import load_results, to_json
from .._results._verdicts import verdicts
from ._checks import Subject, record, record_apart
from ._console import Table, print_skipped, print_summary, print_training
from ._keeper import Keeper, Writer
from ._selection import installed_operations, report_points, selected_field, selected_points

_PROFILE_NEEDS = ("psutil", "threadpoolctl", "scipy")
_PAGE_NEEDS = ("matplotlib", "jinja2")
_PAGE, _FIGURES, _HEADLINE = "index.html", "results.json", "headline.svg"
_GPU_MINUTES = 5.0


def verify(options: Namespace) -> bool:
    _check_selection(options)
    on_gpu, dtypes = options.backend == "cuda", options.dtype or DTYPES
    if on_gpu and (refused := [op for op in options.op if not OPERATIONS[op].on_gpu]):
        raise UsageError(f"{refused[0]} has no GPU kernel")
    results = new_results("verify", gpu_name() if on_gpu else "")
    keeper = Keeper(results, _files(options.json))
    ops = options.op or [op for op in installed_operations() if OPERATIONS[op].on_gpu or not on_gpu]
    kernels = [
        Subject(LIBRARY, op, dtype, options.level, options.effort, options.backend) for op in ops for dtype in dtypes
    ]
    with keeper.running():
        record(_candidates(options, dtypes) or kernels, results, keeper.save)
    keeper.finish(results)
    return _conclude(results)


def profile(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS, *(_PAGE_NEEDS if options.out else ()))
    _check_selection(options)
    on_gpu = options.backend == "cuda"
    if options.threads if on_gpu else options.minutes:
        raise UsageError(
            "--threads applies to --backend cpu only" if on_gpu else "--minutes applies to --backend cuda only"
        )
    results = new_results("profile", gpu_name() if on_gpu else "")
    keeper = Keeper(results, _files(options.json, options.out))
    with keeper.running():
        if on_gpu:
            _profile_gpu(options, results, keeper.save)
        else:
            points = selected_points(options)
            # A page about a candidate says whether it is right.
            subjects = _candidates(options, list(dict.fromkeys(point.dtype for point in points))) if options.out else []
            _profile_cpu(options, results, keeper.save, subjects, points)
    keeper.finish(results)
    print_summary(results)
    return _conclude(results, options.out)


def report(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS, *_PAGE_NEEDS, "sklearn")
    _check_selection(options)
    points = report_points(options)
    results = new_results("report" + {Effort.QUICK: " --quick", Effort.FULL: " --full"}.get(options.effort, ""))
    keeper, figures = Keeper(results, _files(folder=options.out)), options.out / _FIGURES
    earlier = load_results(figures) if options.only and figures.exists() else None
    if earlier and (earlier.machine, earlier.command) != (results.machine, results.command):
        raise UsageError(f"--only adds to {figures}, which is from another machine, software or sweep; change --out")

    from .._page._render import headline_plot
    from .._profile._data import load_dataset
    from .._profile._training import train
    from .._profile._worker import worker

    data, dtypes = load_dataset(options.data), options.dtype or DTYPES
    ours = list(dict.fromkeys(options.only if options.candidate else (point.op for point in points)))
    cases = Effort.USUAL if options.effort == Effort.FULL else Effort.QUICK
    kernels = [Subject(LIBRARY, op, dtype, "strict", cases) for op in ours for dtype in dtypes]
    with keeper.running():
        _profile_cpu(options, results, keeper.save, _candidates(options, dtypes) + kernels, points)
        if "sgd_epoch" in ours or (options.data and not options.only):
            print(f"\nTraining on {data.name}")
            with worker(max(limits.threads for limits in results.limits)) as run:
                results.training = run(train, data, selected_field(options).peers)
            print_training(results.training)

    results = results.added_to(earlier, list(OPERATIONS)) if earlier else results
    keeper.finish(results, {options.out / _HEADLINE: headline_plot} if ours and options.effort == Effort.FULL else {})
    print_summary(results)
    return _conclude(results, options.out)


def _candidates(options: Namespace, dtypes: Sequence[str]) -> list[Subject]:
    return [
        Subject(spec, options.op[0], dtype, options.level, options.effort, ndim=options.ndim)
        for spec in options.candidate
        for dtype in dtypes
    ]


def _files(json: Path | None = None, folder: Path | None = None) -> dict[Path, Writer]:
    files: dict[Path, Writer] = {json: to_json} if json else {}
    if folder:
        from .._page._render import render_page

        files |= {folder / _PAGE: render_page, folder / _FIGURES: to_json}
    return files


def _profile_cpu(
    options: Namespace, results: Results, save: Callable[[], None], subjects: list[Subject], points: list[Point]
) -> None:
    """Verify the subjects, and time the points. For a page, also find how the candidates' errors grow."""
    from .._profile._cpu import plan, profile, profile_errors

    field, is_sweep = selected_field(options), not (options.shape or options.candidate)
    work = plan(points, options.threads, scaling=is_sweep and options.effort > Effort.QUICK)
    record_apart(subjects, results, save, max(work))
    total = sum(map(len, work.values()))
    print(
        "\n" * bool(subjects) + "Measuring the machine's limits, and then each point. A kernel's first use compiles it."
    )
    profile(results, work, options.effort, field, Table(total, save))
    if options.candidate and options.out:
        print("\nMeasuring the error at each size")
        sized = error_points([point for point in points if point.op == options.op[0]], own_shapes=bool(options.shape))
        profile_errors(results, sized, max(work), field)


def _profile_gpu(options: Namespace, results: Results, save: Callable[[], None]) -> None:
    from .._profile import _gpu

    peers = selected_field(options).peers
    _gpu.require_torch_on_a_gpu()
    points = selected_points(options) if options.shape else _gpu.sweep(options.op, options.dtype, options.effort)
    minutes = options.minutes or (math.inf if options.shape or options.effort == Effort.FULL else _GPU_MINUTES)
    _gpu.profile(results, points, peers, 60 * minutes, Table(len(points), save))


def _check_selection(options: Namespace) -> None:
    options.candidate = list(dict.fromkeys(options.candidate))
    if options.candidate and options.backend == "cuda":
        raise UsageError("a candidate gets NumPy arrays; have it move them to the GPU, and drop --backend cuda")
    if options.candidate and len(options.op) != 1:
        raise UsageError("--candidate needs exactly one --op, to say what the function computes")
    if "bfloat16" in options.dtype and (options.backend == "cpu" or options.run is verify):
        require("report", "ml_dtypes")
    runs_kernels = options.run is not verify or not options.candidate
    if runs_kernels and (
        {*options.variant} & {*TORCH_VARIANTS} or {*options.op, *options.only} - {*installed_operations()}
    ):
        require("torch", "torch")
    for spec in options.candidate:
        load_candidate(spec)


def _conclude(results: Results, folder: Path | None = None) -> bool:
    print_skipped(results)
    print()
    found = verdicts(results)
    for verdict in found:
        print(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.text}")
    if folder:
        print(f"Wrote {folder / _PAGE}, and its figures beside it")
    return all(verdict.ok for verdict in found)
