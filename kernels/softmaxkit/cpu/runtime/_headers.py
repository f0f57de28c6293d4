"""What compiled code can tell of NumPy arrays in a few nanoseconds, where Python would take a microsecond."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from .._numba import cgutils
from ._compile import inlined, kernel
from ._pointers import INDICES

# NumPy's flags. An array from `np.broadcast_arrays` warns when it is written.
_EITHER_ORDER, _ALIGNED, _WRITABLE, _WARNS = 0x3, 0x100, 0x400, -1 << 31


class Header(NamedTuple):
    """The start of a `PyArrayObject`, which is part of NumPy's ABI. For None it is all 0."""

    data: int
    ndim: int
    shape: Any
    strides: int
    base: int
    dtype: int
    flags: int


class _HeaderType(types.NamedTuple):
    def __init__(self) -> None:
        super().__init__([types.intp, types.intc, INDICES, types.intp, types.intp, types.intp, types.intc], Header)
        self.name = "array header"


register_model(_HeaderType)(models.TupleModel)
_HEADER = _HeaderType()


@unbox(_HeaderType)
def _unbox_header(header_type: Any, array: Any, c: Any) -> Any:
    header = cgutils.alloca_once_value(c.builder, ir.Constant(c.context.get_value_type(header_type), None))
    with c.builder.if_then(c.builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        c.builder.store(
            c.builder.load(cgutils.pointer_add(c.builder, array, object.__basicsize__, header.type)), header
        )
    return NativeValue(c.builder.load(header))


@kernel(lambda: types.intp(_HEADER), nogil=False)
def address(array: Header) -> int:
    return array.data


@inlined
def _alike_and_apart(a: Header, b: Header, n_bytes: int) -> bool:
    is_alike = a.ndim == b.ndim and a.dtype == b.dtype
    for axis in range(a.ndim):
        is_alike = is_alike and a.shape[axis] == b.shape[axis]
    return is_alike and abs(a.data - b.data) >= n_bytes


@kernel(lambda: types.boolean(_HEADER, _HEADER, _HEADER, types.intp), nogil=False)
def are_plain(written: Header, read: Header, also_written: Header, n_bytes: int) -> bool:
    """Whether they could be separate vectors: one shape, dtype and order, and no gaps. The third may be None."""
    is_plain, last = _alike_and_apart(written, read, n_bytes), written
    if also_written.dtype:
        last = also_written
        is_plain &= _alike_and_apart(written, last, n_bytes) and _alike_and_apart(read, last, n_bytes)
    shared = written.flags & last.flags & (read.flags | _WRITABLE)
    usable = shared & (_ALIGNED | _WRITABLE) == _ALIGNED | _WRITABLE and not (written.flags | last.flags) & _WARNS
    return is_plain and usable and shared & _EITHER_ORDER != 0
