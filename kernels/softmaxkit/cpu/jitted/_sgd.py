"""The SGD update."""

from typing import Any

from ..._rules._forms import check_shape
from ..._rules._memory import check_separate, out_of_step
from ..._rules._options import check_momentum, step_options
from ..formulas import _sgd
from ..runtime._linking import linked
from ..runtime._pointers import call
from ..runtime._threads import alone
from ._arrays import check_output, deliver, dtype_of, keep, pointer_to, ready
from ._registration import Public, implement


def _specialise(kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, Any]:
    dtype = dtype_of("param", kinds["param"])
    dtype_of("grad", kinds["grad"])
    for name in ("param", "velocity"):
        check_output(name, kinds[name], dtype, kinds["param"].ndim)
    real, kernel = dtype.type, linked(_sgd, "update", dtype)

    def step_in_place(a: Any) -> None:
        step = step_options(a.lr, a.l2, a.momentum, a.nesterov)
        check_momentum(step, a.velocity)
        check_shape("grad", a.grad, a.param.shape)
        check_shape("velocity", a.velocity, a.param.shape)
        check_separate("velocity", a.velocity, "param", a.param)
        param, given, velocity = ready(a.param, real), ready(a.grad, real), ready(a.velocity, real)
        grad = given.copy() if out_of_step(param, given) or out_of_step(given, velocity) else given
        pointers = pointer_to(param, real), pointer_to(grad, real), pointer_to(velocity, real)
        call(kernel(), (_sgd.Work(alone(), param.size), pointers, step))
        keep(grad)
        deliver(param, a.param)
        deliver(velocity, a.velocity)

    return step_in_place, None


def update(function: Public) -> Public:
    return implement(function, _specialise, {})
