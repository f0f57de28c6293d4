"""One call to be checked, and the ways of laying its arrays out in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Array, cast

# Values of the option `out`, which stand for an array that is made for each call.
NEW_ARRAY, THE_INPUT = "a new array", "the input"
# Options that every call of their operation has, in the order in which a function may take them by position.
# In a case, `rng` says how many numbers into the stream of seed 0 the generator starts.
REQUIRED_IN_ORDER = ("lr", "rng", "dtype", "batch_size", "order", "upstream")
REQUIRED_OPTIONS = set(REQUIRED_IN_ORDER)


@dataclass(frozen=True)
class Case:
    kind: str  # what the case tries; "value" for ordinary small input
    title: str
    args: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)
    layout: str = "C order"
    updated: tuple[int, ...] = ()  # the positions of the arguments that the call changes in place
    library_only: bool = False  # about softmaxkit's interface, which a candidate need not share
    strict_only: bool = False
    repeat: bool = False  # call again, to find what one call leaves behind for the next
    raises: bool = False  # a ValueError is the right answer
    overflowed: bool = False  # holds +inf, where libraries differ on which entries of the row become NaN
    smoke: bool = False  # one of the few that the GPU simulator has time for
    dtype: str = ""  # the one under test

    def cast(self, dtype: DTypeLike, *, copy: bool = False) -> "Case":
        args = tuple(cast(arg, dtype, copy=copy) for arg in self.args)
        return replace(self, args=args, options={k: cast(v, dtype, copy=copy) for k, v in self.options.items()})


class Layout(NamedTuple):
    arrange: Callable[[Array], Array]  # a new array with the same values
    code: str  # the same, for a reproducer
    # torch.from_numpy refuses some arrays. At `usual`, raising on them is sound, and a wrong answer is not.
    may_refuse: bool = False


def _read_only(a: Array) -> Array:
    return np.broadcast_to(a.copy(), a.shape)


SWAPPED = "swapped bytes"
LAYOUTS = {
    "C order": Layout(lambda a: a.copy(), "{}"),
    "Fortran order": Layout(lambda a: a.copy("F"), "np.asfortranarray({})"),
    "every other column": Layout(lambda a: a.repeat(2, -1)[..., ::2], "{}.repeat(2, -1)[..., ::2]"),
    "every other row": Layout(lambda a: a.repeat(2, 0)[::2], "{}.repeat(2, 0)[::2]"),
    "a slice of a wider array": Layout(lambda a: np.insert(a, 0, 1, -1)[..., 1:], "np.insert({}, 0, 1, -1)[..., 1:]"),
    "an offset start": Layout(
        lambda a: np.insert(a, 0, 1)[1:].reshape(a.shape), "np.insert(a := {}, 0, 1)[1:].reshape(a.shape)"
    ),
    "read-only": Layout(_read_only, "np.broadcast_to(a := {}, a.shape)"),
    "negative strides": Layout(lambda a: np.flip(np.flip(a).copy()), "np.flip(np.flip({}).copy())", may_refuse=True),
    SWAPPED: Layout(lambda a: a.astype(a.dtype.newbyteorder()), "(a := {}).astype(a.dtype.newbyteorder())"),
}
