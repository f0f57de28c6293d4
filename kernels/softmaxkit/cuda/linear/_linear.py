"""Scores, predictions, and the loss and gradient of the linear model, by the fused kernel or through cuBLAS."""

from types import ModuleType
from typing import NamedTuple

from .._tuning import WARP, ceil_div, power_of_two_above
from ..formulas._loss import reduce_loss
from ..formulas._survey import Targets
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Grid, Kernel, Queue
from ..simt._primitives import (
    DevicePointer,
    Real,
    block_index,
    block_size,
    device,
    float64,
    grid_size,
    inlined,
    int64,
    present,
    stepping,
    thread_index,
    warp_max,
    warp_sums,
)
from ..simt._reduce import REDUCTION_BYTES, elementwise_grid, grid_range, reducing_grid, store_partial
from . import _fused, _wide
from ._model import Model


def method_for(queue: Queue, model: Model) -> ModuleType:
    return _fused if _fused.is_suited(queue, model) else _wide


def scores(queue: Queue, model: Model, out: DeviceArray) -> None:
    if out.size:
        method_for(queue, model).scores(queue, model, out)


@inlined
def group_range(count: int, lane_bits: int) -> range:
    """This group of lanes' share of `count` items. All of a block's groups take equally many, so some pass the end."""
    groups, own = block_size() >> lane_bits, thread_index() >> lane_bits
    return stepping(int64(block_index()) * groups + own, count + own, int64(grid_size()) * groups)


def _argmax(out: DevicePointer, scores: DevicePointer, rows: int, classes: int, lane_bits: int) -> None:
    """The first maximum of each row, or −1 if the row holds NaN."""
    lanes = 1 << lane_bits
    lane = thread_index() & (lanes - 1)
    for row in group_range(rows, lane_bits):
        z = scores + min(row, rows - 1) * classes
        best = min(lane, classes - 1)
        top = z[best]
        for k in stepping(lane + lanes, classes, lanes):
            if top == top and not z[k] <= top:
                best, top = k, z[k]
        # The least index among the winners, as the greatest of negative numbers. A NaN outranks the others.
        wins = top == warp_max(top, lanes)
        rank = warp_max(float64(1 if top != top else -best if wins else -classes), lanes)
        if lane == 0 and row < rows:
            out[row] = -rank


def predict(queue: Queue, model: Model, out: DeviceArray) -> None:
    rows, classes = out.size, model.classes
    slab = min(max(queue.tuning.slab_values // classes, 1), rows)
    all_scores = queue.scratch((slab, classes), model.dtype)
    lanes = min(power_of_two_above(ceil_div(classes, 4)), WARP)
    if not _fused.is_suited(queue, model):
        model = _wide.ready_to_multiply(queue, model)
    for first in range(0, rows, max(slab, 1)):
        z = all_scores.rows(0, rows - first)
        scores(queue, model._replace(X=model.X.rows(first, first + slab)), z)
        grid = elementwise_grid(queue, z.shape[0] * lanes)
        queue.launch(Kernel(_argmax), grid, out.rows(first, rows), z, *z.shape, lanes.bit_length() - 1)


class Gradients(NamedTuple):
    """Partial sums of the gradient: `copies` rows, each of dW followed by db. 2**lane_bits lanes add up an entry."""

    partials: DevicePointer
    copies: int
    weights: int
    size: int
    lane_bits: int


def describe_gradients(queue: Queue, model: Model, partials: DeviceArray) -> tuple[Gradients, Grid]:
    copies, size = partials.shape[0], model.W.size + model.classes
    # Each lane's loads are in flight together, and 8 lanes to an entry still read half of each 32-byte sector.
    lanes = min(power_of_two_above(ceil_div(copies, 8)), 8)
    grid = elementwise_grid(queue, size * lanes)._replace(shared_bytes=REDUCTION_BYTES)
    return Gradients(partials, copies, model.W.size, size, lanes.bit_length() - 1), grid


@device
def gradient_entry(gradients: Gradients, i: int) -> tuple[Real, bool]:
    """Entry i, and whether this thread is the one to use it. The whole warp must call this."""
    partials, copies, _, size, lane_bits = gradients
    lanes, total = 1 << lane_bits, float64(0)
    lane, entry = thread_index() & (lanes - 1), partials + min(i, size - 1)
    for first in stepping(lane, copies, 8 * lanes):
        for j in range(8):
            copy = first + j * lanes
            value = float64(entry[min(copy, copies - 1) * size])
            total += value if copy < copies else 0.0
    return warp_sums(total, total, lanes)[0], lane == 0 and i < size


def _finish_gradient(gradients: Gradients, W: DevicePointer, l2: float, dW: DevicePointer, db: DevicePointer) -> None:
    for i in group_range(gradients.size, gradients.lane_bits):
        total, mine = gradient_entry(gradients, i)
        if mine and i < gradients.weights:
            if present(dW):
                dW[i] = total + l2 * W[i]
        elif mine and present(db):
            db[i - gradients.weights] = total


def _penalise(W: DevicePointer, size: int, l2: float, partials: DevicePointer) -> None:
    total = float64(0)
    for i in grid_range(size):
        # A weight's square may overflow where its penalty does not.
        total += (l2 / 2 * W[i]) * W[i]
    store_partial(partials, total)


class Outputs(NamedTuple):
    """Either `loss` or `losses` is present. The gradients may be absent."""

    loss: DeviceArray
    losses: DeviceArray
    dW: DeviceArray
    db: DeviceArray
    dX: DeviceArray


def loss_and_gradient(queue: Queue, model: Model, targets: Targets, l2: float, outputs: Outputs) -> None:
    loss, losses, dW, db, dX = outputs
    rows, wanted = model.X.shape[0], dW.present or db.present
    partials = penalties = absent("float64")
    gradients = absent(model.dtype)
    if rows and model.classes:
        launch, partials, gradients = method_for(queue, model).prepare_pass(
            queue, model, targets, rows, wanted, losses, dX
        )
        launch()
    else:
        queue.zero(losses)
        queue.zero(dX)
    if wanted:
        described, grid = describe_gradients(queue, model, gradients)
        queue.launch(Kernel(_finish_gradient), grid, described, model.W, l2, dW, db)
    if l2:
        grid = reducing_grid(queue, model.W.size)
        penalties = queue.scratch((grid.blocks,), "float64")
        queue.launch(Kernel(_penalise), grid, model.W, model.W.size, l2, penalties)
    if loss.present:
        reduce_loss(queue, loss, partials, targets, penalties)
