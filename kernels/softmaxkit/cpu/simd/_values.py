"""Explicit SIMD: values whose operators emit LLVM vector instructions.

They exist in traced code, which _tracing.py explains. Only LLVM's generic vector operations are used, so one source
lowers to AVX-512, AVX2, NEON and SSE2.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from .._instruction_set import CACHE_LINE, VECTOR_BYTES
from .._numba import cgutils

_ELEMENTS: dict[np.dtype, Any] = {
    np.dtype(np.float32): ir.FloatType(),
    np.dtype(np.float64): ir.DoubleType(),
    np.dtype(np.bool_): ir.IntType(1),
    np.dtype(np.int8): ir.IntType(8),
    np.dtype(np.int16): ir.IntType(16),
    np.dtype(np.int32): ir.IntType(32),
    np.dtype(np.int64): ir.IntType(64),
}
_DTYPES = {element: dtype for dtype, element in _ELEMENTS.items()}
_I32 = ir.IntType(32)

# Numba compiles under one global lock, so a plain stack is safe.
_builders: list[Any] = []


def builder() -> Any:
    return _builders[-1]


@contextmanager
def emitting(ir_builder: Any) -> Iterator[None]:
    _builders.append(ir_builder)
    try:
        yield
    finally:
        _builders.pop()


def discarding() -> AbstractContextManager[None]:
    """Trace code that is never compiled."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial")
    return emitting(ir.IRBuilder(function.append_basic_block()))


def lanes_of(dtype: Any) -> int:
    """How many values of `dtype` one register holds."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def integers_like(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def _arithmetic(on_floats: str, on_integers: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        emit = getattr(builder(), on_floats if self.dtype.kind == "f" else on_integers)
        return _each(emit, other, self) if swap else _each(emit, self, other)

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Value:
        floats = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        emit = floats if self.dtype.kind == "f" else builder().icmp_signed
        return _each(functools.partial(emit, symbol), self, other)

    return method


class Value:
    """A scalar, or a vector held in one or more registers.

    Each operation is applied to all the registers in turn, which gives the processor independent
    chains to overlap. Python numbers, scalars and single registers broadcast. Integers are signed.
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = list(parts)
        ir_type = self.parts[0].type
        is_vector = isinstance(ir_type, ir.VectorType)
        self.width: int = ir_type.count if is_vector else 0
        self.dtype: np.dtype = _DTYPES[ir_type.element if is_vector else ir_type]

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic("", "sdiv"), _arithmetic("", "sdiv", swap=True)
    __mod__ = _arithmetic("", "srem")
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until run time; use when() or select()")

    def __neg__(self) -> Value:
        return _each(builder().fneg if self.dtype.kind == "f" else builder().neg, self)

    def __invert__(self) -> Value:
        return self._convert("xor", ir.Constant(self.parts[0].type, True))

    def __abs__(self) -> Value:
        return _each(functools.partial(_elementwise, "fabs"), self)

    def to(self, dtype: Any) -> Value:
        """Convert each element."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        wider = new.itemsize > old.itemsize
        instruction = {
            "ff": "fpext" if wider else "fptrunc",
            "ii": "sext" if wider else "trunc",
            "if": "sitofp",
            "fi": "fptosi",
            "bi": "zext",
        }[old.kind + new.kind]
        return self._convert(instruction, _ir_type(new, self.width))

    def unsigned(self, dtype: Any) -> Value:
        """Convert integers that have no sign to a wider type."""
        return self._convert("uitofp" if np.dtype(dtype).kind == "f" else "zext", _ir_type(dtype, self.width))

    def view(self, dtype: Any) -> Value:
        """Reinterpret each element's bits."""
        return self._convert("bitcast", _ir_type(dtype, self.width))

    def registers(self, together: int = 1) -> list[Value]:
        return [Value(self.parts[i : i + together]) for i in range(0, len(self.parts), together)]

    def lane(self, index: int) -> Value:
        return Value([builder().extract_element(self.parts[0], _I32(index))])

    def _convert(self, instruction: str, operand: Any) -> Value:
        return Value([getattr(builder(), instruction)(part, operand) for part in self.parts])


def _ir_type(dtype: Any, width: int) -> Any:
    element = _ELEMENTS[np.dtype(dtype)]
    return ir.VectorType(element, width) if width else element


def constant(number: Any, dtype: Any = np.int64, width: int = 0, registers: int = 1) -> Value:
    """A scalar, or a vector of one number or of a list with one number for each lane."""
    return Value([ir.Constant(_ir_type(dtype, width), np.asarray(number, dtype).tolist())] * registers)


