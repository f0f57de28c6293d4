"""Turn the command line's choices into the points to be timed."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from .._errors import UsageError
from .._operations._table import DTYPES, OPERATIONS
from .._results._records import Effort, Point
from .._results._summaries import ROW_OPERATIONS

_DEFAULT_BATCH = 32
_MAIN_OPERATIONS = (*ROW_OPERATIONS, "linear_cross_entropy_grad", "sgd_epoch")
# A candidate is timed on positional arguments alone.
CANDIDATE_VARIANTS = ("", "masked", "spread")


def sweep(operations: Sequence[str], dtypes: Sequence[str], effort: Effort) -> list[Point]:
    """The table's points. Unless it is asked for, float64 gets every size only in the full sweep."""
    efforts = dict.fromkeys(dtypes or DTYPES[:1], effort)
    if not dtypes and effort > Effort.QUICK:
        efforts["float64"] = Effort.FULL if effort == Effort.FULL else Effort.QUICK
    chosen = [OPERATIONS[name] for name in operations or OPERATIONS]
    return [point for op in chosen for dtype, level in efforts.items() for point in op.points(level, dtype)]


def selected_points(options: Namespace) -> list[Point]:
    variants = [variant.replace("plain", "") for variant in options.variant]
    if options.candidate and not set(variants) <= set(CANDIDATE_VARIANTS):
        raise UsageError("with --candidate, --variant may be plain, masked or spread")
    if options.shape:
        points = _of_own_shapes(options, variants or [""])
    else:
        wanted = variants or (CANDIDATE_VARIANTS if options.candidate else None)
        points = [p for p in sweep(options.op, options.dtype, options.effort) if not wanted or p.variant in wanted]
    if not points:
        raise UsageError("no point has that --op and --variant; try --full or --shape")
    if options.batch and not any(point.batch for point in points):
        raise UsageError("--batch applies to sgd_epoch only")
    batched = (replace(p, batch=batch) for p in points for batch in (p.batch and options.batch) or [p.batch])
    return list(dict.fromkeys(batched))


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
