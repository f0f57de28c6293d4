"""The linear model with many classes: cuBLAS multiplies blocks of rows, and the row kernels do the rest."""

from typing import Any

from .._tuning import ceil_div
from ..formulas._copy import take_rows
from ..formulas._loss import row_losses
from ..formulas._targets import Targets
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Launch, Queue
from ..simt._reduce import sum_into
from ._fused import Model


def block_rows(queue: Queue, model: Model, rows: int) -> int:
    return min(max(queue.tuning.block_values // (model.features + model.classes), 16), rows)


def _multiply(queue: Queue, model: Model, x: DeviceArray, scores: DeviceArray) -> None:
    with queue.algebra() as algebra:
        z = algebra.view(scores)
        algebra.matmul(algebra.view(x), algebra.view(model.W).T, z)
        if model.b.present:
            z += algebra.view(model.b)


def scores(queue: Queue, model: Model, out: DeviceArray) -> None:
    rows, dtype = out.shape[0], model.W.dtype
    if model.X.dtype == dtype:
        _multiply(queue, model, model.X, out)
        return
    block = block_rows(queue, model, rows)
    converted = queue.empty((block, model.features), dtype)
    for first in range(0, rows, block):
        x = converted.rows(0, rows - first)
        take_rows(queue, x, model.X.rows(first, rows), absent("int64"), absent("int32"))
        _multiply(queue, model, x, out.rows(first, first + block))


def _take_block(queue: Queue, model: Model, targets: Targets, first: int, x: DeviceArray) -> Targets:
    """Fill `x` with rows from `first` on, and return their targets. Ignored rows become 0, since they may hold NaN."""
    stop = first + x.shape[0]
    if not model.order.present:
        targets = targets.rows(first, stop)
        take_rows(queue, x, model.X.rows(first, stop), model.order, targets.codes)
        return targets
    order = model.order.rows(first, stop)
    take_rows(queue, x, model.X, order, targets.codes)
    taken: dict[str, Any] = {}
    for name in ("codes", "distributions", "sample_weight"):
        if (source := getattr(targets, name)).present:
            taken[name] = queue.empty((order.size, *source.shape[1:]), source.dtype)
            take_rows(queue, taken[name], source, order, absent("int32"))
    return targets._replace(**taken)


def prepare_pass(
    queue: Queue, model: Model, targets: Targets, rows: int, gradient: bool, losses: DeviceArray, dX: DeviceArray
) -> tuple[Launch, DeviceArray, DeviceArray]:
    """As `_fused.prepare_pass`."""
    dtype, block, weights = model.W.dtype, block_rows(queue, model, rows), model.W.size
    features, all_scores = queue.empty((block, model.features), dtype), queue.empty((block, model.classes), dtype)
    partials = queue.empty((ceil_div(rows, block),), "float64")
    total = queue.empty((1, weights + model.classes), dtype) if gradient else absent(dtype)
    addend = queue.empty(total.shape, dtype) if gradient and rows > block else total

    def backward(x: DeviceArray, dz: DeviceArray, first: int) -> None:
        with queue.algebra() as algebra:
            result, errors = algebra.view(addend if first else total)[0], algebra.view(dz)
            algebra.matmul(errors.T, algebra.view(x), result[:weights].reshape(model.W.shape))
            result[weights:] = errors.sum(0)
            if first:
                running = algebra.view(total)
                running += result
            if dX.present:
                algebra.matmul(errors, algebra.view(model.W), algebra.view(dX.rows(first, first + block)))

    def launch(first_argument: int | None = None) -> None:
        for index, first in enumerate(range(0, rows, block)):
            x, z = features.rows(0, rows - first), all_scores.rows(0, rows - first)
            block_targets = _take_block(queue, model, targets, (first_argument or 0) + first, x)
            _multiply(queue, model, x, z)
            sums = row_losses(
                queue, z, block_targets, z if gradient else absent(dtype), losses.rows(first, first + block)
            )
            sum_into(queue, partials.rows(index, index + 1), sums)
            if gradient:
                backward(x, z, first)

    return launch, partials, total
