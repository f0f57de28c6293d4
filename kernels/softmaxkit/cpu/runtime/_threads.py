"""The thread policy: when work is split, and the one parallel loop that runs the parts.

A kernel takes a team, `(launcher, parts)`, and hands its task to `run_parts`. Without a launcher the parts
run one after another, through the same machine code and with the same result.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from .. import _tuning
from .._numba import call_address, call_compiled, cgutils, compiled_for, emit_on_threads
from ._compile import Kernel
from ._pointers import RoutineType
from ._pool import pool, thread_limit

Team = tuple[int, int]

_LAUNCHER = RoutineType(types.void(types.voidptr, types.voidptr, types.int64))
_PART = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, ir.IntType(64), ir.IntType(64)])
TEAM = types.Tuple([_LAUNCHER, types.int64])
ALONE: Team = (0, 1)

# Whether a launch is under way, and the limit on threads. The launcher finds them by name, so that it can be cached.
_STATE, _STATE_NAME = (ctypes.c_int64 * 2)(), f"{__name__}.state"


def thread_count() -> int:
    """How many threads a call from this thread may use now. This starts Numba's pool, unless the limit is 1."""
    return 1 if (limit := thread_limit()) == 1 else min(pool().get_thread_count(), limit)


def parts_for(cycles: float, at_most: int, threads: int = 0) -> int:
    """Into how many parts to split work of about that many processor cycles, by default for `thread_count()`."""
    if cycles < _tuning.THREADED_CYCLES or at_most < 2 or (threads := threads or thread_count()) == 1:
        return 1
    least = _tuning.WORKQUEUE_PART_CYCLES if pool().is_slow_to_wake else _tuning.PART_CYCLES
    return min(threads, at_most, int(cycles // least) or 1)


def team_of(parts: int) -> Team:
    return (0, parts) if parts == 1 or thread_limit() == 1 else (launcher().address, parts)


def run(entry: Callable[..., Any], parts: int, *args: Any) -> Any:
    """Call a kernel, on threads if the pool is free."""
    return entry(ALONE if parts == 1 else team_of(parts), *args)


@functools.cache
def launcher() -> Kernel:
    """This starts Numba's pool, so `parts_for` must have asked for threads first."""

    def launch(task: Any, args: Any, parts: int) -> None:
        _deal_parts(task, args, parts)

    pool()
    _STATE[1] = thread_limit()
    binding.add_symbol(_STATE_NAME, ctypes.addressof(_STATE))
    return Kernel(launch, _LAUNCHER.signature, no_cpython_wrapper=True)


@intrinsic
def _deal_parts(typing_context: Any, task: Any, args: Any, parts: Any) -> Any:
    """Every thread is woken, however few the parts: GNU OpenMP ends those that a launch leaves out."""

    def take_parts(builder: Any, thread: Any, threads: Any, task: Any, args: Any, parts: Any) -> None:
        with cgutils.for_range_slice(builder, thread, parts, threads) as (part, _):
            builder.call(builder.bitcast(task, _PART.as_pointer()), [args, part, parts])

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        state = cgutils.add_global_variable(builder.module, ir.ArrayType(word, len(_STATE)), _STATE_NAME)
        in_use, limit = (cgutils.gep_inbounds(builder, state, 0, i) for i in range(len(_STATE)))
        # Numba's workqueue layer aborts on a second launch at once, and the others would oversubscribe the cores.
        was_in_use = builder.atomic_rmw("xchg", in_use, word(1), "acquire")
        with builder.if_else(cgutils.is_null(builder, was_in_use)) as (on_threads, in_turn):
            with on_threads:
                emit_on_threads(builder, builder.load(limit), values, take_parts)
                builder.store_atomic(word(0), in_use, "release", 8)
            with in_turn:
                take_parts(builder, word(0), word(1), *values)
        return context.get_dummy_value()

    return types.void(task, args, types.int64), codegen


@intrinsic
def alone(typing_context: Any) -> Any:
    """The team for calls from users' jitted code, which may be inside a parallel loop already."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, TEAM, [cgutils.voidptr_t(None), ir.IntType(64)(1)])

    return TEAM(), codegen


@intrinsic
def run_parts(typing_context: Any, team: Any, task: Any, args: Any) -> Any:
    """Run `task(*args, part, parts)` for each of the team's parts."""
    args = types.unliteral(args)
    task_signature = task.get_call_type(typing_context, (*args, types.int64, types.int64), {})

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = compiled_for(task.dispatcher, *task_signature.args)

        def emit_part(builder: Any, packed: Any, *numbers: Any) -> None:
            call_compiled(context, builder, compiled, [*cgutils.unpack_tuple(builder, packed), *numbers])

        emit_parts(context, builder, values[0], values[2], emit_part)
        return context.get_dummy_value()

    return types.void(team, task, args), codegen


def emit_parts(context: Any, builder: Any, team: Any, shared: Any, emit_part: Callable[..., None]) -> None:
    """Run the code of `emit_part(builder, shared, part, parts)` for each of the team's parts."""
    slot = cgutils.alloca_once_value(builder, shared)
    function = ir.Function(builder.module, _PART, builder.module.get_unique_name("part"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    inner, (address, *numbers) = ir.IRBuilder(function.append_basic_block()), function.args
    emit_part(inner, inner.load(inner.bitcast(address, slot.type)), *numbers)
    inner.ret_void()

    (launch, parts), packed = cgutils.unpack_tuple(builder, team), builder.bitcast(slot, cgutils.voidptr_t)
    is_alone = builder.or_(cgutils.is_null(builder, launch), builder.icmp_signed("==", parts, parts.type(1)))
    with builder.if_else(is_alone) as (in_turn, on_threads):
        with in_turn, cgutils.for_range(builder, parts) as loop:
            builder.call(function, [packed, loop.index, parts])
        with on_threads:
            arguments = [builder.bitcast(function, packed.type), packed, parts]
            call_address(context, builder, _LAUNCHER.signature, launch, arguments)
