"""The same values, laid out in memory in each way that users' arrays are."""

import numpy as np


def _stepped(array, axis):
    index = [slice(None)] * array.ndim
    index[axis] = slice(None, None, 2)
    return np.repeat(array, 2, axis)[tuple(index)]


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _shifted(array, n_bytes):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + n_bytes, np.uint8), offset=n_bytes)
    moved[...] = array
    return moved


WRITABLE_LAYOUTS = {
    "fortran": lambda array: array.copy(order="F"),
    "row-step": lambda array: _stepped(array, 0),
    "column-step": lambda array: _stepped(array, -1),
    "padded-rows": lambda array: np.concatenate([array, array], -1)[..., : array.shape[-1]],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "off-by-an-element": lambda array: _shifted(array, array.itemsize),
    "unaligned": lambda array: _shifted(array, 1),
}
LAYOUTS = {**WRITABLE_LAYOUTS, "read-only": _read_only}
