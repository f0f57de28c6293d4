"""Every private name of Numba that the CPU code uses. A new Numba that moves one needs an edit here alone."""

import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
import numba.extending
from llvmlite import ir
from llvmlite.binding import ffi
from numba.core import cgutils, codegen, compiler, config, registry, runtime, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing import templates
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.misc import appdirs
from numba.np.numpy_support import as_dtype
from numba.np.ufunc import parallel

__all__ = ["TypingError", "as_dtype", "cgutils", "impl_ret_borrowed", "tuple_setitem"]

# Compiling

# In the order in which a compile takes them. Both are re-entrant.
COMPILER_LOCK, LLVM_LOCK = global_compiler_lock._lock, ffi.lib._lock._lock


def target_features() -> str:
    """LLVM's list for the processor that Numba compiles for. NUMBA_CPU_NAME=generic empties it."""
    return codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def dispatcher(function: Callable[..., Any], options: dict[str, Any], *, linked_only: bool) -> Any:
    """`numba.njit`, whatever NUMBA_DISABLE_JIT says. If `linked_only`, it has no machine code of its own."""
    pipeline = _LinkedOnlyCompiler if linked_only else _KernelCompiler
    return registry.CPUDispatcher(function, {}, {"nopython": True, **options}, pipeline)


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler, and switch it on: NUMBA_DISABLE_JIT also stops Numba's own library, which kernels call."""
    with global_compiler_lock:
        # Or the compiler would do so, and undo the switch.
        config.reload_config()
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = disabled


def ways_in(function: Any) -> tuple[Callable[..., Any], int]:
    """To a dispatcher's one compiled form: for Python, past the dispatch on types, and for compiled code."""
    (compiled,) = function.overloads.values()
    return compiled.entry_point, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def compiled_for(function: Any, *kinds: Any) -> Any:
    """A dispatcher's code for these types. Of the result, only `signature` is for others to read."""
    function.compile(kinds)
    return function.overloads[kinds]


class _KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module repeat these."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Numba would optimise twice, the first time only to cancel reference counts, which kernels hardly have."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _LinkedOnlyLibrary(_KernelLibrary):
    """Numba would optimise and assemble a function, and then do both again in each caller, at every depth."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelCompiler(compiler.Compiler):
    library_class = _KernelLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class _LinkedOnlyCompiler(_KernelCompiler):
    library_class = _LinkedOnlyLibrary


# Emitting code


def call_compiled(context: Any, builder: Any, compiled: Any, args: list[Any], *attributes: str) -> tuple[Any, Any]:
    """The status and the result of what `compiled_for` gave."""
    context.add_linking_libs([compiled.library])
    callee, signature = context.declare_function(builder.module, compiled.fndesc), compiled.signature
    return context.call_conv.call_function(builder, callee, signature.return_type, signature.args, args, attributes)


def call_address(context: Any, builder: Any, signature: Any, address: Any, args: Any) -> Any:
    """Kernels never raise, so the status that Numba's calling convention returns is dropped."""
    returns, takes = signature.return_type, signature.args
    function = builder.bitcast(address, context.call_conv.get_function_type(returns, takes).as_pointer())
    return context.call_conv.call_function(builder, function, returns, takes, args)[1]


