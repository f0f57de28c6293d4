"""What each subcommand does. It returns whether every check passed.

Modules that need an extra are imported once it is known to be installed.
"""

import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._arrays import DTYPES
from .._candidates import check_takes_candidates, load_candidate
from .._errors import UsageError, require
from .._operations._table import OPERATIONS
from .._operations._workloads import TORCH_VARIANTS
from .._results import _units as units
from .._results._machine import gpu_name, new_results
from .._results._records import LIBRARY, Check, Effort, Measurement, Results
from .._results._storage import check_writable, load_results, to_json, write_files
from .._results._verdicts import verdicts
from .._verify._library import verify_kernel
from .._verify._outcome import Verification
from .._verify._run import verify as verify_function
from ._console import Table, print_check, print_skipped, print_summary
from ._selection import selected_field, selected_points, sweep

_PROFILE_NEEDS = ("psutil", "threadpoolctl", "scipy")
_GPU_MINUTES = 5.0

# Whose function it is, the dtype, and how it did.
Verified = Iterator[tuple[str, str, Verification]]


def verify(options: Namespace) -> bool:
    _check_selection(options)
    on_gpu, dtypes = options.backend == "cuda", options.dtype or DTYPES
    if on_gpu and (refused := [op for op in options.op if not OPERATIONS[op].on_gpu]):
        raise UsageError(f"{refused[0]} has no GPU kernel")
    results = new_results("verify", gpu_name() if on_gpu else "")
    if options.candidate:
        verified = _verified_candidates(options, dtypes)
    else:
        print(f"Verifying {LIBRARY}" + (f" on {results.machine.gpu}" if on_gpu else ""))
        ops = options.op or [op for op in OPERATIONS if OPERATIONS[op].on_gpu or not on_gpu]
        verified = _verified_kernels(ops, dtypes, options.level, options.effort, options.backend)
    _record(verified, results, options.json if on_gpu else None)
    _save(results, options.json)
    return _conclude(results)


def profile(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS)
    _check_selection(options)
    if set(options.variant) & set(TORCH_VARIANTS):
        require("torch", "torch")
    results = _profile_gpu(options) if options.backend == "cuda" else _profile_cpu(options)
    _save(results, options.json)
    print_summary(results)
    print_skipped(results)
    return all(m.ok for m in results.measurements)


def report(options: Namespace) -> bool:
    require("report", *_PROFILE_NEEDS, "sklearn", "matplotlib", "jinja2")
    _check_candidates(options)
    if options.op and not options.candidate:
        raise UsageError("--op says what a --candidate computes; to run some operations alone, use --only")
    page, numbers, plot = (options.out / name for name in ("index.html", "results.json", "headline.svg"))
    check_writable(page, numbers, plot)

    from .._page._render import headline_plot, render_page
    from .._profile._cpu import plan, profile
    from .._profile._data import load_dataset
    from .._profile._training import train
    from .._profile._worker import worker

    ops, field = list(dict.fromkeys(options.only + options.op if options.only else OPERATIONS)), selected_field(options)
    data = load_dataset(options.data)
    work = plan(sweep(ops, [], options.effort), [], scaling=options.effort > Effort.QUICK)
    results = new_results("report" + {Effort.QUICK: " --quick", Effort.FULL: " --full"}.get(options.effort, ""))
    earlier = load_results(numbers) if options.only and numbers.exists() else None
    if earlier and (earlier.machine, earlier.command) != (results.machine, results.command):
        raise UsageError(f"--only adds to {numbers}, which is from another machine, software or sweep; change --out")

    print("Verifying. A kernel's first use compiles it.")
    cases = Effort.USUAL if options.effort == Effort.FULL else Effort.QUICK
    _record(_verified_kernels(ops, DTYPES, "strict", cases, "cpu"), results)
    _record(_verified_candidates(options, DTYPES), results)
    print(f"\nTiming {sum(map(len, work.values()))} points")
    profile(results, work, options.effort, field, Table())
    if "sgd_epoch" in ops:
        print(f"\nTraining on {data.name}")
        with worker(max(work)) as run:
            results.training = training = run(train, data, field.peers)
        for r in training.runs:
            epoch = units.duration(r.seconds)
            print(f"  {r.name:<13} loss {r.losses[-1]:.4f}  accuracy {r.accuracy:.1%}  {epoch} an epoch")

    results = results.added_to(earlier, list(OPERATIONS)) if earlier else results
    print_summary(results)
    files = {page: render_page(results), numbers: to_json(results)}
    write_files(files | ({plot: headline_plot(results)} if options.effort == Effort.FULL else {}))
    ok = _conclude(results)
    print(f"Wrote {page}, and its figures beside it")
    return ok


