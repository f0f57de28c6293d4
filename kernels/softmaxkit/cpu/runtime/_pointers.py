"""Raw pointers to arrays and to compiled functions, as Numba types.

A pointer crosses from Python in a few instructions whatever the array's shape, has no reference count,
and compiles to far less code than an array. Nothing about it is checked: that is the job of `api`.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, overload, register_model, unbox

from .._numba import call_address, cgutils, data_pointer


class PointerType(types.CPointer):
    """The first element of a NumPy array, or null for None."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


class PackedType(types.NamedTuple):
    """A record of integers and addresses that Python has `packed`, since each field would take 10 ns to cross."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain.types, plain.instance_class)
        self.name, self.plain = f"packed({plain})", plain


def packed(*fields: Any) -> np.ndarray:
    def words(field: Any) -> list[int]:
        return [word for each in field for word in words(each)] if isinstance(field, tuple) else [field]

    return np.array(words(fields), np.int64)


class RoutineType(types.Type):
    """The address of a compiled function, so that callers need no compile of their own for each callee."""

    def __init__(self, signature: Any) -> None:
        self.signature = signature
        super().__init__(f"routine({signature})")


register_model(PointerType)(models.PointerModel)
register_model(PackedType)(models.TupleModel)
register_model(RoutineType)(models.OpaqueModel)

BYTES = PointerType(types.uint8)
INDICES = PointerType(types.int64)
DOUBLES = PointerType(types.float64)


def record_type(record: Any, **field_types: Any) -> Any:
    """The Numba type of a named tuple. A field that is not named here has the type of its annotation.

    A kernel does not see text.
    """
    scalars = {
        int: types.int64,
        float: types.float64,
        float | None: types.float64,
        bool: types.boolean,
        str: types.none,
    }
    fields = [field_types.get(name) or scalars[hint] for name, hint in record.__annotations__.items()]
    return types.BaseTuple.from_types(fields, record)


@unbox(PointerType)
def _unbox_pointer(pointer_type: Any, array: Any, c: Any) -> Any:
    pointer = cgutils.alloca_once_value(c.builder, c.context.get_constant_null(pointer_type))
    with c.builder.if_then(c.builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        # PyArray_DATA: NumPy's ABI puts the data pointer straight after the object header.
        field = cgutils.pointer_add(c.builder, array, object.__basicsize__, pointer.type)
        c.builder.store(c.builder.load(field), pointer)
    return NativeValue(c.builder.load(pointer))


@unbox(PackedType)
def _unbox_packed(packed_type: Any, array: Any, c: Any) -> Any:
    data = c.unbox(BYTES, array).value
    return NativeValue(c.builder.load(c.builder.bitcast(data, c.context.get_value_type(packed_type).as_pointer())))


@unbox(RoutineType)
def _unbox_routine(routine_type: Any, address: Any, c: Any) -> Any:
    return NativeValue(c.pyapi.long_as_voidptr(address))


@intrinsic
def data_of(typing_context: Any, array: Any) -> Any:
    """The pointer to a jitted array's data. The caller must use the array again later, to keep it alive."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return data_pointer(context, builder, array, args[0])

    return PointerType(array.dtype)(array), codegen


@intrinsic
def pointer_at(typing_context: Any, address: Any, dtype: Any) -> Any:
    """An address, or a pointer to anything, as a pointer to `dtype` or to what that points to. 0 gives null."""
    pointer_type = PointerType(dtype.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(args[0], context.get_value_type(pointer_type))

    return pointer_type(address, dtype), codegen


@intrinsic
def address_of(typing_context: Any, pointer: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], ir.IntType(64))

    return types.int64(pointer), codegen


@intrinsic
def present(typing_context: Any, pointer: Any) -> Any:
    """Whether a pointer or routine is not null."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, args[0])

    return types.boolean(pointer), codegen


@intrinsic
def _advance(typing_context: Any, pointer: Any, count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), codegen


@overload(operator.add, jit_options={"fastmath": False})
def _add_to_pointer(pointer: Any, count: Any) -> Any:
    if not isinstance(pointer, PointerType):
        return None

    def add(pointer: Any, count: Any) -> Any:
        return _advance(pointer, count)

    return add


@intrinsic
def narrow_stores(typing_context: Any) -> Any:
    """For a function that only prepares a short call, which would wait for arguments stored as one vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # llvmlite's own `add` knows only the attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="128"')
        return context.get_dummy_value()

    return types.void(), codegen


@intrinsic
def call(typing_context: Any, routine: Any, args: Any) -> Any:
    """`routine(*args)`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_address(context, builder, routine.signature, values[0], cgutils.unpack_tuple(builder, values[1]))

    return routine.signature.return_type(routine, types.Tuple(routine.signature.args)), codegen
