"""Other work that says more about a point's time than a peer does, and is timed beside it."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._arrays import Call
from .._operations._table import OPERATIONS
from .._results._records import Point
from ._contenders import library_call

ORDINARY, ROW_MAXIMUM = "ordinary input", "np.max of the rows"
# By variant: the yardstick's name, and the variant at which the library is timed for it.
_BY_VARIANT = {
    "masked": (ORDINARY, ""),
    "spread": (ORDINARY, ""),
    "tiny": (ORDINARY, ""),
    "shifted": ("contiguous logits", "autograd"),
    "ignored": ("no row ignored", "autograd"),
    "chain": (ROW_MAXIMUM, "chain"),
}
# malloc maps a block this large anew for each call, so each of its pages faults.
_UNKEPT_BYTES = 2**25


def yardstick_name(point: Point) -> str:
    """Empty if the point has no yardstick."""
    return _yardstick(point)[0]


def yardstick_call(point: Point) -> Call | None:
    """It has run once, so nothing is left to compile."""
    name, variant = _yardstick(point)
    if not name:
        return None
    point = replace(point, variant=variant)
    inputs = OPERATIONS[point.op].inputs(point)
    call = partial(np.max, inputs.args[0], -1) if name == ROW_MAXIMUM else library_call(point, inputs)
    call()
    return call


def _yardstick(point: Point) -> tuple[str, str]:
    if (point.op, point.variant) == ("softmax", "") and OPERATIONS[point.op].cost(point).written >= _UNKEPT_BYTES:
        return "out=", "out"
    return _BY_VARIANT.get(point.variant, ("", ""))
