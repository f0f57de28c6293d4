"""An epoch of mini-batch SGD."""

from itertools import combinations
from typing import Any

from .._calls import Backend, Plan
from .._rules._forms import check_order, check_shape, check_trained_model, check_writable, loss_form
from .._rules._memory import check_separate
from .._rules._options import DEFAULT, LossOptions, StepOptions, integer, step_options
from ._route import by_options, route

__all__ = ["sgd_epoch"]

_PAIR = "velocity must be the pair (vW, vb), with vb None only if b is"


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
