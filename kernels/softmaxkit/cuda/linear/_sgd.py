"""The SGD update, and an epoch in which the host only queues steps and never waits for one."""

import functools
import math
from typing import Any, NamedTuple

from ..._rules._options import StepOptions
from .._tuning import WARP, ceil_div, power_of_two_above
from ..formulas._survey import Targets, row_count
from ..runtime._arrays import ITEMSIZE, PACK_BYTES, DeviceArray, absent
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    block_index,
    device,
    float64,
    pack_mover,
    present,
    registers,
    stepping,
    thread_index,
    warp_sums,
)
from ..simt._reduce import SUM_SLOT, elementwise_grid, grid_range, total_of
from ._linear import Gradients, describe_gradients, gradient_entry, group_range, method_for
from ._model import Model

# An epoch's progress: the sum of the losses, their denominator, and one more than the step that diverged (or 0).
# That last has two places, which take turns, since a step's blocks read it while one of them writes it.
LOSS, COUNT, FAILED = range(3)


class Rule(NamedTuple):
    lr: float
    l2: float
    momentum: float
    nesterov: int


def rule_of(step: StepOptions) -> Rule:
    return Rule(float(step.lr), float(step.l2), float(step.momentum), int(step.nesterov))


@functools.cache
def _rule_applier(dtype: str) -> Any:
    real = precision(dtype).real

    @device
    def step(rule: Rule, l2: float, param: DevicePointer, velocity: DevicePointer, i: int, grad: Real) -> None:
        direction = real(grad) + real(l2) * param[i] if l2 else real(grad)
        if rule.momentum:
            speed = real(rule.momentum) * velocity[i] + direction
            velocity[i] = speed
            direction = direction + real(rule.momentum) * speed if rule.nesterov else speed
        param[i] = param[i] - real(rule.lr) * direction

    return step


@functools.cache
def _update_kernel(dtype: str, aligned: bool) -> Kernel:
    width, step = PACK_BYTES // ITEMSIZE[dtype], _rule_applier(dtype)
    pack_registers = registers(precision(dtype).name, width)
    load, store = pack_mover(width, False, aligned), pack_mover(width, aligned, False)

    def update(param: DevicePointer, grad: DevicePointer, velocity: DevicePointer, size: int, rule: Rule) -> None:
        params, grads, speeds = pack_registers(), pack_registers(), pack_registers()
        for pack in grid_range(size // width):
            load(params, param + pack * width)
            load(grads, grad + pack * width)
            if rule.momentum:
                load(speeds, velocity + pack * width)
            for i in range(width):
                step(rule, rule.l2, params, speeds, i, grads[i])
            store(param + pack * width, params)
            if rule.momentum:
                store(velocity + pack * width, speeds)
        for i in grid_range(size % width):
            step(rule, rule.l2, param, velocity, size - 1 - i, grad[size - 1 - i])

    return Kernel(update, f"{dtype}, {aligned=}")


def update(queue: Queue, param: DeviceArray, grad: DeviceArray, velocity: DeviceArray, rule: Rule) -> None:
    aligned = (param.address | grad.address | velocity.address) % PACK_BYTES == 0
    grid = elementwise_grid(queue, ceil_div(param.size * ITEMSIZE[param.dtype], PACK_BYTES))
    queue.launch(_update_kernel(param.dtype, aligned), grid, param, grad, velocity, param.size, rule)


def _count_batches(
    counts: DevicePointer, steps: int, targets: Targets, order: DevicePointer, rows: int, batch: int, lane_bits: int
) -> None:
    """The denominator of each step's mean."""
    lanes = 1 << lane_bits
    lane = thread_index() & (lanes - 1)
    for step in group_range(steps, lane_bits):
        total = float64(0)
        for i in stepping(step * batch + lane, min((step + 1) * batch, rows), lanes):
            row = order[i] if present(order) else i
            total += row_count(targets, row, targets.codes[row])
        total = warp_sums(total, total, lanes)[0]
        if lane == 0 and step < steps:
            counts[step] = total


@functools.cache
def _descent_kernel(dtype: str) -> Kernel:
    real, take_step = precision(dtype).real, _rule_applier(dtype)

    def descend(
        step: int,
        counts: DevicePointer,
        losses: DevicePointer,
        loss_count: int,
        gradients: Gradients,
        progress: DevicePointer,
        rule: Rule,
        W: DevicePointer,
        b: DevicePointer,
        vW: DevicePointer,
        vb: DevicePointer,
    ) -> None:
        """Every block reaches the same verdict on the step, so it is applied whole or not at all."""
        count, failed = counts[step], progress[FAILED + (step & 1)]
        loss, keeps_progress = total_of(losses, loss_count, SUM_SLOT), block_index() == 0 and thread_index() == 0
        if keeps_progress:
            progress[FAILED + 1 - (step & 1)] = failed
        if failed != 0 or count == 0:
            return
        per_count = 1 / count
        finite = abs(real(loss * per_count)) < math.inf
        if keeps_progress:
            progress[LOSS] += loss
            progress[COUNT] += count
            if not finite:
                progress[FAILED + 1 - (step & 1)] = step + 1
        if not finite:
            return
        for i in group_range(gradients.size, gradients.lane_bits):
            total, mine = gradient_entry(gradients, i)
            if mine and i < gradients.weights:
                take_step(rule, rule.l2, W, vW, i, total * per_count)
            elif mine and present(b):
                take_step(rule, 0.0, b, vb, i - gradients.weights, total * per_count)

    return Kernel(descend, dtype)


def epoch(
    queue: Queue, model: Model, targets: Targets, rows: int, batch: int, vW: DeviceArray, vb: DeviceArray, rule: Rule
) -> tuple[float, int | None]:
    """Train on the first `rows` rows in the model's order. Return the mean loss, and the step that diverged if any.

    The targets must have passed their checks, with a multiplier of 1.
    """
    if not rows or not model.classes:
        return math.nan, None
    batch, dtype = min(batch, rows), model.W.dtype
    steps, lanes = ceil_div(rows, batch), min(power_of_two_above(batch), WARP)
    counts, progress = queue.scratch((steps,), "float64"), queue.scratch((FAILED + 2,), "float64")
    queue.zero(progress)
    grid = elementwise_grid(queue, steps * lanes)
    queue.launch(Kernel(_count_batches), grid, counts, steps, targets, model.order, rows, batch, lanes.bit_length() - 1)

    whole = rows // batch
    for size, these_steps in (batch, range(whole)), (rows % batch, range(whole, steps)):
        if not these_steps:
            continue
        differentiate, losses, partials = method_for(queue, model).prepare_pass(
            queue, model, targets, size, True, absent(dtype), absent(dtype)
        )
        gradients, grid = describe_gradients(queue, model, partials)
        arguments = counts, losses, losses.size, gradients, progress, rule, model.W, model.b, vW, vb
        descend = queue.prepare(_descent_kernel(dtype), grid, 0, *arguments)
        for step in these_steps:
            differentiate(step * batch)
            descend(step)

    loss, count, *failures = map(float, queue.download(progress))
    failed = max(failures)
    return loss / count if count else math.nan, int(failed) - 1 if failed else None
