"""Run a sweep of points on the CPU, once for each number of threads."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numba
import psutil

from .._arrays import item_bytes
from .._errors import UsageError
from .._operations._table import OPERATIONS
from .._results._records import NO_ORACLE, Effort, Measurement, Point, Results
from .._ulp import has_oracle
from ._accuracy import TAKES_LABELS, measure_accuracy, measure_errors
from ._contenders import Field
from ._limits import measure_limits, peaks
from ._measure import measure
from ._worker import worker

# Peers keep their own copies of the data and make temporaries of its size; the limit's loops need one more.
_COPIES_IN_MEMORY = 8
# Timed at every number of threads: the points in a sweep that have enough work to share.
_SCALING_SHAPES = {(65_536, 10), (1_024, 1_000), (16_384, 1_000), (60_000, 784, 10)}
_SCALING_OPERATIONS = {"softmax", "linear_cross_entropy_grad", "sgd_epoch"}

Plan = dict[int, list[Point]]


def plan(points: list[Point], threads: Sequence[int], *, scaling: bool) -> Plan:
    """Which points run with how many threads. With `scaling`, a few also run with 1, 2, 4, ... threads."""
    available = numba.config.NUMBA_DEFAULT_NUM_THREADS
    if max(threads, default=0) > available:
        raise UsageError(f"--threads {max(threads)} is more than the {available} cores that this process may use")
    for point in points:
        _refuse_if_too_large(point)
    if threads:
        return dict.fromkeys(threads, points)
    most = min(numba.config.NUMBA_NUM_THREADS, available)
    scaled = [point for point in points if scaling and _shows_scaling(point)]
    return {most: points} | {2**i: scaled for i in range(most.bit_length()) if scaled and 2**i < most}


def profile(results: Results, work: Plan, effort: Effort, field: Field, show: Callable[[Measurement], None]) -> None:
    """Add limits, measurements and errors to `results`."""
    for threads, points in work.items():
        with worker(threads) as run:
            results.limits.append(run(measure_limits))
            for point in points:
                results.measurements.append(run(measure, point, effort, field.at(point)))
                results.limits[-1] = replace(results.limits[-1], peak_flops_per_second=run(peaks))
                show(results.measurements[-1])
            for op, dtype in dict.fromkeys((p.op, p.dtype) for p in points if threads == max(work)):
                if op in TAKES_LABELS and has_oracle(dtype):
                    results.accuracy += run(measure_accuracy, op, dtype, field.at(Point(op, (), dtype)))
                elif op in TAKES_LABELS:
                    results.skip(f"The errors in {dtype} were not measured: {NO_ORACLE}.")


def profile_errors(results: Results, points: Sequence[Point], threads: int, field: Field) -> None:
    """Add every contender's error at these points."""
    with worker(threads) as run:
        for point in points:
            if has_oracle(point.dtype):
                results.errors_by_size += run(measure_errors, point, field.at(point))
            else:
                results.skip(f"The errors in {point.dtype} were not measured: {NO_ORACLE}.")


def _shows_scaling(point: Point) -> bool:
    return point.op in _SCALING_OPERATIONS and point.shape in _SCALING_SHAPES and point.dtype == "float32"


def _refuse_if_too_large(point: Point) -> None:
    # The peers store all N x K scores, even for operations that need not.
    scores = point.shape[0] * point.shape[-1] * max(item_bytes(point.dtype), 4)
    needed = _COPIES_IN_MEMORY * max(OPERATIONS[point.op].cost(point).working_set, scores)
    available = psutil.virtual_memory().available
    if needed > available:
        raise UsageError(
            f"{point} needs about {needed // 10**6:,} MB of memory with the peers' copies, "
            f"and {available // 10**6:,} MB are available"
        )
