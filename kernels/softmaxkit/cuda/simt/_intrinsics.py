"""The primitives as real GPU code. `_stand_ins` has the same names for the simulator."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .._tuning import WARP, WARP_ROWS
from ..runtime._arrays import HALVES, ITEMSIZE, PACK_BYTES
from ..runtime._pointer_type import DevicePointerType
from ..runtime._toolkit import (
    cuda,
    declare_function,
    intrinsic,
    is_not_null,
    lower_builtin,
    models,
    next_item,
    register_model,
    stack_slot,
    type_callable,
    types,
)

F32, F64 = ir.FloatType(), ir.DoubleType()
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
GLOBAL_ADDRESS_SPACE, SHARED_ADDRESS_SPACE = 1, 3
PTX_NAME = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}

device = cuda.jit(device=True, forceinline=True)
# For a function that returns a `stepping`, which cannot cross a call.
inlined = cuda.jit(device=True, inline="always")
int32, int64, float32, float64 = types.int32, types.int64, types.float32, types.float64
log1p = math.log1p
barrier = cuda.syncthreads


def _assembly(builder: Any, result: ir.Type, text: str, *operands: Any) -> Any:
    letters = {F32: "f", F64: "d", I16: "h", I32: "r", I64: "l"}
    kinds = [operand.type for operand in operands]
    constraints = ",".join(["=" + letters[result], *(letters[kind] for kind in kinds)])
    return builder.asm(ir.FunctionType(result, kinds), text, constraints, operands, False)


def _widened(builder: Any, stored: str, element: Any) -> Any:
    if stored == "bfloat16":
        return builder.bitcast(builder.shl(builder.zext(element, I32), I32(16)), F32)
    return _assembly(builder, F32, "cvt.f32.f16 $0, $1;", element) if stored == "float16" else element


def _narrowed(builder: Any, stored: str, value: Any) -> Any:
    return _assembly(builder, I16, f"cvt.rn.{PTX_NAME[stored]}.f32 $0, $1;", value) if stored in HALVES else value


def _at(context: Any, builder: Any, pointer: Any, index_type: Any, index: Any) -> Any:
    return builder.gep(pointer, [context.cast(builder, index, index_type, int64)], inbounds=True)


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda pointer, index: pointer.value if isinstance(pointer, DevicePointerType) else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda pointer, index, value: types.void if isinstance(pointer, DevicePointerType) else None


@type_callable(operator.add)
def _type_advance(context: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, DevicePointerType) else None


@lower_builtin(operator.getitem, DevicePointerType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, index = signature.args
    return _widened(builder, pointer.stored, builder.load(_at(context, builder, args[0], index, args[1])))


@lower_builtin(operator.setitem, DevicePointerType, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer, index, value = signature.args
    element = _narrowed(builder, pointer.stored, context.cast(builder, args[2], value, pointer.value))
    builder.store(element, _at(context, builder, args[0], index, args[1]))


@lower_builtin(operator.add, DevicePointerType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _at(context, builder, args[0], signature.args[1], args[1])


@intrinsic
def present(typing: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda context, builder, signature, args: is_not_null(builder, args[0])


class _Stepping(types.SimpleIteratorType):
    def __init__(self, index: Any) -> None:
        super().__init__(f"{index}_stepping", index)


@register_model(_Stepping)
class _SteppingModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Stepping) -> None:
        index = kind.yield_type
        super().__init__(manager, kind, [("next", types.EphemeralPointer(index)), ("stop", index), ("step", index)])


@intrinsic
def stepping(typing: Any, start: Any, stop: Any, step: Any) -> Any:
    """`range` in the type of `start`, for a positive step. Numba's own divides to count the steps first."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = [stack_slot(builder, args[0]), args[1], args[2]]
        state = ir.LiteralStructType([field.type for field in fields])(ir.Undefined)
        for i, field in enumerate(fields):
            state = builder.insert_value(state, field, i)
        return state

    index = types.unliteral(start)
    return _Stepping(index)(index, index, index), codegen


