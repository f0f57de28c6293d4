"""A thread's share of a row, held in registers and moved in packs of 16 bytes."""

import functools
from typing import Any, NamedTuple

from ..runtime._arrays import ITEMSIZE, PACK_BYTES
from ..simt._exp import precision
from ..simt._primitives import Pointer, Real, device, fmax, fmin, int32, pack_mover, pinned, registers, unrolled
from ._row_operation import RowOperation, Sums, sum_steps


class Share(NamedTuple):
    """A thread's packs of a row: they start at own, own + step and so on, below `tail`."""

    own: int
    step: int
    tail: int


@functools.cache
def pack_steps(operation: RowOperation, values: int, aligned: bool) -> tuple[Any, ...]:
    """Device functions on `values` registers, which hold a thread's packs of a row."""
    numbers = precision(operation.dtype)
    name, exp, zero, largest = numbers.name, numbers.exp, numbers.zero, numbers.largest
    width, (include, add, *_) = PACK_BYTES // ITEMSIZE[operation.dtype], sum_steps(operation)
    packs, emit, reads_logits = values // width, operation.emit, operation.reads_logits
    load_pack, store_pack = pack_mover(width, False, aligned), pack_mover(width, aligned, False)
    pack_registers = registers(name, width)

    @device
    def split(start: int, length: int, lane: int, lanes: int) -> tuple[Share, int]:
        """A lane's aligned packs of the row at `start`, and the class it takes of those before and after all packs."""
        head = min(int32(-start & (width - 1)), length)
        tail = int32(head + ((length - head) & -width))
        edge = lane if lane < head else int32(lane + tail - head)
        return Share(int32(head + lane * width), int32(lanes * width), tail), edge

    @device
    def has_pack(share: Share, j: int) -> bool:
        return int32(j * share.step) < int32(share.tail - share.own)

    @device
    def load(held: Pointer, row: Pointer, share: Share) -> None:
        pack = pinned(row + share.own)
        for j in range(packs):
            if has_pack(share, j):
                load_pack(held + j * width, pack + int32(j * share.step))

    @device
    def maximum(held: Pointer, share: Share, top: Real) -> Real:
        for j in range(packs):
            if has_pack(share, j):
                for i in range(width):
                    top = fmax(top, held[j * width + i])
        return fmin(top, largest)

    @device
    def exponentiate(j: int, sums: Sums, fixed: Any) -> Sums:
        arguments, context, held, share, offset, top = fixed
        k, pack = int32(offset + share.own + j * share.step), held + j * width
        if has_pack(share, j):
            run = zero, zero, zero, zero
            for i in range(width):
                e = exp(pack[i], top)
                run = include(arguments, context, run, int32(k + i), pack[i], e, top)
                if not reads_logits:
                    pack[i] = e
            sums = add(sums, run)
        return sums

    @device
    def write_pack(j: int, first: Pointer, fixed: Any) -> Pointer:
        arguments, state, held, share, offset = fixed
        k, pack, results = int32(offset + share.own + j * share.step), held + j * width, pack_registers()
        if has_pack(share, j):
            for i in range(width):
                results[i] = emit(arguments, state, int32(k + i), pack[i], pack[i])
            store_pack(first + int32(j * share.step), results)
        return first

    write_packs = unrolled(packs, write_pack)

    @device
    def write(arguments: Any, state: Any, row: Pointer, held: Pointer, share: Share, offset: int) -> None:
        write_packs(pinned(row + share.own), (arguments, state, held, share, offset))

    return split, load, maximum, unrolled(packs, exponentiate), write