def data_pointer(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def without_owner(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """The array with no reference count."""
    fields = context.make_array(kind)(context, builder, array)
    fields.meminfo = fields.meminfo.type(None)
    return fields._getvalue()


def scalar_on_stack(context: Any, builder: Any, kind: Any, number: Any) -> Any:
    """A 0-d array of that type."""
    data = cgutils.alloca_once_value(builder, context.get_value_as_data(builder, kind.dtype, number))
    array, size = context.make_array(kind)(context, builder), context.get_abi_sizeof(data.type.pointee)
    context.populate_array(array, data=data, shape=[], strides=[], itemsize=size, meminfo=None)
    return array._getvalue()


def emit_error(context: Any, builder: Any) -> None:
    """Raise a bare ValueError. Code may follow, and never runs."""
    with builder.if_then(ir.IntType(1)(1)):
        context.call_conv.return_user_exc(builder, ValueError, ())


# Calls from users' jitted code


def linked_only_options() -> dict[str, Any]:
    """For `overload`, to the same end as `dispatcher(linked_only=True)`."""
    return {"pipeline_class": _LinkedOnlyCompiler, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def make_callable(function: Callable[..., Any], typer: Callable[..., Any], pysig: Any) -> None:
    """Make a Python function an intrinsic. `typer(*args, **keywords)` gives its signature and code generator."""
    handle = numba.extending.intrinsic(lambda context: None)

    def definition(context: Any, *args: Any, **keywords: Any) -> Any:
        return typer(*args, **keywords)

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    definition.__signature__ = pysig.replace(parameters=[context, *pysig.parameters.values()])  # type: ignore[attr-defined]
    template = templates.make_intrinsic_template(handle, definition, function.__name__, prefer_literal=True, kwargs={})
    templates.infer_global(function, numba.types.Function(template))


def emit_raise(context: Any, builder: Any, status: Any) -> None:
    """Pass on a callee's exception, marked as a `raise` is. Reference counts cancel only around a marked exit."""
    block = builder.block
    context.call_conv.return_status_propagate(builder, status)
    for instruction in block.instructions:
        if instruction.opname == "store" and instruction.operands[0] is status.excinfoptr:
            instruction.set_metadata("numba_exception_output", builder.module.add_metadata([ir.IntType(1)(1)]))


def on_reload(context: Any, action: Callable[[], None]) -> bool:
    """Have a cache's copy of the function being compiled run `action` before it is loaded, if Numba can."""
    actions = getattr(context.active_code_library, "_reload_init", None)
    if actions is not None:
        actions.add(action)
    return actions is not None


# Caching. Names are looked up only within the calls, since their caller carries on without a cache if one is gone.


def user_cache_folder() -> str:
    return appdirs.user_cache_dir("numba", False)


def compiler_identity() -> tuple[Any, ...]:
    """All that decides a function's machine code, apart from its source and options."""
    settings = config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT
    target = registry.cpu_target.target_context.codegen().magic_tuple()
    return numba.__version__, llvmlite.__version__, target, settings


def dump_compiled(function: Any) -> bytes:
    (compiled,) = function.overloads.values()
    if compiled.library.has_dynamic_globals:
        raise ValueError(f"{function} holds an address in this process")
    return serialize.dumps(compiled._reduce())


def load_compiled(function: Any, dumped: bytes) -> None:
    # Numba's own cache would first import its whole library and scipy.linalg, which only a compile needs.
    context = function.targetctx
    runtime.rtsys.initialize(context)
    compiled = compiler.CompileResult._rebuild(context, *serialize.loads(dumped))
    context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
    function.add_overload(compiled)


# Threads


def openmp_layer_file() -> str | None:
    """The extension module through which Numba uses OpenMP."""
    spec = importlib.util.find_spec("numba.np.ufunc.omppool")
    return spec.origin if spec else None


def start_pool() -> Callable[[], int]:
    """Return a quick form of `numba.get_num_threads`."""
    # Numba would make a multiprocessing lock, which fixes the program's start method and can start a process.
    parallel._backend_init_process_lock = parallel._backend_init_process_lock or nullcontext()
    numba.get_num_threads()
    return parallel._get_num_threads


def emit_on_threads(builder: Any, limit: Any, values: list[Any], emit_body: Callable[..., None]) -> None:
    """Run the code of `emit_body(builder, thread, threads, *values)` once for each of at most `limit` threads.

    This is what `prange` calls, without the schedule that it allocates and the GIL that it takes twice.
    It can be linked only once the pool has started.
    """
    get_count, set_count = (
        cgutils.get_or_insert_function(builder.module, kind, name)
        for name, kind in (
            ("get_num_threads", ir.FunctionType(cgutils.int32_t, [])),
            ("set_num_threads", ir.FunctionType(ir.VoidType(), [cgutils.int32_t])),
        )
    )
    count = builder.call(get_count, [])
    threads = builder.sext(count, cgutils.intp_t)
    threads = builder.select(builder.icmp_signed("<", threads, limit), threads, limit)
    _emit_launch(builder, threads, [threads, *values], emit_body)
    # A launch leaves its own count as the calling thread's.
    builder.call(set_count, [count])


def _emit_launch(builder: Any, threads: Any, values: list[Any], emit_body: Callable[..., None]) -> None:
    word, address = cgutils.intp_t, cgutils.voidptr_t
    shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))

    # A ufunc's loop over one array that starts at address 0 and has a stride of 1, so that addresses count threads.
    loop_type = ir.FunctionType(ir.VoidType(), [word.as_pointer()] * 3 + [shared.type])
    loop = ir.Function(builder.module, loop_type, builder.module.get_unique_name("on_thread"))
    loop.linkage = "internal"
    inner = ir.IRBuilder(loop.append_basic_block())
    first, count, _, loaded = map(inner.load, loop.args)
    with cgutils.for_range(inner, count) as each:
        emit_body(inner, inner.add(first, each.index), *cgutils.unpack_tuple(inner, loaded, len(values)))
    inner.ret_void()

    layout = [cgutils.alloca_once_value(builder, value) for value in (word(0), threads, word(1))]
    launch_type = ir.FunctionType(ir.VoidType(), [address] * 5 + [word] * 3)
    launch = cgutils.get_or_insert_function(builder.module, launch_type, "numba_parallel_for")
    builder.call(
        launch, [*(builder.bitcast(each, address) for each in (loop, *layout, shared)), word(0), word(1), threads]
    )
