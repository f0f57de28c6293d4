"""Where an element of a strided array lies, from its number in C order."""

from collections.abc import Iterable
from typing import NamedTuple

from ._primitives import device, int64


class Axes(NamedTuple):
    """At least one axis. Strides count elements."""

    lengths: tuple[int, ...]
    strides: tuple[int, ...]


def merged_axes(lengths: Iterable[int], strides: Iterable[int]) -> Axes:
    """Each axis but the first costs a division, so merge those that are stepped through evenly."""
    axes = [(1, 1)]
    for length, stride in zip(lengths, strides, strict=True):
        if length == 1:
            continue
        if axes[-1][0] == 1 or axes[-1][1] == length * stride:
            length *= axes.pop()[0]
        axes.append((int(length), int(stride)))
    return Axes(*zip(*axes, strict=True))


@device
def offset_of(axes: Axes, number: int) -> int:
    lengths, strides = axes
    rest, offset = int64(number), int64(0)
    for axis in range(len(lengths) - 1, 0, -1):
        outer = rest // lengths[axis]
        offset += (rest - outer * lengths[axis]) * strides[axis]
        rest = outer
    return offset + rest * strides[0]
