"""Arrays that share memory. An array here is NumPy's, or a back end's description of one on its device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from ._shared import refuse, rule


def may_overlap(a: Any, b: Any) -> bool:
    """By their bounds alone. `b` may be None."""
    if type(a) is not type(b):
        return False
    if type(a) is not ndarray:
        return bool(a.overlaps(b))
    # Two arrays that own their memory are told apart without a call into NumPy.
    return a is b or ((a.base is not None or b.base is not None) and np.may_share_memory(a, b))


def in_step(a: Any, b: Any) -> bool:
    """Whether each element of one lies where the same element of the other does."""
    if a is b:
        return True
    first, second = (each.ctypes.data if type(each) is ndarray else each.address for each in (a, b))
    return (first, a.strides, a.dtype) == (second, b.strides, b.dtype)


def share_elements(a: Any, b: Any) -> bool:
    return np.shares_memory(a, b) if type(a) is ndarray else bool(a.shares_elements(b))


@rule
def out_of_step(written: Any, read: Any) -> bool:
    """Whether writing an element of one might change a different element of the other."""
    return may_overlap(written, read) and not in_step(written, read)


@rule
def writes_safely(out: Any, source: Any, first: Any, second: Any, third: Any) -> bool:
    """Whether a kernel may write `out` while it reads `source` element by element, and the others in any order."""
    return not (
        (may_overlap(out, source) and not in_step(out, source))
        or (first is not None and may_overlap(out, first))
        or (second is not None and may_overlap(out, second))
        or (third is not None and may_overlap(out, third))
    )


@rule
def check_separate(name: str, array: Any, other_name: str, other: Any) -> None:
    if array is not None and may_overlap(array, other) and share_elements(array, other):
        refuse("{} shares memory with {}", name, other_name)


def overlapping_pairs(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The positions, the lower first, of every two ranges of addresses that overlap."""
    reaching: list[int] = []
    reach = 0
    for i in sorted(range(len(extents)), key=extents.__getitem__):
        start, stop = extents[i]
        reaching = [j for j in reaching if extents[j][1] > start] if start < reach else []
        for j in reaching:
            yield min(i, j), max(i, j)
        reaching.append(i)
        reach = max(reach, stop)
