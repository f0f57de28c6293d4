"""The SGD update, and an epoch of it."""

from itertools import combinations
from typing import Any

from .._calls import MEAN, Backend, EpochCall, Form, Run, StepOptions, UpdateCall
from .._dtypes import compute_dtype
from ._route import route
from .rules._forms import check_model, check_order, check_real, check_shape, check_writable, objective_of
from .rules._memory import check_separate, out_of_step
from .rules._options import check_momentum, integer, limits_of, loss_options, step_options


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
    _update((param, grad, velocity, step), ())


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
    label_smoothing: float = 0.0,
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
    return _epoch((*arrays, step), (batch_size, label_smoothing))


_PAIR = "velocity must be the pair (vW, vb), with vb None only if b is"


@route("param!", "grad", "velocity?!")
def _update(backend: Backend, param: Form, grad: Form, velocity: Form | None) -> Run:
    check_writable("param", param)
    check_real(grad=grad)
    check_shape("grad", grad, param.shape)
    check_writable("velocity", velocity, param.dtype)
    check_shape("velocity", velocity, param.shape)
    run = backend.update(UpdateCall(param, grad, velocity))

    def update(param: Any, grad: Any, velocity: Any, step: StepOptions) -> None:
        if velocity is not None:
            check_separate("velocity", velocity, "param", param)
        clashes = out_of_step(param, grad) or (velocity is not None and out_of_step(velocity, grad))
        run(param, backend.copy_of(grad) if clashes else grad, velocity, step)

    return update


@route("X", "W!", "b?!", "target", "weight?", "sample_weight?", "order?", "velocity[0]?!", "velocity[1]?!")
def _epoch(
    backend: Backend,
    X: Form,
    W: Form,
    b: Form | None,
    target: Form,
    weight: Form | None,
    sample_weight: Form | None,
    order: Form | None,
    vW: Form | None,
    vb: Form | None,
    batch_size: int,
    label_smoothing: float,
) -> Run:
    for name, form, like in (("W", W, None), ("b", b, None), ("velocity[0]", vW, W.dtype), ("velocity[1]", vb, None)):
        check_writable(name, form, like)
    shape, dtype = check_model(X, W, b), compute_dtype(W.dtype)
    if vW and b and not vb:
        raise TypeError(_PAIR)
    check_shape("velocity[0]", vW, W.shape)
    check_shape("velocity[1]", vb, W.shape[:1])
    check_order(order)
    options = loss_options(limits_of(dtype), MEAN, label_smoothing=label_smoothing)
    objective = objective_of(shape, dtype, target, weight, sample_weight, options)
    run = backend.epoch(EpochCall(X, W, objective, integer("batch_size", batch_size, 1)))
    places = [("X", 0, X), ("W", 1, W), ("b", 2, b), ("velocity[0]", 7, vW), ("velocity[1]", 8, vb)]
    pairs = list(combinations([place[:2] for place in places if place[2]], 2))

    def epoch(*arguments: Any) -> Any:
        for (other_name, other), (name, own) in pairs:
            check_separate(name, arguments[own], other_name, arguments[other])
        return run(*arguments)

    return epoch