@lower_builtin("iternext", _Stepping)
@next_item
def _next_index(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    following, stop, step = (builder.extract_value(args[0], i) for i in range(3))
    index = builder.load(following)
    result.set_valid(builder.icmp_signed("<", index, stop))
    result.yield_(index)
    builder.store(builder.add(index, step), following)


@intrinsic
def pinned(typing: Any, pointer: Any) -> Any:
    """The same pointer to global memory, computed once. The compiler would add up its terms again at each use."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _assembly(builder, I64, "mov.b64 $0, $1;", builder.ptrtoint(args[0], I64))
        in_global = builder.inttoptr(address, pointer.element.as_pointer(GLOBAL_ADDRESS_SPACE))
        return builder.addrspacecast(in_global, args[0].type)

    return pointer(pointer), codegen


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(args[0], I64)
        builder.asm(ir.FunctionType(ir.VoidType(), [I64]), "prefetch.global.L1 [$0];", "l", [address], True)
        return context.get_dummy_value()

    return types.void(pointer), codegen


@functools.cache
def registers(dtype: str, count: int) -> Any:
    """A function that gives a thread `count` values. They stay in registers if all indices are constants.

    16-bit floats lie two to a register.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = signature.return_type.element
        with builder.goto_entry_block():
            storage = builder.alloca(ir.ArrayType(element, count))
            storage.align = PACK_BYTES
        return builder.bitcast(storage, element.as_pointer())

    return intrinsic(lambda typing: (DevicePointerType(dtype)(), codegen))


@functools.cache
def shared(dtype: str) -> Any:
    """A function that points into the block's shared memory, at an offset in bytes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = builder.module.globals.get("shared_memory")
        if memory is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, 0), "shared_memory", SHARED_ADDRESS_SPACE)
            memory.linkage, memory.align = "external", PACK_BYTES
        start = builder.gep(builder.addrspacecast(memory, I8.as_pointer()), args, inbounds=True)
        return builder.bitcast(start, signature.return_type.element.as_pointer())

    return intrinsic(lambda typing, offset: (DevicePointerType(dtype)(int32), codegen))


def _vectors(builder: Any, pointer: DevicePointerType, address: Any, width: int) -> list[Any]:
    """The 16-byte pieces of `width` elements. Pairs of 16-bit floats travel as words."""
    element = I32 if pointer.stored in HALVES else pointer.element
    vector = ir.VectorType(element, 2 if element == F64 else 4)
    first = builder.bitcast(address, vector.as_pointer())
    return [builder.gep(first, [I32(i)]) for i in range(width * ITEMSIZE[pointer.stored] // PACK_BYTES)]


def _load_vectors(builder: Any, pointer: DevicePointerType, address: Any, width: int, aligned: bool) -> list[Any]:
    pieces = _vectors(builder, pointer, address, width)
    if aligned:
        return [builder.load(piece, align=PACK_BYTES) for piece in pieces]
    elements = [builder.load(builder.gep(address, [I32(i)])) for i in range(width)]
    if pointer.stored in HALVES:
        pairs = zip(elements[::2], elements[1::2], strict=True)
        elements = [_assembly(builder, I32, "mov.b32 $0, {$1, $2};", low, high) for low, high in pairs]
    return _gathered(builder, pieces, elements)


def _gathered(builder: Any, pieces: list[Any], elements: list[Any]) -> list[Any]:
    """The elements as one vector for each piece."""
    remaining, vectors = iter(elements), []
    for piece in pieces:
        vector = piece.type.pointee(ir.Undefined)
        for i in range(vector.type.count):
            vector = builder.insert_element(vector, next(remaining), I32(i))
        vectors.append(vector)
    return vectors


def _store_vectors(builder: Any, pieces: list[Any], vectors: list[Any]) -> None:
    for piece, vector in zip(pieces, vectors, strict=True):
        builder.store(vector, piece, align=PACK_BYTES)


def _unpacked(builder: Any, stored: str, vectors: list[Any]) -> list[Any]:
    elements = [builder.extract_element(v, I32(i)) for v in vectors for i in range(v.type.count)]
    if stored in HALVES:
        elements = [builder.trunc(builder.lshr(word, I32(shift)), I16) for word in elements for shift in (0, 16)]
    return [_widened(builder, stored, element) for element in elements]


def _read_pack(builder: Any, pointer: DevicePointerType, address: Any, width: int, aligned: bool) -> list[Any]:
    if aligned:
        return _unpacked(builder, pointer.stored, _load_vectors(builder, pointer, address, width, True))
    return [_widened(builder, pointer.stored, builder.load(builder.gep(address, [I32(i)]))) for i in range(width)]


def _write_pack(builder: Any, pointer: DevicePointerType, address: Any, values: list[Any], aligned: bool) -> None:
    if not aligned:
        for i, value in enumerate(values):
            builder.store(_narrowed(builder, pointer.stored, value), builder.gep(address, [I32(i)]))
        return
    pieces = _vectors(builder, pointer, address, len(values))
    if pointer.stored in HALVES:
        text = f"cvt.rn.{PTX_NAME[pointer.stored]}x2.f32 $0, $1, $2;"
        values = [_assembly(builder, I32, text, high, low) for low, high in zip(values[::2], values[1::2], strict=True)]
    _store_vectors(builder, pieces, _gathered(builder, pieces, values))


@functools.cache
def pack_mover(width: int, aligned_target: bool, aligned_source: bool) -> Any:
    """A function `move(target, source)` for `width` values. A side that is aligned uses 16-byte accesses."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source = signature.args
        if target == source and aligned_target:
            vectors = _load_vectors(builder, source, args[1], width, aligned_source)
            _store_vectors(builder, _vectors(builder, target, args[0], width), vectors)
        else:
            values = _read_pack(builder, source, args[1], width, aligned_source)
            _write_pack(builder, target, args[0], values, aligned_target)
        return context.get_dummy_value()

    return intrinsic(lambda typing, target, source: (types.void(target, source), codegen))


@functools.cache
def chunk_picker(values: int, chunks: int) -> Any:
    """A function `pick(target, source, chunk)` that unpacks one of the runs of `values` in the registers `source`.

    Registers cannot be indexed by a variable, so it selects among all the runs.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source, _ = signature.args
        vectors = _load_vectors(builder, source, args[1], values * chunks, True)
        count = len(vectors) // chunks
        picked = vectors[:count]
        for chunk in range(1, chunks):
            wanted = builder.icmp_signed("==", args[2], I32(chunk))
            picked = [builder.select(wanted, vectors[chunk * count + i], other) for i, other in enumerate(picked)]
        _write_pack(builder, target, args[0], _unpacked(builder, source.stored, picked), False)
        return context.get_dummy_value()

    return intrinsic(lambda typing, target, source, chunk: (types.void(target, source, int32), codegen))


def _special_register(name: str) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        read = declare_function(builder.module, ir.FunctionType(I32, []), f"llvm.nvvm.read.ptx.sreg.{name}")
        return builder.call(read, [])

    return intrinsic(lambda typing: (int32(), codegen))


thread_index = _special_register("tid.x")
block_index = _special_register("ctaid.x")
block_size = _special_register("ntid.x")
grid_size = _special_register("nctaid.x")


def _instruction(name: str) -> Callable[..., Any]:
    """Code for one instruction whose operands and result have the same float type."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = ", ".join(f"${i}" for i in range(len(args) + 1))
        return _assembly(builder, args[0].type, f"{name}.{PTX_NAME[signature.return_type.name]} {operands};", *args)

    return codegen


# fmax and fmin ignore a NaN.
fmax = intrinsic(lambda typing, a, b: (a(a, a), _instruction("max")))
fmin = intrinsic(lambda typing, a, b: (a(a, a), _instruction("min")))
fma = intrinsic(lambda typing, a, b, c: (a(a, a, a), _instruction("fma.rn")))
exp2 = intrinsic(lambda typing, a: (float32(float32), _instruction("ex2.approx.ftz")))
reciprocal = intrinsic(lambda typing, a: (a(a), _instruction("rcp.approx.ftz" if a == float32 else "rcp.rn")))


@intrinsic
def low_bits_as_exponent(typing: Any, value: Any) -> Any:
    """The float64 whose exponent field is the low bits of `value`, and whose fraction is 0."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], I64), I64(52)), F64)

    return float64(float64), codegen


@intrinsic
def without_fraction(typing: Any, value: Any) -> Any:
    """The greatest power of two that is at most `value`, a positive normal float64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.and_(builder.bitcast(args[0], I64), I64(0x7FF << 52)), F64)

    return float64(float64), codegen


