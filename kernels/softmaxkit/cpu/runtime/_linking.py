"""Call a kernel from users' jitted code by name. Linking in its code would compile it again for every caller."""

import hashlib
import importlib
import pickle
from types import ModuleType
from typing import Any

from llvmlite import binding, ir
from numba.extending import intrinsic

from ..._sources import source_digest
from .._numba import cgutils, on_reload
from ._pointers import PackedType, RoutineType

# A caller holds the signatures' defaults as well as the kernels' names.
_SOURCES = source_digest("cpu") + source_digest("api")


class _Link:
    """A caller's cache pickles this, so that loading the caller loads the kernel first."""

    def __init__(self, sources: bytes, recipe: bytes) -> None:
        if sources != _SOURCES:
            # Numba takes this for a miss, and compiles the caller again.
            raise OSError("cached with another version of softmaxkit")
        module, factory, arguments = pickle.loads(recipe)
        self.kernel = getattr(importlib.import_module(module), factory)(*arguments)
        self.recipe, self.symbol = recipe, f"softmaxkit_{hashlib.sha256(recipe).hexdigest()[:32]}"

    def __reduce__(self) -> Any:
        return _Link, (_SOURCES, self.recipe)

    def __call__(self) -> None:
        binding.add_symbol(self.symbol, self.kernel.address)


def linked(module: ModuleType, factory: str, *arguments: Any) -> Any:
    """A function for jitted code, which gives the kernel `module.factory(*arguments)` as a routine."""
    link = _Link(_SOURCES, pickle.dumps((module.__name__, factory, arguments)))
    link()

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not on_reload(context, link):
            return context.add_dynamic_addr(builder, link.kernel.address, link.symbol)
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), link.symbol)
        return builder.bitcast(function, cgutils.voidptr_t)

    own = link.kernel.signature
    routine = RoutineType(own.return_type(*(kind.plain if isinstance(kind, PackedType) else kind for kind in own.args)))
    return intrinsic(lambda typing_context: (routine(), codegen))
