"""What a layout needs to know about a formula on rows, and about the arrays to run it on.

Every formula reads a row, reduces it to a few sums, and then gives a value for the row, an output for each class, or
both. The layouts decide which thread takes which classes, and know none of the arithmetic.
"""

import functools
from typing import Any, NamedTuple

from .._tuning import REGISTER_BUDGETS, RegisterBudget
from ..runtime._arrays import PACK_BYTES, DeviceArray, absent, computed_in
from ..runtime._queue import Grid, Queue
from ..simt._exp import precision
from ..simt._primitives import DevicePointer, Real, device
from ..simt._reduce import REDUCTION_BYTES

# A formula gives these its own meaning, and what it leaves at 0 costs nothing. The third starts as `seen`.
Sums = tuple[Real, Real, Real, Real]


class Summing(NamedTuple):
    """Device functions that reduce a row. x is a class's input, u its second input, and `top` the maximum of x so far.

    absorb(arguments, context, sums, k, x, u, top) -> the sums with class k, and what to keep of x for `emit`
    rebase(arguments, sums, top, new_top) -> the same sums, relative to a greater maximum
    merge(sums, group) -> the sums of a whole group of threads
    conclude(arguments, top, sums) -> summary
    """

    absorb: Any
    rebase: Any
    merge: Any
    conclude: Any
    needs_top: bool = True


@device
def _no_hint(arguments: Any, row: int) -> None:
    pass


@device
def _always(arguments: Any) -> bool:
    return True


@device
def _nowhere(arguments: Any, row: int) -> int:
    return 0


@device
def _unchanged(arguments: Any, place: int, k: int, x: Real, seen: Real) -> tuple[Real, Real]:
    return x, seen


@functools.cache
def no_context(dtype: str) -> Any:
    """The `begin` of a formula that has no labels."""
    zero = precision(dtype).zero

    @device
    def begin(arguments: Any, row: int, logits: DevicePointer, length: int) -> tuple[Real, int, int]:
        return zero, 0, row

    return begin


class RowFormula(NamedTuple):
    """Device functions that say what to compute, in the order of their use. `arguments` is the formula's own tuple.

    anticipate(arguments, row) asks for what `begin` will read of this row and the next 31
    locate(arguments, row) -> place, where the row's mask begins
    read(arguments, place, k, x, seen) -> x as the options change it, and `seen`, which turns 1 if the mask admits k
    begin(arguments, row, logits, length) -> context, the tuple (the label's logit, the label, row). A `length` of 0
        keeps it from reading logits, which threads that share no barrier with this one may be overwriting
    evaluate(arguments, context, summary) -> the row's value
    may_write(arguments) -> whether to write at all
    normalise(arguments, context, summary) -> state
    emit(arguments, state, k, kept, u) -> the output for class k
    """

    name: str
    dtype: str
    # A key of REGISTER_BUDGETS. "paired" also means that there is a second input.
    needs: str
    summing: Summing
    begin: Any
    evaluate: Any
    normalise: Any
    emit: Any
    anticipate: Any = _no_hint
    locate: Any = _nowhere
    read: Any = _unchanged
    may_write: Any = _always
    # Whether the rows' values can be totalled.
    totals: bool = False

    @property
    def paired(self) -> bool:
        return self.needs == "paired"

    @property
    def changes_input(self) -> bool:
        return self.read is not _unchanged

    @property
    def budget(self) -> RegisterBudget:
        return REGISTER_BUDGETS[computed_in(self.dtype), self.needs]


@device
def add_sums(a: Sums, b: Sums) -> Sums:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


class RowJob(NamedTuple):
    """A matrix `x` that is not empty, and where results go. All the other arrays may be absent.

    `second` and `y` are like `x`, and `y` may be either of the two.
    """

    x: DeviceArray
    second: DeviceArray
    y: DeviceArray
    values: DeviceArray
    # Whether to leave partial sums of the rows' values.
    total: bool = False

    @property
    def aligned(self) -> bool:
        return (self.x.address | self.second.address | self.y.address) % PACK_BYTES == 0


def row_grid(queue: Queue, job: RowJob, items: int, threads: int, shared_bytes: int) -> tuple[Grid, tuple[Any, ...]]:
    """A grid for that many blocks' worth of work, and the kernel's arrays, which end with the partial sums."""
    grid = Grid(min(items, queue.tuning.max_blocks), threads, REDUCTION_BYTES + shared_bytes)
    partials = queue.scratch((grid.blocks,), "float64") if job.total else absent("float64")
    return grid, (job.x, job.second, job.y, job.values, partials)
