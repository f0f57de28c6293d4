"""Turn the command line's choices into the points to be timed, and who is timed at them."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from .._arrays import DTYPES
from .._errors import UsageError
from .._operations._table import OPERATIONS
from .._operations._workloads import NOT_FOR_CANDIDATES
from .._profile._contenders import CANDIDATE_VARIANTS, Field
from .._profile._peers import CPU_PEERS, GPU_PEERS, PEERS, installed
from .._profile._sizes import timed_shapes
from .._results._records import Effort, Point
from .._results._summaries import ROW_OPERATIONS

_DEFAULT_BATCH = 32
_MAIN_OPERATIONS = (*ROW_OPERATIONS, "sgd_update", "linear_cross_entropy_grad", "sgd_epoch")
_IN_FLOAT64 = ("", "masked", "spread", "sparse")


def installed_operations() -> list[str]:
    return [name for name, operation in OPERATIONS.items() if operation.is_installed]


def sweep(operations: Sequence[str], dtypes: Sequence[str], effort: Effort) -> list[Point]:
    """The table's points. Unless they are asked for, float64 and bfloat16 get only some of the sizes."""
    points = []
    for operation in (OPERATIONS[name] for name in operations or installed_operations()):
        points += [point for dtype in dtypes or DTYPES[:1] for point in operation.points(effort, dtype)]
        if not dtypes and effort > Effort.QUICK:
            points += operation.points(Effort.QUICK, "float64", lambda size: size.variant in _IN_FLOAT64)
        if not dtypes and find_spec("ml_dtypes"):
            points += operation.points(effort, "bfloat16", lambda size: size.half)
    return points


def selected_points(options: Namespace) -> list[Point]:
    variants = _variants(options)
    if options.candidate and (refused := set(variants) & set(NOT_FOR_CANDIDATES)):
        raise UsageError(f"--variant {min(refused)} does not go with --candidate, which gets dense arrays and labels")
    if options.shape:
        points = _of_own_shapes(options, variants or [""])
    else:
        wanted = variants or (CANDIDATE_VARIANTS if options.candidate else None)
        points = [p for p in sweep(options.op, options.dtype, options.effort) if not wanted or p.variant in wanted]
        points = [p for p in points if options.dtype or not options.candidate or p.dtype in DTYPES]
    if options.candidate and not (points or options.shape):
        points = _of_own_shapes(_with(options, shape=_growing_shapes(options)), variants or [""])
    if not points:
        raise UsageError("no point has that --op and --variant; try --full or --shape")
    if options.batch and not any(point.batch for point in points):
        raise UsageError("--batch applies to sgd_epoch only")
    batched = (replace(p, batch=batch) for p in points for batch in (p.batch and options.batch) or [p.batch])
    return list(dict.fromkeys(batched))


def report_points(options: Namespace) -> list[Point]:
    """A candidate is timed in every dtype that it is verified in, at sizes that grow."""
    if not options.candidate:
        return selected_points(_with(options, op=list(dict.fromkeys(options.only + options.op))))
    shapes, others = options.shape or _growing_shapes(options), [op for op in options.only if op not in options.op]
    points = selected_points(_with(options, shape=shapes, dtype=options.dtype or DTYPES))
    return points + (selected_points(_with(options, op=others, candidate=[])) if others else [])


def selected_field(options: Namespace) -> Field:
    possible = GPU_PEERS if options.backend == "cuda" else CPU_PEERS
    for name in options.peers:
        if name not in possible:
            raise UsageError(f"--peers {name} does not run with --backend {options.backend}")
        if not installed([name]):
            raise UsageError(f"--peers {name} needs {' and '.join(PEERS[name][1])} installed")
    return Field(
        () if options.no_peers else installed([name for name in possible if name in (options.peers or possible)]),
        tuple(options.candidate),
        options.op[0] if options.candidate else "",
        (*CANDIDATE_VARIANTS, *_variants(options)),
        compiles_everywhere=bool(options.shape or options.peers),
        candidates_dtypes=tuple(options.dtype or DTYPES),
    )


def _with(options: Namespace, **changes: Any) -> Namespace:
    return Namespace(**vars(options) | changes)


def _growing_shapes(options: Namespace) -> list[tuple[int, ...]]:
    return timed_shapes(OPERATIONS[options.op[0]].dimensions, options.effort)


def _variants(options: Namespace) -> list[str]:
    return [variant.replace("plain", "") for variant in options.variant]


def _of_own_shapes(options: Namespace, variants: list[str]) -> list[Point]:
    operations = [OPERATIONS[name] for name in options.op or _MAIN_OPERATIONS]
    for shape in options.shape:
        if not any(operation.takes(shape) for operation in operations):
            given = "x".join(map(str, shape))
            raise UsageError(f"{operations[0].name} takes --shape {operations[0].dimensions}, got {given}")
    return [
        Point(operation.name, shape, dtype, variant, _DEFAULT_BATCH if operation.takes_batch else None)
        for operation in operations
        for dtype in options.dtype or DTYPES[:1]
        for shape in options.shape
        for variant in variants
        if operation.takes(shape) and variant in operation.variants
    ]
