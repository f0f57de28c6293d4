"""softmax, log_softmax, logsumexp and entropy, with a temperature and a mask."""

import functools
from typing import Any, NamedTuple

from ..._operations import ENTROPY, LOG_SOFTMAX, LOGSUMEXP, SOFTMAX, SOFTMAX_AND_LOGSUMEXP
from ..layouts._row_formula import RowFormula, RowJob, no_context
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Queue
from ..simt._exp import precision
from ..simt._offsets import Axes, merged_axes, offset_of
from ..simt._primitives import DevicePointer, Real, device, log1p, reciprocal
from ._adjustment import Adjustment, adjustment_for, adjustment_steps
from ._exponentials import Summary, exponential_sums

OPERATIONS = SOFTMAX, SOFTMAX_AND_LOGSUMEXP, LOG_SOFTMAX, LOGSUMEXP, ENTROPY


class Mask(NamedTuple):
    """Booleans as they lie in memory, and how the numbers of a row and of a class lead to one of them."""

    values: DevicePointer
    rows: Axes
    classes: Axes


_NO_MASK = Mask(absent("bool"), Axes((1,), (0,)), Axes((1,), (0,)))


def mask_of(where: DeviceArray, row_axes: int) -> Mask:
    """From a view in the logits' shape, whose first `row_axes` axes number the rows. Broadcast axes have stride 0."""
    shape, strides = where.shape, where.all_strides
    return Mask(
        where, merged_axes(shape[:row_axes], strides[:row_axes]), merged_axes(shape[row_axes:], strides[row_axes:])
    )


class _Arguments(NamedTuple):
    adjustment: Adjustment
    mask: Mask


@device
def _locate(arguments: _Arguments, row: int) -> int:
    return offset_of(arguments.mask.rows, row)


def _reader(dtype: str, adjust: Any, masked: bool) -> Any:
    one, infinity = precision(dtype).one, precision(dtype).infinity

    @device
    def read(arguments: _Arguments, place: int, k: int, x: Real, seen: Real) -> tuple[Real, Real]:
        x = adjust(arguments.adjustment, x)
        if masked:
            admitted = arguments.mask.values[place + offset_of(arguments.mask.classes, k)] != 0
            x, seen = x if admitted else -infinity, one if admitted else seen
        return x, seen

    return read


@functools.cache
def _formula(dtype: str, name: str, tempered: bool, mask_axes: tuple[int, int] | None) -> RowFormula:
    """Only "softmax" gives no value for a row. The others give its logsumexp, or its entropy."""
    numbers, adjusting = precision(dtype), adjustment_steps(dtype, tempered, False)
    per_unit, zero, one, finish = numbers.per_unit, numbers.zero, numbers.one, adjusting.finish
    logarithm, entropy, masked = name == "log_softmax", name == "entropy", mask_axes is not None
    gives_logsumexp = name in ("log_softmax", "softmax_and_logsumexp")

    @device
    def settled(summary: Summary, value: Real) -> Real:
        """0 for a row in which the mask admits nothing. A logit of +inf makes `rest` infinite, and the row NaN."""
        return zero if masked and summary.mass == zero else value + (summary.rest - summary.rest)

    @device
    def evaluate(arguments: _Arguments, context: Any, summary: Summary) -> Real:
        top, rest, _, cost, _ = summary
        if entropy:
            return settled(summary, log1p(rest) + cost * reciprocal(one + rest))
        return finish(arguments.adjustment, top) + log1p(rest) if gives_logsumexp else zero

    @device
    def normalise(arguments: _Arguments, context: Any, summary: Summary) -> tuple[Real, Real]:
        rest = summary.rest
        return summary.top, settled(summary, log1p(rest) if logarithm else per_unit * reciprocal(one + rest))

    @device
    def emit(arguments: _Arguments, state: Any, k: int, kept: Real, u: Real) -> Real:
        top, normaliser = state
        return finish(arguments.adjustment, kept - top) - normaliser if logarithm else kept * normaliser

    @device
    def never(arguments: _Arguments) -> bool:
        return False

    summing = exponential_sums(dtype, adjusting, keeps_logit=logarithm, masked=masked, entropy=entropy)
    variant, needs = f"{name}, {tempered=}, {mask_axes=}", "options" if masked else "plain"
    formula = RowFormula(variant, dtype, needs, summing, no_context(dtype), evaluate, normalise, emit)
    if masked:
        formula = formula._replace(locate=_locate)
    if masked or tempered:
        formula = formula._replace(read=_reader(dtype, adjusting.adjust, masked))
    return formula._replace(may_write=never) if entropy else formula


def forward(
    queue: Queue,
    name: str,
    x: DeviceArray,
    out: DeviceArray,
    values: DeviceArray,
    temperature: float = 1.0,
    mask: Mask | None = None,
) -> None:
    """Run the operation of that name on the matrix `x`. `out` takes the results for classes, and `values` for rows."""
    adjustment = adjustment_for(x.dtype, temperature)
    mask_axes = None if mask is None else (len(mask.rows.lengths), len(mask.classes.lengths))
    # logsumexp is log_softmax with nowhere to write, which saves compiling another kernel.
    formula = _formula(x.dtype, "log_softmax" if name == "logsumexp" else name, adjustment.tempered, mask_axes)
    map_rows(queue, formula, _Arguments(adjustment, mask or _NO_MASK), RowJob(x, absent(x.dtype), out, values))
