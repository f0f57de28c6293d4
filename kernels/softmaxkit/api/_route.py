"""The one route from a public function to a back end.

A call's arrays are reduced to their forms. A planner applies the rules to those, and asks the back end for a plan.
That is kept, since making it takes longer than a small kernel does.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np
from numpy import ndarray

from .._calls import Backend, Form, LossForm, Plan
from .._rules._memory import writes_safely
from .._rules._options import CONSTANTS, LossOptions, limits_of, loss_options
from ..cpu import _backend as cpu
from ._sparse import checked_csr

_PLANS = 1024
_UNSEEN, _KINDS = (object(),), (type, np.dtype)
# NumPy's flag for C order, with which the strides say nothing more.
_CONTIGUOUS = 1
# These are small, so they may be on the host when the rest are on a GPU.
_UPLOADED = ("weight", "order")

Route = Callable[[tuple[Any, ...], tuple[Any, ...], Any], Any]


def _tree() -> Any:
    return defaultdict(_tree)


def _is_constant(values: tuple[Any, ...]) -> bool:
    return all(_is_constant(v) if type(v) is tuple else type(v) in CONSTANTS or isinstance(v, _KINDS) for v in values)


def route(*marked: str) -> Callable[[Callable[..., Plan]], Route]:
    """Turn `planner(backend, *forms, *switches)` into `call(arrays, switches, values)`, for arrays with these names.

    A name is marked ? if its array may be None, and ! if that is written in place. `switches` are the few things
    that choose kernels. `values` go to the plan when it runs.
    """
    names = [name.rstrip("?!") for name in marked]
    optional, written = ({name.rstrip("?!") for name in marked if mark in name} for mark in "?!")

    def decorate(planner: Callable[..., Plan]) -> Route:
        # `index` leads to the same plans in a fraction of the time, for arrays that the back end takes as they are.
        planned, index = functools.lru_cache(_PLANS, typed=True)(planner), _tree()
        misses = 0

        def call(arrays: tuple[Any, ...], switches: tuple[Any, ...], values: Any) -> Any:
            try:
                node = index[switches]
            except TypeError:
                return admit_and_run(arrays, switches, values, {})
            for array in arrays:
                if array is None:
                    node = node[None]
                elif type(array) is ndarray:
                    flags = array.flags.num
                    node = node[flags][array.dtype][array.shape]
                    node = node if flags & _CONTIGUOUS else node[array.strides]
                else:
                    return admit_and_run(arrays, switches, values, {})
            return node["plan"](arrays, values) if node else admit_and_run(arrays, switches, values, node)

        def admit_and_run(given: tuple[Any, ...], switches: tuple[Any, ...], values: Any, node: Any) -> Any:
            nonlocal misses
            if not (misses := (misses + 1) % _PLANS):
                index.clear()
            backend, arrays, forms = _admit(dict(zip(names, given, strict=True)), optional, written)
            if _is_constant(switches):
                node["plan"] = plan = planned(backend, *forms, *switches)
            else:
                plan = planner(backend, *forms, *switches)
            result = plan(arrays, values)
            if "out" not in names or given[position := names.index("out")] is None:
                return result
            # The caller gets back the `out` that was passed, whatever its class.
            admitted, out = arrays[position], given[position]
            if type(result) is tuple:
                return tuple(out if each is admitted else each for each in result)
            return out if result is admitted else result

        return call

    return decorate


def by_options(form: LossForm, planner: Callable[[LossForm], Plan]) -> Plan:
    """A plan for any options of a loss. It checks them, and runs the plan for those that are on."""
    planned = functools.cache(lambda reduction, on: planner(form._replace(reduction=reduction, on=on)))
    limits = limits_of(form.dtype)
    latest: Any = _UNSEEN, None, None

    def run(arrays: Any, given: LossOptions) -> Any:
        nonlocal latest
        seen, plan, options = latest
        # A loop seldom changes its options, and checking them takes a quarter of a small call.
        if False in map(is_, given, seen):
            options, on, are_constant = loss_options(given, limits, form.against)
            plan = planned(options.reduction, on)
            latest = given if are_constant else _UNSEEN, plan, options
        return plan(arrays, options)

    return run


def into_out(plan: Plan, backend: Backend, forms: Any, result: int | None = None) -> Plan:
    """Let a plan of `(source, other, out, ...)` take any `out`. It returns that, or a pair with it at `result`."""
    _, other, out, *rest = forms
    if out is None:
        return plan
    direct = out.contiguous and out.dtype.isnative
    # Arrays that own their memory overlap only if they are one array, which the source may be.
    alike = any(each and (each.shape, each.dtype) == (out.shape, out.dtype) for each in (other, *rest))
    if direct and not alike and all(each.owns_memory for each in forms if each):
        return plan

    def run(arrays: Any, values: Any) -> Any:
        if direct and writes_safely(arrays[2], arrays[0], arrays[1], arrays[3], arrays[-1]):
            return plan(arrays, values)
        results = plan((*arrays[:2], None, *arrays[3:]), values)
        if result is None:
            return backend.fill(arrays[2], results)
        return tuple(backend.fill(arrays[2], each) if i == result else each for i, each in enumerate(results))

    return run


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


def _admit(given: dict[str, Any], optional: set[str], written: set[str]) -> tuple[Any, Any, list[Any]]:
    """The back end for these arguments, each as that takes it, and their forms."""
    on_gpu = [name for name, value in given.items() if value is not None and _on_gpu(value)]
    backend, arrays, forms = cuda_backend() if on_gpu else cpu, [], []
    for name, value in given.items():
        if value is None and name in optional:
            array = form = None
        elif on_gpu and (hasattr(value, "tocsr") or "sparse" in str(getattr(value, "layout", ""))):
            raise TypeError(f"{name} is sparse, and the GPU kernels take dense arrays only; use the CPU, or densify it")
        elif name in on_gpu:
            array, form = backend.admit(name, value)
        elif on_gpu and name not in _UPLOADED:
            raise TypeError(f"{name} is on the host, but {on_gpu[0]} is on a GPU; move all arrays to the same device")
        elif name == "X" and hasattr(value, "tocsr"):
            array = checked_csr(value)
            form = Form(array.shape, None, array.values.dtype, False)
        else:
            array = _host_array(name, value, name in written)
            # Asking a result of np.broadcast_arrays whether it is writable warns.
            form = Form(array.shape, array.strides, array.dtype, name in written and array.flags.writeable)
            form = form._replace(owns_memory=array.flags.owndata)
        arrays.append(array)
        forms.append(form)
    return backend, tuple(arrays), forms


def _host_array(name: str, value: Any, written: bool) -> Any:
    if written and not isinstance(value, ndarray):
        raise TypeError(f"{name} is written in place, so it must be a NumPy array, not {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it first (a logit of -inf masks its class)")
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix; convert it with .toarray()")
    return np.asarray(value)
