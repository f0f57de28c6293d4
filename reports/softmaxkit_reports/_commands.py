"""What each subcommand does. It returns whether every check passed.

Modules that need an extra are imported once it is known to be installed.
"""

from argparse import Namespace
from dataclasses import replace

from ._candidates import load_candidate
from ._console import Table, print_summary
from ._errors import UsageError, require
from ._machine import new_results
from ._operations import DTYPES, OPERATIONS
from ._records import Effort, Point, Results
from ._storage import check_writable, to_json, write_files
from ._targets import ROW_OPERATIONS

_DEFAULT_BATCH = 32


def report(options: Namespace) -> bool:
    raise UsageError("not built yet")


verify = compare = report


def profile(options: Namespace) -> bool:
    require("report", "psutil", "threadpoolctl", "scipy")
    _check_selection(options)
    if options.candidate:
        load_candidate(options.candidate)
    results = _profile_gpu(options) if options.backend == "cuda" else _profile_cpu(options)
    _save(results, options)
    print_summary(results)
    return all(m.ok for m in results.measurements)


def _profile_cpu(options: Namespace) -> Results:
    from ._profile import plan, profile, sweep

    points = _own_points(options) or _narrowed(
        sweep(options.op or list(OPERATIONS), options.dtype, options.effort), options
    )
    work = plan(points, options.threads, scaling=not options.shape and options.effort > Effort.QUICK)
    results = new_results("profile")
    profile(results, work, options.effort, options.candidate, Table())
    return results


def _profile_gpu(options: Namespace) -> Results:
    from . import _profile_cuda

    if options.threads:
        raise UsageError("--threads applies to --backend cpu only")
    results, show = new_results("profile", _profile_cuda.device_name()), Table()
    operations = options.op or list(OPERATIONS)
    points = _own_points(options) or None
    for m in _profile_cuda.profile(points, operations=operations, dtypes=options.dtype, effort=options.effort):
        results.measurements.append(m)
        show(m)
    return results


def _own_points(options: Namespace) -> list[Point]:
    """The points that --shape asks for. Without --op, those of the main operations of that shape."""
    points = []
    for shape in options.shape:
        names = options.op or (ROW_OPERATIONS if len(shape) == 2 else ("linear_cross_entropy_grad", "sgd_epoch"))
        fitting = [OPERATIONS[name] for name in names if len(OPERATIONS[name].dimensions.split("x")) == len(shape)]
        if not fitting:
            given = "x".join(map(str, shape))
            raise UsageError(f"{names[0]} takes --shape {OPERATIONS[names[0]].dimensions}, got {given}")
        points += [
            Point(operation.name, shape, dtype, variant, batch)
            for operation in fitting
            for dtype in options.dtype or DTYPES[:1]
            for variant in _variants(options) or [""]
            if variant in operation.variants
            for batch in ((options.batch or [_DEFAULT_BATCH]) if operation.takes_batch else [None])
        ]
    order = list(OPERATIONS)
    return _narrowed(sorted(points, key=lambda point: order.index(point.op)), options) if options.shape else []


def _narrowed(points: list[Point], options: Namespace) -> list[Point]:
    # A candidate takes positional arrays alone.
    variants = _variants(options) or (["", "masked", "spread"] if options.candidate else [])
    if options.candidate and not set(variants) <= {"", "masked", "spread", "soft"}:
        raise UsageError("with --candidate, --variant may be plain, masked, spread or soft")
    points = [point for point in points if not variants or point.variant in variants]
    if not points:
        raise UsageError("no point has that --op and --variant; try --full or --shape")
    batched = (replace(p, batch=batch) for p in points for batch in (p.batch and options.batch) or [p.batch])
    return list(dict.fromkeys(batched))


def _variants(options: Namespace) -> list[str]:
    return [variant.replace("plain", "") for variant in options.variant]


def _check_selection(options: Namespace) -> None:
    if options.candidate:
        if len(options.op) != 1:
            raise UsageError("--candidate needs exactly one --op, to say what the function computes")
        if options.backend == "cuda":
            raise UsageError("a candidate gets NumPy arrays; have it move them to the GPU, and drop --backend cuda")
    if options.backend == "cpu" and not set(options.dtype) <= set(DTYPES):
        raise UsageError(f"--dtype must be {' or '.join(DTYPES)} on the CPU")
    if options.json:
        check_writable(options.json)


def _save(results: Results, options: Namespace) -> None:
    if options.json:
        write_files({options.json: to_json(results)})
