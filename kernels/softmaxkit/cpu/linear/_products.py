"""What the dense and the sparse products take, so that one driver can call either by address."""

from typing import Any, NamedTuple

from numba import types

from ..runtime._pointers import BYTES, INDICES, PointerType, RoutineType
from ._matrix import MATRIX


class RowBlock(NamedTuple):
    """Addresses of `count` rows, and of rows worth prefetching, which may be read up to three past `count`.

    The scores prefetch half of the upcoming rows and the gradient the rest, which spreads the memory traffic over
    the arithmetic. With no gradient to follow, the scores are `alone` in that.
    Each row's scores start `score_stride` elements after the last's, so dense products can take a slice of the classes.
    The `panel` has room for a copy of W, if the scores need one. It `is_packed` if they made it for an earlier block.
    """

    rows: Any
    upcoming: Any
    count: Any
    alone: Any
    score_stride: Any
    panel: Any
    is_packed: Any


class Model(NamedTuple):
    """Weights, or their gradient. Rows of `W` lie `stride` elements apart: classes if X is dense, features if sparse.

    The sparse products take the weights to be `scale` · W, which lets a penalty shrink them all in one multiply.
    """

    W: Any
    b: Any
    n_classes: Any
    stride: Any
    scale: Any


class Scaling(NamedTuple):
    """What a product's sums are multiplied by. If one is not finite, a dense product sets the byte `overflowed`.

    That may be null.
    """

    factor: Any
    overflowed: Any


class Update(NamedTuple):
    """W = factor · Rᵀ X if `overwrite`; otherwise W += factor · (Rᵀ X + l2 · W). Sparse products need l2 = 0."""

    overwrite: Any
    scaling: Scaling
    l2: Any


UNSCALED = Scaling(1.0, None)
SCALING = types.NamedTuple([types.float64, BYTES], Scaling)
_UPDATE = types.NamedTuple([types.boolean, SCALING, types.float64], Update)


def block_type(real: Any) -> Any:
    size, flag = types.int64, types.boolean
    return types.NamedTuple([INDICES, INDICES, size, flag, size, PointerType(real), flag], RowBlock)


def model_type(real: Any) -> Any:
    return types.NamedTuple([PointerType(real), PointerType(real), types.int64, types.int64, types.float64], Model)


def scores_routine(real: Any) -> RoutineType:
    return RoutineType(types.void(MATRIX, block_type(real), model_type(real), PointerType(real)))


def gradient_routine(real: Any) -> RoutineType:
    return RoutineType(types.void(MATRIX, block_type(real), PointerType(real), model_type(real), _UPDATE))


def input_gradient_routine(real: Any) -> RoutineType:
    floats = PointerType(real)
    return RoutineType(types.void(floats, INDICES, types.int64, model_type(real), types.int64, SCALING, floats))
