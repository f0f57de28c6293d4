"""The thread policy: when work is split, and the one parallel loop that runs the parts.

A kernel takes a team, `(launcher, parts)`, and hands its task to `run_parts`. Without a launcher the parts
run one after another, through the same machine code and with the same result.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.ufunc import parallel

from .. import _tuning
from ._compile import Kernel, jit
from ._pointers import RoutineType, emit_call

Team = tuple[int, int]

_LAUNCHER = RoutineType(types.void(types.voidptr, types.voidptr, types.int64))
_PART = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, ir.IntType(64), ir.IntType(64)])
TEAM = types.Tuple([_LAUNCHER, types.int64])
ALONE: Team = (0, 1)


def _born_by_fork() -> bool:
    """Catch a fork that happened before this import, by Linux's PF_FORKNOEXEC flag."""
    stat = Path("/proc/self/stat")
    return (
        sys.platform == "linux" and stat.exists() and bool(int(stat.read_bytes().rpartition(b")")[2].split()[6]) & 64)
    )


def _note_fork() -> None:
    global _forked
    _forked = True


# GNU OpenMP kills or hangs a forked child that uses a pool its parent started.
_forked = _born_by_fork()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

# Numba's workqueue layer aborts on a second launch at once, and the others would oversubscribe the cores.
_pool_in_use = threading.Lock()


def parts_for(cycles: float, at_most: int) -> int:
    """Into how many parts to split work of about that many processor cycles."""
    if cycles < _tuning.THREADED_CYCLES or at_most < 2 or _forked or numba.config.NUMBA_NUM_THREADS == 1:
        return 1
    thread_count, least = _pool()
    return min(thread_count(), at_most, int(cycles // least) or 1)


@functools.cache
def _pool() -> tuple[Callable[[], int], int]:
    """Start Numba's pool. Return a quick `numba.get_num_threads`, and the least cycles worth a part."""
    with _openmp_setting_kept():
        numba.get_num_threads()
    workqueue = numba.threading_layer() == "workqueue"
    return parallel._get_num_threads, _tuning.WORKQUEUE_PART_CYCLES if workqueue else _tuning.PART_CYCLES


@contextmanager
def _openmp_setting_kept() -> Iterator[None]:
    """Numba's start-up sets OpenMP's thread count, which would undo a user's `torch.set_num_threads`."""
    try:
        openmp = ctypes.CDLL("libgomp.so.1", getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        openmp = None
    before = openmp and openmp.omp_get_max_threads()
    yield
    if openmp:
        openmp.omp_set_num_threads(before)


def run(entry: Callable[..., Any], parts: int, *args: Any) -> Any:
    """Call a kernel, on threads if the pool is free."""
    if parts == 1:
        return entry(ALONE, *args)
    address = launcher().address
    if not _pool_in_use.acquire(blocking=False):
        return entry((0, parts), *args)
    try:
        return entry((address, parts), *args)
    finally:
        _pool_in_use.release()


@functools.cache
def launcher() -> Kernel:
    """Compiling or loading this would start Numba's pool, so `parts_for` must have asked for threads first."""

    def launch(task: Any, args: Any, parts: int) -> None:
        for part in prange(parts):
            _run_part(task, args, part, parts)

    return Kernel(launch, _LAUNCHER.signature, parallel=True, no_cpython_wrapper=True)


@intrinsic
def _run_part(typing_context: Any, task: Any, args: Any, part: Any, parts: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.bitcast(values[0], _PART.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.void(task, args, types.int64, types.int64), codegen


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

    def define_part(context: Any, module: Any, packed_type: Any) -> Any:
        function = ir.Function(module, _PART, module.get_unique_name("part"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        packed, part, parts = function.args
        values = cgutils.unpack_tuple(builder, builder.load(builder.bitcast(packed, packed_type)))
        compiled = task.dispatcher.overloads[task_signature.args]
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, [*values, part, parts])
        builder.ret_void()
        return function

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        launch, parts = cgutils.unpack_tuple(builder, values[0])
        slot = cgutils.alloca_once_value(builder, values[2])
        function = define_part(context, builder.module, slot.type)
        packed = builder.bitcast(slot, cgutils.voidptr_t)
        with builder.if_else(cgutils.is_null(builder, launch)) as (in_turn, on_threads):
            with in_turn, cgutils.for_range(builder, parts) as loop:
                builder.call(function, [packed, loop.index, parts])
            with on_threads:
                emit_call(context, builder, _LAUNCHER, launch, [builder.bitcast(function, packed.type), packed, parts])
        return context.get_dummy_value()

    return types.void(team, task, args), codegen


@jit
def share(count: int, grain: int, part: int, parts: int) -> tuple[int, int]:
    """The range of one part of `count` items, cut at multiples of `grain`."""
    if parts == 1:
        return 0, count
    grains = (count + grain - 1) // grain
    return min(grains * part // parts * grain, count), min(grains * (part + 1) // parts * grain, count)
