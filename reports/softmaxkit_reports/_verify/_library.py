"""Verify softmaxkit's own functions, on the CPU or a GPU."""

from functools import partial
from typing import Any

import numba
import numpy as np

from .._arrays import Function
from .._operations._table import OPERATIONS
from .._results._records import Effort
from ._outcome import Verification
from ._run import STRICT_ULP, run_cases

_GPU_ULP = 16


def verify_kernel(op: str, dtype: str, level: str, effort: Effort, backend: str) -> Verification:
    function = OPERATIONS[op].kernel
    if op.startswith(("cross_entropy", "kl_divergence")):
        # The contract bounds each row's loss, which a mean would hide.
        function = partial(function, reduction="none")
    cases = OPERATIONS[op].cases(dtype, effort)
    if backend == "cpu":
        return run_cases(function, op, dtype, level, cases, STRICT_ULP)
    few = effort == Effort.QUICK and getattr(numba.config, "ENABLE_CUDASIM", False)
    # A copy to the device does not keep a layout, and the GPU takes no sparse matrix.
    cases = (c for c in cases if c.layout == "C order" and not hasattr(c.args[0], "tocsr") and (c.smoke or not few))
    return run_cases(partial(_call_on_gpu, function), op, dtype, level, cases, _GPU_ULP)


def _call_on_gpu(function: Function, *args: Any, **options: Any) -> Any:
    """Call with device copies of the arrays. Then copy all of them back, so that every change is seen."""
    from softmaxkit.api import to_device, to_host

    hosts = {id(value): value for value in (*args, *options.values()) if isinstance(value, np.ndarray)}
    devices = {key: to_device(host) for key, host in hosts.items()}
    result = function(
        *(devices.get(id(arg), arg) for arg in args),
        **{name: devices.get(id(value), value) for name, value in options.items()},
    )
    for key, host in hosts.items():
        host[...] = to_host(devices[key])
    originals = {id(devices[key]): host for key, host in hosts.items()}
    parts = result if isinstance(result, tuple) else (result,)
    return tuple(originals[id(part)] if id(part) in originals else to_host(part) for part in parts if part is not None)