def _verified_kernels(ops: Sequence[str], dtypes: Sequence[str], level: str, effort: Effort, backend: str) -> Verified:
    return ((LIBRARY, dtype, verify_kernel(op, dtype, level, effort, backend)) for op in ops for dtype in dtypes)


def _verified_candidates(options: Namespace, dtypes: Sequence[str]) -> Verified:
    for spec in options.candidate:
        print(f"Verifying {spec}")
        for dtype in dtypes:
            choices = {"dtypes": [dtype], "quick": options.effort == Effort.QUICK, "ndim": options.ndim}
            yield spec, dtype, verify_function(load_candidate(spec), options.op[0], options.level, **choices)


def _record(verified: Verified, results: Results, save_each_to: Path | None = None) -> None:
    explained: set[tuple[str, str, str]] = set()
    for name, dtype, v in verified:
        # A cause is explained for the first dtype that has it.
        print_check(v, dtype, {kind for who, op, kind in explained if (who, op) == (name, v.op)})
        explained |= {(name, v.op, failure.kind) for failure in v.failures}
        failures = tuple(failure.summary for failure in v.failures)
        results.checks.append(
            Check(v.op, dtype, name, v.level, v.cases, v.worst_ulp, failures, v.judged_ulp, v.allowed_ulp)
        )
        results.skip(v.skipped)
        _save(results, save_each_to)


def _profile_cpu(options: Namespace) -> Results:
    from .._profile._cpu import plan, profile

    if options.minutes:
        raise UsageError("--minutes applies to --backend cuda only")
    work = plan(selected_points(options), options.threads, scaling=not options.shape and options.effort > Effort.QUICK)
    results = new_results("profile")
    profile(results, work, options.effort, selected_field(options), Table())
    return results


def _profile_gpu(options: Namespace) -> Results:
    from .._profile import _gpu

    if options.threads:
        raise UsageError("--threads applies to --backend cpu only")
    peers, results, table = selected_field(options).peers, new_results("profile", gpu_name()), Table()
    _gpu.require_torch_on_a_gpu()
    points = selected_points(options) if options.shape else _gpu.sweep(options.op, options.dtype, options.effort)
    minutes = options.minutes or (math.inf if options.shape or options.effort == Effort.FULL else _GPU_MINUTES)

    def show(m: Measurement) -> None:
        _save(results, options.json)
        table(m)

    _gpu.profile(results, points, peers, 60 * minutes, show)
    return results


def _check_selection(options: Namespace) -> None:
    if options.candidate and options.backend == "cuda":
        raise UsageError("a candidate gets NumPy arrays; have it move them to the GPU, and drop --backend cuda")
    if "bfloat16" in options.dtype and (options.backend == "cpu" or options.run is verify):
        require("report", "ml_dtypes")
    _check_candidates(options)
    if options.json:
        check_writable(options.json)


def _check_candidates(options: Namespace) -> None:
    options.candidate = list(dict.fromkeys(options.candidate))
    if options.candidate and len(options.op) != 1:
        raise UsageError("--candidate needs exactly one --op, to say what the function computes")
    for spec in options.candidate:
        try:
            check_takes_candidates(options.op[0])
        except ValueError as error:
            raise UsageError(f"with --candidate, --{error}") from error
        load_candidate(spec)


def _save(results: Results, path: Path | None) -> None:
    if path:
        write_files({path: to_json(results)})


def _conclude(results: Results) -> bool:
    print_skipped(results)
    print()
    found = verdicts(results)
    for verdict in found:
        print(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.text}")
    return all(verdict.ok for verdict in found)
