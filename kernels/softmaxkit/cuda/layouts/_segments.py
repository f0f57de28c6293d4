"""How a block keeps a long row on the chip between two passes, in the form in which it is stored.

The row is cut into segments, each of which fills the registers set aside for it. The first pass takes them from last to
first, so segment 0 is still in registers when the second pass begins. It also copies the `parked` values that follow
segment 0 to shared memory. Only what lies beyond those is read again.

A thread reads back only what it parked itself, so nothing here needs a barrier.
"""

import functools
from typing import Any, NamedTuple

from ..runtime._arrays import ITEMSIZE, PACK_BYTES
from ..simt._primitives import DevicePointer, device, int32, pack_mover, pinned, thread_index, unrolled
from ._packs import Share, has_pack


class SegmentSteps(NamedTuple):
    """Device functions `(segment, row, lot, parked, share, base)` that fill the registers `segment`.

    `lot` is the shared memory, and the segment begins `base` values into the row's packs.
    """

    load_and_park: Any
    reload: Any


@functools.cache
def segment_steps(dtype: str, packs: int, aligned: bool) -> SegmentSteps:
    width = PACK_BYTES // ITEMSIZE[dtype]
    load, move = pack_mover(width, True, aligned), pack_mover(width, True, True)

    @device
    def first_slot(share: Share, base: int) -> int:
        """Where this thread parks its first pack of the segment. It is negative for segment 0."""
        return int32(base - packs * share.step + thread_index() * width)

    @device
    def fetch_pack(j: int, segment: DevicePointer, fixed: Any) -> DevicePointer:
        first, lot, parked, share, slot = fixed
        if has_pack(share, j):
            if int32(slot + j * share.step) < parked:
                move(segment + j * width, lot + int32(slot + j * share.step))
            else:
                load(segment + j * width, first + int32(j * share.step))
        return segment

    @device
    def load_pack(j: int, segment: DevicePointer, fixed: Any) -> DevicePointer:
        first, share = fixed
        if has_pack(share, j):
            load(segment + j * width, first + int32(j * share.step))
        return segment

    @device
    def park_pack(j: int, segment: DevicePointer, fixed: Any) -> DevicePointer:
        lot, parked, share, slot = fixed
        if has_pack(share, j) and int32(slot + j * share.step) < parked:
            move(lot + int32(slot + j * share.step), segment + j * width)
        return segment

    fetch_packs, load_packs, park_packs = (unrolled(packs, step) for step in (fetch_pack, load_pack, park_pack))

    @device
    def load_and_park(
        segment: DevicePointer, row: DevicePointer, lot: DevicePointer, parked: int, share: Share, base: int
    ) -> None:
        load_packs(segment, (pinned(row + share.own), share))
        if base > 0:
            park_packs(segment, (lot, parked, share, first_slot(share, base)))

    @device
    def reload(
        segment: DevicePointer, row: DevicePointer, lot: DevicePointer, parked: int, share: Share, base: int
    ) -> None:
        """Segment 0 is reloaded only if nothing is parked."""
        fetch_packs(segment, (pinned(row + share.own), lot, parked, share, max(first_slot(share, base), int32(0))))

    return SegmentSteps(load_and_park, reload)
