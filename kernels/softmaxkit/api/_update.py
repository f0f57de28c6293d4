"""The SGD update, of an array or a list of them."""

import functools
import re
from typing import Any

from numpy import ndarray

from .._calls import Backend, Form, Plan
from .._rules._forms import check_real, check_shape, check_writable
from .._rules._memory import check_separate, out_of_step, overlapping_pairs
from .._rules._options import StepOptions, check_momentum, step_options
from .._rules._shared import refuse
from ..cpu import _backend as cpu
from ..cpu import jitted
from ..cpu.runtime._headers import are_plain
from ._route import route

__all__ = ["sgd_update"]

_NAMES = "param", "grad", "velocity"
_routed = route("param!", "grad", "velocity?!")
_latest = StepOptions(0.0, 0.0, 0.0, False)


@jitted.update
def sgd_update(
    param: Any,
    grad: Any,
    *,
    lr: float,
    l2: float = 0.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    velocity: Any = None,
) -> None:
    """One step on `param` in place, as `torch.optim.SGD` takes it with `weight_decay=l2`.

    Momentum needs `velocity`: an array like `param` that starts at zero and is updated in place.
    Each of the three may be a list of arrays, which are all checked before any is written.

    >>> w = np.array([1.0, 2.0])
    >>> sgd_update(w, np.array([2.0, -2.0]), lr=0.5)
    >>> w
    array([0., 3.])
    """
    global _latest
    # A float passes its rule as the same object, and checking again would take a third of a small call.
    rate, decay, kept, looks_ahead = step = _latest
    if not (lr is rate and l2 is decay and momentum is kept and nesterov is looks_ahead):
        step = _latest = step_options(lr, l2, momentum, nesterov)
    if velocity is None:
        check_momentum(step, velocity)
    on_host = type(param) is type(grad) is ndarray and (velocity is None or type(velocity) is ndarray)
    if on_host and are_plain().entry(param, grad, velocity, n_bytes := param.nbytes):
        return _of_vectors(param.dtype, n_bytes, velocity is None)((param, grad, velocity), step)
    if isinstance(param, list | tuple):
        return _update_each(param, grad, velocity, step)
    return _update((param, grad, velocity), (), step)


def _planned(backend: Backend, param: Form, grad: Form, velocity: Form | None) -> Plan:
    check_writable("param", param)
    check_real(grad=grad)
    check_shape("grad", grad, param.shape)
    check_writable("velocity", velocity, param.dtype)
    check_shape("velocity", velocity, param.shape)
    return backend.update(param, grad, velocity)


@functools.lru_cache(1024)
def _of_vectors(dtype: Any, n_bytes: int, lacks_velocity: bool) -> Plan:
    vector = Form((n_bytes // max(dtype.itemsize, 1),), (dtype.itemsize,), dtype, True)
    return _planned(cpu, vector, vector, None if lacks_velocity else vector)


@_routed
def _update(backend: Backend, *forms: Any) -> Plan:
    plan = _planned(backend, *forms)

    def update(arrays: Any, step: StepOptions) -> None:
        param, grad, velocity = arrays
        check_separate("velocity", velocity, "param", param)
        clashes = out_of_step(param, grad) or (velocity is not None and out_of_step(velocity, grad))
        plan((param, backend.copy_of(grad), velocity) if clashes else arrays, step)

    return update


@_routed
def _checked(backend: Backend, *forms: Any) -> Plan:
    """This gives the plan and the arrays for it, and runs nothing."""
    plan = _planned(backend, *forms)
    return lambda arrays, _: (plan, arrays)


def _update_each(params: Any, grads: Any, velocities: Any, step: StepOptions) -> None:
    lists = params, grads, [None] * len(params) if velocities is None else velocities
    for name, given in zip(_NAMES, lists, strict=True):
        if not isinstance(given, list | tuple):
            raise TypeError(f"param is a list of arrays, so {name} must be one too, not {type(given).__name__}")
        if len(given) != len(params):
            lone = f"{name if len(given) > len(params) else 'param'}[{min(len(given), len(params))}]"
            refuse("param has {} arrays and {} has {}, so {} has no partner", len(params), name, len(given), lone)
    checked = []
    try:
        for arrays in zip(*lists, strict=True):
            if arrays[2] is None and step.momentum:
                refuse("velocity is None, and momentum needs an array for each parameter")
            checked.append(_checked(arrays, (), None))
    except (TypeError, ValueError) as error:
        raise type(error)(re.sub(r"^(param|grad|velocity)\b", rf"\1[{len(checked)}]", str(error))) from None
    _check_apart([array for _, arrays in checked for array in arrays])
    for plan, arrays in checked:
        plan(arrays, step)


def _check_apart(arrays: list[Any]) -> None:
    """For each position's three arrays in turn. Only gradients, which are not written, may share memory."""
    extents = [(0, 0) if a is None else cpu.extent(a) if type(a) is ndarray else a.extent() for a in arrays]
    for i, j in overlapping_pairs(extents):
        if not i % 3 == j % 3 == 1:
            check_separate(f"{_NAMES[j % 3]}[{j // 3}]", arrays[j], f"{_NAMES[i % 3]}[{i // 3}]", arrays[i])
