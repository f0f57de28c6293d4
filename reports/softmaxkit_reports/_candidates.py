"""Load and call a user's function."""

import importlib
import inspect
import operator
import os
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ._arrays import Array, Call, Function
from ._errors import UsageError, describe
from ._operations._case import REQUIRED_IN_ORDER
from ._operations._table import OPERATIONS


def load_candidate(spec: str) -> Function:
    """The module may be installed, lie in the working directory, or be named by its file's path."""
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise UsageError(f"--candidate must be module:function, got {spec!r}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        loaded = _load_file(Path(module).resolve()) if module.endswith(".py") else importlib.import_module(module)
        function = operator.attrgetter(name)(loaded)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load the candidate {spec!r}: {describe(error)}") from error
    if not callable(function):
        raise UsageError(f"the candidate {spec!r} is a {type(function).__name__}, not a function")
    return function


@cache
def _load_file(path: Path) -> ModuleType:
    """By its path, since its bare name may belong to another module. It may import the files beside it."""
    sys.path.insert(0, str(path.parent))
    # Numba's cache records the module's name, so the file keeps its own where it can.
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    loader = SourceFileLoader(path.stem if is_free else "_candidate", str(path))
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def check_takes_candidates(op: str) -> None:
    if op not in OPERATIONS:
        raise ValueError(f"op must be one of {', '.join(OPERATIONS)}; got {op!r}")


class Candidate:
    """A user's function behind softmaxkit's signature, wherever it takes `out` and the required options."""

    def __init__(self, function: Function, op: str) -> None:
        self._function, self._op = function, op
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # compiled functions may have no signature
            parameters = []
        self.keywords = {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters if p.kind != p.POSITIONAL_ONLY}
        self._positions = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._result = OPERATIONS[op].verified.result
        # A compiled kernel seldom has defaults, so an option that it requires gets softmaxkit's.
        required = {p.name for p in parameters if p.default is p.empty} & self.keywords
        self._defaults = {name: value for name, value in OPERATIONS[op].defaults.items() if name in required}
        self._requires_out = bool(self._result) and any(p.name == "out" and p.default is p.empty for p in parameters)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.bind(args, options)()

    def arguments(self, args: Sequence[Any], options: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """What the function itself is called with."""
        return self._placed(args, options | self._new_out(args, options))

    def bind(self, args: Sequence[Any], options: dict[str, Any]) -> Call:
        """A call that returns the result. An `out` that the function requires is made once, here."""
        options = options | self._new_out(args, options)
        positional, named = self._placed(args, options)
        call = partial(self._function, *positional, **named)
        return (lambda: self._with_out(call(), options["out"])) if self._requires_out else call

    def _new_out(self, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Array]:
        result = self._result
        return {"out": result(*args, **options)} if result and self._requires_out and "out" not in options else {}

    def _placed(self, args: Sequence[Any], options: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args, options = list(args), self._defaults | options
        for name in (name for name in REQUIRED_IN_ORDER if name in options):
            # One that has another name goes by position, so those before it must too.
            is_next = name in self._positions[len(args) : len(args) + 1]
            if is_next or not self.keywords & {name, "**"}:
                args.append(options.pop(name))
        # By position where it can be, since a gufunc takes it no other way.
        if self._requires_out and "out" in self._positions[: len(args) + 1]:
            args.insert(self._positions.index("out"), options.pop("out"))
        return args, options

    def _with_out(self, returned: Any, out: Array) -> Any:
        """`out` is what counts, whatever was returned in its place. A gradient follows its loss."""
        if not self._op.endswith("_grad"):
            return out
        parts = returned if isinstance(returned, tuple) else (returned,)
        others = [part for part in parts if part is not None and np.shape(part) != out.shape]
        return (*others[:1], out, *others[1:])
