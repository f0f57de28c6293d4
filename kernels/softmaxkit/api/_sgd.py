"""The SGD update, and an epoch of it."""

from typing import Any

import numpy as np

from ..cpu import _tuning
from ..cpu.formulas import _sgd as cpu
from ..cpu.runtime._threads import parts_for, run
from ._arrays import (
    Array,
    check_shape,
    compute_dtype,
    fits,
    is_plain,
    is_ready,
    may_overlap,
    overlaps_out_of_step,
    real_array,
    writable,
    writable_like,
)
from ._devices import gpu, on_gpu
from ._options import StepOptions, step_options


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

    >>> w = np.array([1.0, 2.0])
    >>> sgd_update(w, np.array([2.0, -2.0]), lr=0.5)
    >>> w
    array([0., 3.])
    """
    step = step_options(lr, l2, momentum, nesterov)
    if step.momentum and velocity is None:
        raise ValueError("momentum needs velocity, an array like param that starts at zero and is kept between steps")
    if velocity is None and is_plain(grad) and fits(param, grad):
        return _launch(param, grad, None, step)
    if on_gpu(param, grad, velocity):
        return gpu().sgd_update(param, grad, velocity, step)
    param, grad = writable("param", param), real_array("grad", grad)
    check_shape("grad", grad, param.shape)
    arrays = [param]
    if velocity is not None:
        arrays.append(writable_like("velocity", velocity, param.shape, param.dtype))
        check_separate(param=param, velocity=arrays[1])
    dtype = compute_dtype(param.dtype)
    if not is_ready(grad, dtype) or any(overlaps_out_of_step(array, grad) for array in arrays):
        grad = grad.astype(dtype, order="C")
    ready = [np.asarray(array, dtype, order="C") for array in arrays]
    _launch(ready[0], grad, ready[-1], step)
    for array, updated in zip(arrays, ready, strict=True):
        if updated is not array:
            array[...] = updated
    return None


def _launch(param: Array, grad: Array, velocity: Array | None, step: StepOptions) -> None:
    parts = parts_for(3 * grad.nbytes / _tuning.STREAM_BYTES_PER_CYCLE, grad.size)
    run(cpu.update(grad.dtype).entry, parts, param, grad, velocity, step, grad.size)


def check_separate(**arrays: Array | None) -> None:
    """Refuse arrays that are all written in place but share elements."""
    given = [(name, array) for name, array in arrays.items() if array is not None]
    for i, (name, array) in enumerate(given):
        for other_name, other in given[:i]:
            if may_overlap(array, other) and np.shares_memory(array, other):
                raise ValueError(f"{name} shares memory with {other_name}")
