"""The one route from a public function to a back end.

A call's arrays are reduced to their forms. A plan, made from those and the options, applies the rules and asks
the back end for a function of the arrays. It is remembered, since making it takes longer than a small kernel does.
"""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from .._calls import Backend, Form, Run
from ..cpu import _backend as cpu
from ..cpu.launch._fingerprint import fingerprinter
from .rules._entries import FINDINGS, error_for
from .rules._memory import writes_safely
from .rules._sparse import checked_csr

_PLANS = 1024
# An option of another type may change after it is remembered, as a tensor does.
_CONSTANTS = (type(None), int, float, str, type, np.generic, np.dtype)
# These are small, so they may be on the host when the rest are on a GPU.
_UPLOADED = ("weight", "order")


def route(*marked: str) -> Callable[[Callable[..., Run]], Run]:
    """Turn `plan(backend, *forms, *options)` into `call(arguments, options)`, for arrays with these names.

    A name is marked ? if its array may be None, and ! if that is written in place. The plan's function takes the
    `arguments`: those arrays, and then anything that changes too often to plan for.
    """
    names = [name.rstrip("?!") for name in marked]
    optional, written = ({name.rstrip("?!") for name in marked if mark in name} for mark in "?!")

    def decorate(plan: Callable[..., Run]) -> Run:
        remembered = functools.lru_cache(maxsize=_PLANS, typed=True)(plan)
        # An index of those plans that needs no forms, for arguments that the back end takes as they are.
        by_fingerprint: dict[int, tuple[Run, Any]] = {}

        def fingerprint(arguments: tuple[Any, ...], options: tuple[Any, ...]) -> int:
            """Until a plan is indexed, nothing need be compiled."""
            return 0

        def admit_and_run(given: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
            nonlocal fingerprint
            backend, arrays, forms = _admit(dict(zip(names, given, strict=False)), optional, written)
            constant = all(isinstance(each, _CONSTANTS) for each in options)
            run = (remembered if constant else plan)(backend, *forms, *options)
            if constant and all(map(operator.is_, arrays, given)):
                fingerprint = fingerprinter(len(names))  # type: ignore[assignment]
                if len(by_fingerprint) >= _PLANS:
                    by_fingerprint.clear()
                by_fingerprint[fingerprint(given, options)] = run, (forms, options)
            result = run(*arrays, *given[len(names) :])
            if "out" not in names or given[position := names.index("out")] is None:
                return result
            # The caller gets back the `out` that was passed, whatever its class.
            admitted, out = arrays[position], given[position]
            if type(result) is tuple:
                return tuple(out if each is admitted else each for each in result)
            return out if result is admitted else result

        def call(arguments: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
            known = by_fingerprint.get(fingerprint(arguments, options))
            try:
                return known[0](*arguments) if known else admit_and_run(arguments, options)
            except FINDINGS as finding:
                raise error_for(finding) from None

        return call

    return decorate


def into_out(run: Run, backend: Backend, out: Form | None, result: int | None = None) -> Run:
    """Let `run(source, other, out, ...)` take any `out`. It returns that, or a pair with it at index `result`."""
    if out is None:
        return run
    direct = out.contiguous and out.dtype.isnative

    def run_into(*arrays: Any) -> Any:
        out = arrays[2]
        if direct and writes_safely(out, arrays[0], arrays[1], arrays[3], arrays[-1]):
            return run(*arrays)
        results = run(*arrays[:2], None, *arrays[3:])
        if result is None:
            return backend.fill(out, results)
        return tuple(backend.fill(out, each) if i == result else each for i, each in enumerate(results))

    return run_into


def depth_of_caller() -> int:
    """The `stacklevel` at which a warning names the code that called the library."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, depth = frame.f_back, depth + 1
    return depth


def cuda_backend() -> Any:
    """Imported on first use, since it loads CUDA."""
    from ..cuda import _backend

    return _backend


def _on_gpu(array: Any) -> bool:
    # A tensor that needs gradients raises when asked for its interface, so ask torch's own flag first.
    # The simulator's arrays have only the last mark.
    return type(array) is not ndarray and (
        getattr(array, "is_cuda", False) is True
        or hasattr(array, "__cuda_array_interface__")
        or hasattr(array, "__cuda_ndarray__")
    )


def _admit(given: dict[str, Any], optional: set[str], written: set[str]) -> tuple[Any, list[Any], list[Any]]:
    """The back end for these arguments, each as that takes it, and their forms."""
    on_gpu = [name for name, value in given.items() if value is not None and _on_gpu(value)]
    backend, arrays, forms = cuda_backend() if on_gpu else cpu, [], []
    for name, value in given.items():
        if value is None and name in optional:
            array = form = None
        elif on_gpu and (hasattr(value, "tocsr") or "sparse" in str(getattr(value, "layout", ""))):
            raise TypeError(
                f"{name} is sparse, and the GPU kernels take dense arrays only; use the CPU, or make it dense"
            )
        elif name in on_gpu:
            array, form = backend.admit(name, value)
        elif on_gpu and name not in _UPLOADED:
            raise TypeError(
                f"{name} is on the host, but {on_gpu[0]} is on a GPU; move all the arrays to the same device"
            )
        elif name == "X" and hasattr(value, "tocsr"):
            array = checked_csr(value)
            form = Form(array.shape, None, array.values.dtype, False)
        else:
            array = _host_array(name, value, name in written)
            # Asking a result of np.broadcast_arrays whether it is writable warns.
            form = Form(array.shape, array.strides, array.dtype, name in written and array.flags.writeable)
        arrays.append(array)
        forms.append(form)
    return backend, arrays, forms


def _host_array(name: str, value: Any, written: bool) -> Any:
    if written and not isinstance(value, ndarray):
        raise TypeError(f"{name} is written in place, so it must be a NumPy array, not {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it first (a logit of -inf masks its class)")
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix; convert it with .toarray()")
    return np.asarray(value)
