"""Load and call a user's function."""

import importlib
import inspect
import operator
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ._errors import UsageError, describe
from ._operations._table import OPERATIONS
from ._operations._workloads import Call, Inputs


def load_candidate(spec: str) -> Callable[..., Any]:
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
    if op not in OPERATIONS or not OPERATIONS[op].verified.candidates:
        choices = ", ".join(name for name, operation in OPERATIONS.items() if operation.verified.candidates)
        raise ValueError(f"op must be one of {choices}; got {op!r}")


def keywords(function: Callable[..., Any]) -> set[str]:
    """The parameters that a function names."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # compiled functions may have no signature
        return set()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY}


def taking_lr(update: Callable[..., Any]) -> Callable[..., Any]:
    """An SGD update that takes `lr` by name, whether the user's takes it by name or as its third argument."""
    if keywords(update) & {"lr", "**"}:
        return update
    return lambda param, grad, lr, **options: update(param, grad, lr, **options)


def candidate_call(function: Callable[..., Any], inputs: Inputs) -> Call:
    """A call to be timed, on the candidate's own copies of the arguments."""
    args = [np.copy(arg) for arg in inputs.args]
    if not inputs.updated:
        return partial(function, *args)
    update = partial(taking_lr(function), *args, lr=inputs.kwargs["lr"])
    return lambda: args[0] if (result := update()) is None else result
