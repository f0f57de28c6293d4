"""The SGD update, and an epoch of it."""

from itertools import combinations
from typing import Any

from .._calls import Backend, Form, Plan
from .._rules._forms import check_order, check_real, check_shape, check_trained_model, check_writable, loss_form
from .._rules._memory import check_separate, out_of_step
from .._rules._options import DEFAULT, LossOptions, StepOptions, check_momentum, integer, step_options
from ..cpu import jitted
from ._route import by_options, route

__all__ = ["sgd_epoch", "sgd_update"]

_PAIR = "velocity must be the pair (vW, vb), with vb None only if b is"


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

    >>> w = np.array([1.0, 2.0])
    >>> sgd_update(w, np.array([2.0, -2.0]), lr=0.5)
    >>> w
    array([0., 3.])
    """
    step = step_options(lr, l2, momentum, nesterov)
    check_momentum(step, velocity)
    _update((param, grad, velocity), (), step)


def sgd_epoch(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    lr: float,
    batch_size: int = 1,
    order: Any = None,
    l2: float = 0.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    velocity: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    label_smoothing: float = DEFAULT.label_smoothing,
) -> Any:
    """Step `W` and `b` in place on each batch of rows in `order`, the last short one too.

    Returns the mean of the rows' losses, each taken before its step and without the penalty. `velocity` is
    the pair `(vW, vb)` that carries momentum from one epoch to the next. If a batch's loss is not finite,
    `FloatingPointError` is raised and the parameters are as the step before left them.

    >>> W = np.zeros((2, 1))
    >>> loss = sgd_epoch([[1.0], [-1.0]], W, None, [0, 1], lr=1.0, batch_size=2)
    >>> W
    array([[ 0.5],
           [-0.5]])
    """
    step = step_options(lr, l2, momentum, nesterov)
    if velocity is None:
        velocity = None, None
    elif not (isinstance(velocity, tuple | list) and len(velocity) == 2) or velocity[0] is None:
        raise TypeError(_PAIR)
    arrays = X, W, b, target, weight, sample_weight, order, velocity[0], None if b is None else velocity[1]
    return _epoch(arrays, (), (LossOptions(label_smoothing=label_smoothing), step, batch_size))


@route("param!", "grad", "velocity?!")
def _update(backend: Backend, param: Form, grad: Form, velocity: Form | None) -> Plan:
    check_writable("param", param)
    check_real(grad=grad)
    check_shape("grad", grad, param.shape)
    check_writable("velocity", velocity, param.dtype)
    check_shape("velocity", velocity, param.shape)
    plan = backend.update(param, grad, velocity)

    def update(arrays: Any, step: StepOptions) -> None:
        param, grad, velocity = arrays
        check_separate("velocity", velocity, "param", param)
        clashes = out_of_step(param, grad) or (velocity is not None and out_of_step(velocity, grad))
        plan((param, backend.copy_of(grad), velocity) if clashes else arrays, step)

    return update


@route("X", "W!", "b?!", "target", "weight?", "sample_weight?", "order?", "velocity[0]?!", "velocity[1]?!")
def _epoch(backend: Backend, *forms: Any) -> Plan:
    X, W, b, target, weight, sample_weight, order, vW, vb = forms
    for name, form, like in (("W", W, None), ("b", b, None), ("velocity[0]", vW, W.dtype), ("velocity[1]", vb, None)):
        check_writable(name, form, like)
    scores = check_trained_model(X, W, b)
    if vW and b and not vb:
        raise TypeError(_PAIR)
    check_shape("velocity[0]", vW, W.shape)
    check_shape("velocity[1]", vb, W.shape[:1])
    check_order(order)
    plan = by_options(loss_form(scores, target, weight, sample_weight), lambda form: backend.epoch(X, W, form))
    places = [("X", 0), ("W", 1), ("b", 2), ("velocity[0]", 7), ("velocity[1]", 8)]
    pairs = list(combinations([place for place in places if forms[place[1]]], 2))

    def epoch(arrays: Any, values: tuple[LossOptions, StepOptions, int]) -> Any:
        for (other_name, other), (name, own) in pairs:
            check_separate(name, arrays[own], other_name, arrays[other])
        return plan((*arrays, values[1], integer("batch_size", values[2], 1)), values[0])

    return epoch