@device
def warp_barrier() -> None:
    cuda.syncwarp()


@device
def _exchange(value: Any, distance: int) -> Any:
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)


@device
def warp_max(value: Any, lanes: int) -> Any:
    """The maximum over each group of `lanes` neighbours, a power of two. The whole warp must call it."""
    distance = int32(lanes >> 1)
    while distance > 0:
        value = fmax(value, _exchange(value, distance))
        distance = int32(distance >> 1)
    return value


@device
def warp_sums(a: Any, b: Any, lanes: int) -> tuple[Any, Any]:
    """Two sums over each group of `lanes` neighbours. Every lane gets the same bits."""
    distance = int32(lanes >> 1)
    while distance > 0:
        a += _exchange(a, distance)
        b += _exchange(b, distance)
        distance = int32(distance >> 1)
    return a, b


@functools.cache
def warp_row_summer(width: int) -> Any:
    """A function that sums 4 rows of `width` registers over the warp. Lanes 8r to 8r + 7 get row r as their row 0.

    Each of the first two steps halves the rows that a lane holds, which takes 6 shuffles a column instead of 20.
    """
    assert (WARP, WARP_ROWS) == (32, 4)

    @device
    def fold(low: Any, high: Any, distance: int) -> Any:
        upper = (thread_index() & distance) != 0
        # Not `if`: Python may copy the call into both branches, and the warp would shuffle in two halves.
        return cuda.selp(upper, high, low) + _exchange(cuda.selp(upper, low, high), distance)

    @device
    def sum_rows(values: Any) -> None:
        for j in range(width):
            even, odd = fold(values[j], values[2 * width + j], 16), fold(values[width + j], values[3 * width + j], 16)
            total = fold(even, odd, 8)
            total += _exchange(total, 4)
            total += _exchange(total, 2)
            values[j] = total + _exchange(total, 1)

    return sum_rows
