"""Reductions over a group of threads, and over the blocks' partial sums. Their order is fixed, so results repeat."""

import functools
from typing import Any

import numpy as np

from .._tuning import WARP, ceil_div
from ..runtime._arrays import DeviceArray
from ..runtime._queue import Grid, Kernel, Queue
from ._primitives import (
    DevicePointer,
    Real,
    barrier,
    block_index,
    block_size,
    device,
    float64,
    grid_size,
    inlined,
    int32,
    int64,
    present,
    shared,
    stepping,
    thread_index,
    warp_max,
    warp_sums,
)

# Shared memory begins with slots of two float64 per warp. A reduction may reuse a slot only after the barrier of a
# reduction in another slot.
SLOT_BYTES = WARP * 16
MAX_SLOT, SUM_SLOT, SECOND_SUM_SLOT, TOTAL_SLOT = (i * SLOT_BYTES for i in range(4))
REDUCTION_BYTES = 4 * SLOT_BYTES


@functools.cache
def group_reductions(dtype: str) -> tuple[Any, Any]:
    """The maximum, and two sums, over a group: a power of two of lanes in a warp, or else the whole block."""
    slots, zero = shared(dtype), np.dtype(dtype).type(0)

    @device
    def group_max(value: Real, group: int) -> Real:
        if group <= WARP:
            return warp_max(value, group)
        lane, values = int32(thread_index() & (WARP - 1)), slots(MAX_SLOT)
        value = warp_max(value, WARP)
        if lane == 0:
            values[thread_index() >> 5] = value
        barrier()
        return warp_max(values[min(lane, int32((group >> 5) - 1))], WARP)

    @device
    def group_sums(a: Real, b: Real, group: int, slot: int) -> tuple[Real, Real]:
        if group <= WARP:
            return warp_sums(a, b, group)
        lane, values = int32(thread_index() & (WARP - 1)), slots(slot)
        a, b = warp_sums(a, b, WARP)
        if lane == 0:
            values[thread_index() >> 5], values[WARP + (thread_index() >> 5)] = a, b
        barrier()
        a = b = zero
        if lane < int32(group >> 5):
            a, b = values[lane], values[WARP + lane]
        return warp_sums(a, b, WARP)

    return group_max, group_sums


_, _float64_sums = group_reductions("float64")


@device
def block_total(value: Real, slot: int) -> Real:
    return _float64_sums(value, float64(0), block_size(), slot)[0]


@device
def store_partial(partials: DevicePointer, value: Real) -> None:
    """Write the sum over this block's threads, if it is wanted."""
    if present(partials):
        total = block_total(value, TOTAL_SLOT)
        if thread_index() == 0:
            partials[block_index()] = total


@device
def total_of(partials: DevicePointer, count: int, slot: int) -> Real:
    """The sum of an array, for every thread of the block."""
    total = float64(0)
    for i in range(thread_index(), count, block_size()):
        total += partials[i]
    return block_total(total, slot)


@inlined
def grid_range(count: int) -> range:
    """This thread's share of `count` items."""
    return stepping(int64(block_index()) * block_size() + thread_index(), count, int64(grid_size()) * block_size())


def elementwise_grid(queue: Queue, count: int) -> Grid:
    threads = queue.tuning.threads
    return Grid(max(min(ceil_div(count, threads), queue.tuning.max_blocks), 1), threads)


def reducing_grid(queue: Queue, count: int) -> Grid:
    """Enough blocks to share the work evenly, and few enough that their partial sums are quickly totalled."""
    blocks, threads, _ = elementwise_grid(queue, count)
    return Grid(min(blocks, queue.tuning.multiprocessors * 32), threads, REDUCTION_BYTES)


def totalling_grid(queue: Queue, count: int) -> Grid:
    return Grid(1, min(WARP * max(ceil_div(count, 4 * WARP), 1), queue.tuning.max_threads), REDUCTION_BYTES)


def _sum_into(result: DevicePointer, values: DevicePointer, count: int) -> None:
    total = total_of(values, count, SUM_SLOT)
    if thread_index() == 0:
        result[0] = total


def sum_into(queue: Queue, result: DeviceArray, values: DeviceArray) -> None:
    queue.launch(Kernel(_sum_into), totalling_grid(queue, values.size), result, values, values.size)
