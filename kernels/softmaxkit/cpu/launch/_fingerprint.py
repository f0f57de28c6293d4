"""A number that stands for the forms of a call's arrays and the values of its options.

Asking each array for its shape, strides and dtype in Python takes longer than a small kernel does.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from ..runtime._compile import Kernel
from ..runtime._pointers import OBJECT
from ..simd._flow import Variable, either, loop, when
from ..simd._tracing import traced
from ..simd._values import Pointer, Value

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
    return _of_items(array_type, float_type, n_arrays, arrays, options)


@traced(types.int64)
def _of_items(array_type: Pointer, float_type: Pointer, n_arrays: Value, arrays: Pointer, options: Pointer) -> Value:
    state = Variable(options[_BODY])
    for i in loop(0, n_arrays + options[_BODY]):
        item = Pointer.at((arrays + i).unless(i >= n_arrays, options + (i - n_arrays))[_ITEMS], np.int64)
        _mix(state, item[_TYPE])
        for is_array in either(item[_TYPE] == array_type.number()):
            if is_array:
                _mix_form(state, item)
            else:
                word = Variable(item.number())
                with when(item[_TYPE] == float_type.number()):
                    word.value = item[_BODY]
                _mix(state, word.value)
    return state.value


def _mix_form(state: Variable, array: Pointer) -> None:
    ndim = array[_NDIM] & 0xFF
    _mix(state, array[_DTYPE])
    _mix(state, ndim | array[_FLAGS] & _WRITABLE)
    for axis in loop(0, ndim):
        for field in (_SHAPE, _STRIDES):
            _mix(state, Pointer.at(array[field], np.int64)[axis])


def _mix(state: Variable, word: Value) -> None:
    """Each bit of the word comes to affect every bit of the state, so two calls collide once in 2^64."""
    bits = state.value ^ word
    for factor, shift in ((0xBF58476D1CE4E5B9, 32), (0x94D049BB133111EB, 29)):
        bits *= factor - 2**64
        bits ^= bits >> shift & (1 << 64 - shift) - 1
    state.value = bits