def broadcast(value: Any, dtype: Any, width: int = 0, registers: int = 1) -> Value:
    if not isinstance(value, Value):
        return constant(value, dtype, width, registers)
    if width and not value.width:
        first = builder().insert_element(_ir_type(value.dtype, width)(ir.Undefined), value.parts[0], _I32(0))
        value = shuffle([0] * width, Value([first]))
    return value if len(value.parts) == registers else Value(value.parts * registers)


def _each(emit: Callable[..., Any], *operands: Any) -> Value:
    values = [operand for operand in operands if isinstance(operand, Value)]
    shape = max(value.width for value in values), max(len(value.parts) for value in values)
    columns = [broadcast(operand, values[-1].dtype, *shape).parts for operand in operands]
    return Value([emit(*parts) for parts in zip(*columns, strict=True)])


def call_llvm(name: str, returns: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(returns, [arg.type for arg in args])
    return builder().call(cgutils.get_or_insert_function(builder().module, function_type, name), args)


def _suffix(ir_type: Any) -> str:
    value = Value([ir_type(None)])
    return (f"v{value.width}" if value.width else "") + f"{value.dtype.kind}{8 * value.dtype.itemsize}"


def _elementwise(name: str, *args: Any) -> Any:
    return call_llvm(f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)


def fma(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, rounded once where the processor can."""
    return _each(functools.partial(_elementwise, "fmuladd"), a, b, c)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    return _each(builder().select, condition, if_true, if_false)


def maximum(a: Any, b: Any) -> Value:
    """The larger; `b` if either is NaN."""
    return select(a > b, a, b)


def minimum(a: Any, b: Any) -> Value:
    """The smaller; `b` if either is NaN."""
    return select(a < b, a, b)


def as_it_stands(value: Value) -> Value:
    """Floats that LLVM may not merge with what uses them. With AVX-512, it would undo masked instructions that way."""
    return _each(functools.partial(_elementwise, "arithmetic.fence"), value) if VECTOR_BYTES == 64 else value


def any_lane(flags: Value) -> Value:
    merged = tree(operator.or_, flags.registers()).parts[0]
    return Value([call_llvm(f"llvm.vector.reduce.or.v{flags.width}i1", ir.IntType(1), merged)])


def join(values: Sequence[Value]) -> Value:
    """One value that spans the registers of all these."""
    return Value([part for value in values for part in value.parts])


def shuffle(indices: Sequence[int], a: Value, b: Value | None = None) -> Value:
    """Pick lanes from register `a` followed by register `b`."""
    pattern = ir.VectorType(_I32, len(indices))(list(indices))
    return Value([builder().shuffle_vector(a.parts[0], (a if b is None else b).parts[0], pattern)])


def lane_numbers(dtype: Any, width: int, registers: int = 1) -> Value:
    return join([constant(range(i * width, (i + 1) * width), dtype, width) for i in range(registers)])


def first_lanes(count: Value, width: int, registers: int = 1) -> Value:
    """The mask of the lanes below `count`."""
    return lane_numbers(np.int32, width, registers) < minimum(count, width * registers).to(np.int32)


def tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Combine in pairs, for a short dependency chain and little rounding error."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


def across_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """Reduce a vector to a scalar."""
    vector = tree(combine, vector.registers())
    while vector.width > 1:
        half = vector.width // 2
        vector = combine(shuffle(range(half), vector), shuffle(range(half, 2 * half), vector))
    return vector.lane(0)


def across_each(combine: Callable[[Value, Value], Value], vectors: list[Value]) -> list[Value]:
    """Reduce each vector, and set the results side by side. Pairs of vectors share the shuffles."""
    count, width = len(vectors), vectors[0].width
    even, odd = range(0, 2 * width, 2), range(1, 2 * width, 2)
    for _ in range(width.bit_length() - 1):
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        vectors = [combine(shuffle(even, *pair), shuffle(odd, *pair)) for pair in pairs]
    return [shuffle(range(min(width, count - i * width)), vector) for i, vector in enumerate(vectors)]


def stream_fence() -> None:
    builder().fence("seq_cst")


def permute(table: Value, indices: Value) -> Value:
    """table[index mod lanes] in each lane, for a whole register of 32-bit integers on x86."""
    name = {8: "llvm.x86.avx2.permd", 16: "llvm.x86.avx512.permvar.si.512"}[table.width]
    return _each(lambda *parts: call_llvm(name, parts[0].type, *parts), table, indices)


class Pointer:
    """An address of elements. Accesses assume no alignment."""

    def __init__(self, address: Any) -> None:
        self.address = address
        self.dtype: np.dtype = _DTYPES[address.type.pointee]

    @classmethod
    def on_stack(cls, dtype: Any, count: int) -> Pointer:
        with builder().goto_entry_block():
            builder().position_at_start(builder().block)
            address = builder().alloca(_ELEMENTS[np.dtype(dtype)], count)
        address.align = CACHE_LINE
        return cls(address)

    @classmethod
    def on_stack_here(cls, dtype: Any, count: Value) -> Pointer:
        """For a count that only run time knows. The room is held until the function returns."""
        address = builder().alloca(_ELEMENTS[np.dtype(dtype)], count.parts[0])
        address.align = CACHE_LINE
        return cls(address)

    @classmethod
    def to_constant(cls, vector: Value) -> Pointer:
        name = builder().module.get_unique_name("constant")
        address = cgutils.global_constant(builder().module, name, vector.parts[0])
        return cls(builder().bitcast(address, vector.parts[0].type.element.as_pointer()))

    @classmethod
    def at(cls, address: Value, dtype: Any) -> Pointer:
        return cls(builder().inttoptr(address.parts[0], _ELEMENTS[np.dtype(dtype)].as_pointer()))

    def __add__(self, count: Any) -> Pointer:
        return Pointer(builder().gep(self.address, broadcast(count, np.int64).parts))

    def __getitem__(self, index: Any) -> Value:
        return Value([builder().load((self + index).address, align=1)])

    def __setitem__(self, index: Any, scalar: Any) -> None:
        builder().store(broadcast(scalar, self.dtype).parts[0], (self + index).address, align=1)

    def number(self) -> Value:
        return Value([builder().ptrtoint(self.address, ir.IntType(64))])

    def view(self, dtype: Any) -> Pointer:
        return Pointer(builder().bitcast(self.address, _ELEMENTS[np.dtype(dtype)].as_pointer()))

    def present(self) -> Value:
        return self.number() != 0

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        return Pointer(builder().select(condition.parts[0], other.address, self.address))

    def load(self, width: int, registers: int = 1, mask: Value | None = None, fill: float = 0) -> Value:
        """Lanes outside the mask are not read, and hold `fill`."""
        vector = _ir_type(self.dtype, width)
        addresses = self._vectors(width, registers)
        if mask is None:
            return Value([builder().load(address, align=1) for address in addresses])
        name, filler = f"llvm.masked.load.{_suffix(vector)}.p0", constant(fill, self.dtype, width).parts[0]
        return Value(
            [call_llvm(name, vector, at, _I32(1), on, filler) for at, on in zip(addresses, mask.parts, strict=True)]
        )

    def store(self, vector: Value, mask: Value | None = None) -> None:
        for i, (address, part) in enumerate(
            zip(self._vectors(vector.width, len(vector.parts)), vector.parts, strict=True)
        ):
            if mask is None:
                builder().store(part, address, align=1)
            else:
                call_llvm(
                    f"llvm.masked.store.{_suffix(part.type)}.p0", ir.VoidType(), part, address, _I32(1), mask.parts[i]
                )

    def stream(self, vector: Value) -> None:
        """Store past the caches, at an aligned address. `stream_fence` must follow before another thread reads."""
        hint = builder().module.add_metadata([_I32(1)])
        for address, part in zip(self._vectors(vector.width, len(vector.parts)), vector.parts, strict=True):
            builder().store(part, address, align=vector.width * self.dtype.itemsize).set_metadata("nontemporal", hint)

    def prefetch(self, count: int = 1, level: int = 1) -> None:
        """Ask for `count` elements in the cache of that level. Any address is safe."""
        for offset in range(0, count, CACHE_LINE // self.dtype.itemsize):
            address = builder().bitcast((self + offset).address, cgutils.voidptr_t)
            call_llvm("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(4 - level), _I32(1))

    def copy_from(self, source: Pointer, count: Value) -> None:
        cgutils.raw_memcpy(builder(), self.address, source.address, count.parts[0], self.dtype.itemsize)

    def clear(self, count: Value) -> None:
        cgutils.memset(builder(), self.address, (count * self.dtype.itemsize).parts[0], 0)

    def _vectors(self, width: int, registers: int) -> list[Any]:
        pointer_type = _ir_type(self.dtype, width).as_pointer()
        return [builder().bitcast((self + i * width).address, pointer_type) for i in range(registers)]
