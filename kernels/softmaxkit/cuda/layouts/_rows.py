"""Choose how to walk over rows, by their length."""

from typing import Any

from ..runtime._arrays import DeviceArray
from ..runtime._queue import Queue
from . import _resident, _tiled, _two_pass
from ._row_formula import RowFormula, RowJob


def map_rows(queue: Queue, formula: RowFormula, arguments: Any, job: RowJob) -> DeviceArray:
    """Run the formula on each row. Return the partial sums of the rows' values, if the job asks for them."""
    classes, budget = job.x.shape[1], formula.budget
    if classes <= queue.tuning.tile_classes:
        return _tiled.run(queue, formula, arguments, job)
    if classes <= min(budget.threads, queue.tuning.max_threads) * budget.resident_values:
        return _resident.run(queue, formula, arguments, job)
    return _two_pass.run(queue, formula, arguments, job)
