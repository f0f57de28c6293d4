"""A number that stands for the forms of a call's arrays and the values of its options.

Asking each array for its shape, strides and dtype in Python takes longer than a small kernel does.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from ._compile import Kernel, inlined
from ._pointers import OBJECT, address_of, pointer_at

# In words: where CPython keeps an object's type and a tuple's items, and NumPy's ABI the fields of an array.
_BODY = object.__basicsize__ // 8
_TYPE, _ITEMS = _BODY - 1, tuple.__basicsize__ // 8
_NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_BODY + field for field in (1, 2, 3, 5, 6))
_WRITABLE = 0x400


@functools.cache
def fingerprinter(n_arrays: int) -> Callable[[tuple[Any, ...], tuple[Any, ...]], int]:
    """A function of two tuples, which reads `n_arrays` items of the first and all of the second.

    A dtype, and an item that is neither an array nor a float, counts by its identity. So whoever keeps a fingerprint
    must keep those alive too.
    """
    return functools.partial(_kernel().entry, np.ndarray, float, n_arrays)


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_fingerprint, types.int64(OBJECT, OBJECT, types.int64, OBJECT, OBJECT), nogil=False)


def _fingerprint(array_type: Any, float_type: Any, n_arrays: int, arrays: Any, options: Any) -> Any:
    state = np.int64(options[_BODY])
    for i in range(n_arrays + options[_BODY]):
        item = pointer_at(arrays[_ITEMS + i] if i < n_arrays else options[_ITEMS + i - n_arrays], np.int64)
        state = _mix(state, item[_TYPE])
        if item[_TYPE] == address_of(array_type):
            ndim = item[_NDIM] & 0xFF
            state = _mix(_mix(state, item[_DTYPE]), ndim | item[_FLAGS] & _WRITABLE)
            for axis in range(ndim):
                state = _mix(state, pointer_at(item[_SHAPE], np.int64)[axis])
                state = _mix(state, pointer_at(item[_STRIDES], np.int64)[axis])
        else:
            state = _mix(state, item[_BODY] if item[_TYPE] == address_of(float_type) else address_of(item))
    return state


@inlined
def _mix(state: Any, word: int) -> Any:
    """Each bit of the word comes to affect every bit of the state, so two calls collide once in 2^64."""
    bits = np.uint64(state ^ word) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ bits >> np.uint64(29))
