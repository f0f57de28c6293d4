"""The SGD update."""

from typing import Any

import numpy as np

from ...cpu.formulas import _sgd
from ...cpu.runtime._pointers import data_of
from ...cpu.runtime._threads import alone
from .._sgd import sgd_update
from ._arrays import (
    borrowed,
    check_shape,
    check_writable,
    deliver,
    helper,
    is_none,
    out_of_step,
    overlap,
    overloads,
    pointer_or_null,
    ready,
    real_type,
)


@overloads(sgd_update)
def _sgd_update_jitted(
    param: Any, grad: Any, lr: Any, l2: Any = 0.0, momentum: Any = 0.0, nesterov: Any = False, velocity: Any = None
) -> Any:
    real, has_velocity = real_type("param", param), not is_none(velocity)
    real_type("grad", grad)
    check_writable("param", param, real, param.ndim)
    if has_velocity:
        check_writable("velocity", velocity, real, param.ndim)
    kernel = _sgd.update(np.dtype(real)).function

    @helper
    def apply(param: Any, grad: Any, velocity: Any, step: Any) -> None:
        kernel(alone(), data_of(param), data_of(grad), pointer_or_null(velocity, real), step, param.size)

    def update(
        param: Any, grad: Any, lr: Any, l2: Any = 0.0, momentum: Any = 0.0, nesterov: Any = False, velocity: Any = None
    ) -> Any:
        if not (0 <= lr < np.inf and 0 <= l2 < np.inf and 0 <= momentum < np.inf):
            raise ValueError("lr, l2 and momentum must be finite and non-negative")
        if lr * l2 >= 2:
            raise ValueError("lr * l2 must be below 2")
        if (momentum and not has_velocity) or (nesterov and not momentum):
            raise ValueError("momentum needs a velocity array, and nesterov=True needs momentum")
        check_shape(grad, param.shape, "grad must have the shape of param")
        check_shape(velocity, param.shape, "velocity must have the shape of param")
        p, g, v = ready(borrowed(param), real), ready(borrowed(grad), real), ready(borrowed(velocity), real)
        if overlap(p, v):
            raise ValueError("velocity shares memory with param")
        step = np.float64(lr), np.float64(l2), np.float64(momentum), bool(nesterov)
        if out_of_step(p, g) or overlap(g, v):
            apply(p, g.copy(), v, step)
        else:
            apply(p, g, v, step)
        deliver(p, param)
        deliver(v, velocity)

    return update
