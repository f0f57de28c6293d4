"""Load and call a user's function."""

import os
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._errors import UsageError, describe
from ._workloads import Array, Call, Inputs


def load_candidate(spec: str) -> Callable[..., Any]:
    """The module may be installed, lie in the working directory, or be named by its file's path."""
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise UsageError(f"--candidate must be module:function, got {spec!r}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        if module.endswith(".py"):
            folder, file = os.path.split(os.path.abspath(module))
            sys.path.insert(0, folder)
            module = file.removesuffix(".py")
        function = pkgutil.resolve_name(f"{module}:{name}")
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load the candidate {spec!r}: {describe(error)}") from error
    if not callable(function):
        raise UsageError(f"the candidate {spec!r} is a {type(function).__name__}, not a function")
    return function


def candidate_call(function: Callable[..., Any], inputs: Inputs) -> Call:
    """A call to be timed: positional arguments only, and the candidate's own copies of them."""
    args = [np.copy(arg) for arg in inputs.args]
    if not inputs.updated:
        return partial(function, *args)
    return lambda: updated_param(function(*args, inputs.kwargs["lr"]), args[0])


def updated_param(result: Any, param: Array) -> Any:
    """An SGD update may change `param` in place and return None, or return the new values."""
    return param if result is None else result
