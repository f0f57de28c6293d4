"""A thread's share of a row, held in registers and moved in packs of 16 bytes."""

import functools
from typing import Any, NamedTuple

from ..runtime._arrays import ITEMSIZE, PACK_BYTES
from ..simt._exp import precision
from ..simt._primitives import DevicePointer, Real, device, fmax, fmin, int32, pack_mover, pinned, registers, unrolled
from ._row_formula import RowFormula, Sums, add_sums


class Share(NamedTuple):
    """A thread's packs of a row: they start at own, own + step and so on, below `tail`."""

    own: int
    step: int
    tail: int


@device
def has_pack(share: Share, j: int) -> bool:
    return int32(j * share.step) < int32(share.tail - share.own)


@functools.cache
def row_splitter(dtype: str) -> Any:
    width = PACK_BYTES // ITEMSIZE[dtype]

    @device
    def split(start: int, length: int, lane: int, lanes: int) -> tuple[Share, int]:
        """A lane's aligned packs of the row at `start`, and the class it takes of those before and after all packs."""
        head = min(int32(-start & (width - 1)), length)
        tail = int32(head + ((length - head) & -width))
        edge = lane if lane < head else int32(lane + tail - head)
        return Share(int32(head + lane * width), int32(lanes * width), tail), edge

    return split


class PackSteps(NamedTuple):
    """Device functions on the registers `held`: a thread's packs of a row, and after them those of the second input.

    `offset` is the class at which the share's positions begin.
    admit(seen, (arguments, place, held, share, offset)) -> seen, having applied the formula's `read`
    maximum(held, share, top) -> the greater of `top` and the values, made finite
    absorb(sums, (arguments, context, held, share, offset, top)) -> sums, having left what `emit` needs
    write(arguments, state, row, held, share, offset)
    """

    admit: Any
    maximum: Any
    absorb: Any
    write: Any


@functools.cache
def pack_steps(formula: RowFormula, values: int, aligned: bool) -> PackSteps:
    numbers = precision(formula.dtype)
    zero, largest, width = numbers.zero, numbers.largest, PACK_BYTES // ITEMSIZE[formula.dtype]
    packs, read, absorb, emit = values // width, formula.read, formula.summing.absorb, formula.emit
    # A formula with one input ignores u, so any register will do.
    second = values if formula.paired else 0
    store_pack, pack_registers = pack_mover(width, aligned, False), registers(numbers.name, width)

    @device
    def admit_pack(j: int, seen: Real, fixed: Any) -> Real:
        arguments, place, held, share, offset = fixed
        k, pack = int32(offset + share.own + j * share.step), held + j * width
        if has_pack(share, j):
            for i in range(width):
                pack[i], seen = read(arguments, place, int32(k + i), pack[i], seen)
        return seen

    @device
    def maximum(held: DevicePointer, share: Share, top: Real) -> Real:
        for j in range(packs):
            if has_pack(share, j):
                for i in range(width):
                    top = fmax(top, held[j * width + i])
        return fmin(top, largest)

    @device
    def absorb_pack(j: int, sums: Sums, fixed: Any) -> Sums:
        arguments, context, held, share, offset, top = fixed
        k, pack = int32(offset + share.own + j * share.step), held + j * width
        if has_pack(share, j):
            run = zero, zero, zero, zero
            for i in range(width):
                run, pack[i] = absorb(arguments, context, run, int32(k + i), pack[i], pack[second + i], top)
            sums = add_sums(sums, run)
        return sums

    @device
    def write_pack(j: int, first: DevicePointer, fixed: Any) -> DevicePointer:
        arguments, state, held, share, offset = fixed
        k, pack, results = int32(offset + share.own + j * share.step), held + j * width, pack_registers()
        if has_pack(share, j):
            for i in range(width):
                results[i] = emit(arguments, state, int32(k + i), pack[i], pack[second + i])
            store_pack(first + int32(j * share.step), results)
        return first

    write_packs = unrolled(packs, write_pack)

    @device
    def write(arguments: Any, state: Any, row: DevicePointer, held: DevicePointer, share: Share, offset: int) -> None:
        write_packs(pinned(row + share.own), (arguments, state, held, share, offset))

    admit = unrolled(packs if formula.changes_input else 0, admit_pack)
    return PackSteps(admit, maximum, unrolled(packs, absorb_pack), write)
