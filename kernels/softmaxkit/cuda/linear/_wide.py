"""The linear model with many classes: cuBLAS multiplies slabs of rows, and the row kernels do the rest.

A model and features in bfloat16 are multiplied as they are, which tensor cores do many times faster. The products are
summed in float32, and the scores stay in float32. Only p − t is rounded to bfloat16, for the products that it enters.
"""

from typing import Any

from .._tuning import ceil_div
from ..formulas._copy import contiguous, copy, take_rows
from ..formulas._loss import row_losses
from ..formulas._survey import Targets
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Launch, Queue
from ..simt._reduce import sum_into
from ._carry import carry
from ._model import Model


def slab_rows(queue: Queue, model: Model, rows: int) -> int:
    # The scores of `least` rows are at most half as large as dW.
    least = max(min(model.features // 2, queue.tuning.least_slab_rows), 16)
    return min(max(queue.tuning.slab_values // (model.features + model.classes), least), rows)


def ready_to_multiply(queue: Queue, model: Model) -> Model:
    """The same model, with W in the dtype that the products take."""
    if model.X.dtype == model.W.dtype == "bfloat16":
        with queue.algebra() as algebra:
            if algebra.multiplies_bfloat16:
                return model
    return model._replace(W=contiguous(queue, model.W, model.dtype))


def _multiply(queue: Queue, model: Model, x: DeviceArray, scores: DeviceArray) -> None:
    with queue.algebra() as algebra:
        z = algebra.view(scores)
        algebra.matmul(algebra.view(x), algebra.view(model.W).T, z)
        if model.b.present:
            z += algebra.view(model.b)


def scores(queue: Queue, model: Model, out: DeviceArray) -> None:
    model = ready_to_multiply(queue, model)
    rows, dtype = out.shape[0], model.W.dtype
    if model.X.dtype == dtype:
        _multiply(queue, model, model.X, out)
        return
    slab = slab_rows(queue, model, rows)
    converted = queue.scratch((slab, model.features), dtype)
    for first in range(0, rows, slab):
        x = converted.rows(0, rows - first)
        take_rows(queue, x, model.X.rows(first, rows), absent("int64"), absent("int32"))
        _multiply(queue, model, x, out.rows(first, first + slab))


def _take_slab(queue: Queue, model: Model, targets: Targets, first: int, x: DeviceArray) -> Targets:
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
            taken[name] = queue.scratch((order.size, *source.shape[1:]), source.dtype)
            take_rows(queue, taken[name], source, order, absent("int32"))
    return targets._replace(**taken)


def prepare_pass(
    queue: Queue, model: Model, targets: Targets, rows: int, gradient: bool, losses: DeviceArray, dX: DeviceArray
) -> tuple[Launch, DeviceArray, DeviceArray]:
    """As `_fused.prepare_pass`."""
    model, period = ready_to_multiply(queue, model), queue.tuning.carry_period
    dtype, slab, weights = model.dtype, slab_rows(queue, model, rows), model.W.size
    features, all_scores = (
        queue.scratch((slab, model.features), model.W.dtype),
        queue.scratch((slab, model.classes), dtype),
    )
    needs_dz, carries = gradient or dX.present, rows > slab * period
    narrows = needs_dz and model.W.dtype != dtype
    all_factors = queue.scratch(all_scores.shape, model.W.dtype) if narrows else all_scores
    partials = queue.scratch((ceil_div(rows, slab),), "float64")
    gradients = queue.scratch((1 + carries, weights + model.classes), dtype) if gradient else absent(dtype)

    def add_to_gradient(x: DeviceArray, dz: DeviceArray, factors: DeviceArray, index: int) -> None:
        recent = gradients.rows(0, 1)
        with queue.algebra() as algebra:
            result, db = algebra.view(recent)[0], algebra.view(dz).sum(0)
            dW = result[:weights].reshape(model.W.shape)
            algebra.matmul(algebra.view(factors).T, algebra.view(x), dW, add=index > 0)
            result[weights:] = result[weights:] + db if index else db
        if carries and index % period == 0:
            carry(queue, gradients.rows(1, 2), recent, first_time=index == 0)

    def backward(x: DeviceArray, dz: DeviceArray, index: int) -> None:
        factors = all_factors.rows(0, dz.shape[0])
        if narrows:
            copy(queue, factors, dz)
        if gradient:
            add_to_gradient(x, dz, factors, index)
        if dX.present:
            with queue.algebra() as algebra:
                own_rows = dX.rows(index * slab, (index + 1) * slab)
                algebra.matmul(algebra.view(factors), algebra.view(model.W), algebra.view(own_rows))

    def launch(first_argument: int | None = None) -> None:
        for index, first in enumerate(range(0, rows, slab)):
            x, z = features.rows(0, rows - first), all_scores.rows(0, rows - first)
            slab_targets = _take_slab(queue, model, targets, (first_argument or 0) + first, x)
            _multiply(queue, model, x, z)
            sums = row_losses(
                queue, z, slab_targets, z if needs_dz else absent(dtype), losses.rows(first, first + slab)
            )
            sum_into(queue, partials.rows(index, index + 1), sums)
            if needs_dz:
                backward(x, z, index)

    return launch, partials, gradients
