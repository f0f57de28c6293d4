"""softmax and the other functions of a row of logits."""

import functools
from typing import Any

from .._calls import Backend, Plan, RowCall
from .._dtypes import compute_dtype, result_dtype
from .._operations import ROW_OPERATIONS, RowOperation
from .._rules._forms import check_mask, check_real, check_shape, check_writable
from .._rules._options import DEFAULT, Axis, class_axes, factor, limits_of
from ..cpu import jitted
from ._route import into_out, route

__all__ = ["entropy", "log_softmax", "log_softmax_backward", "logsumexp", "softmax", "softmax_backward"]

_ONE = DEFAULT.temperature


@jitted.along_rows
def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    out: Any = None,
    temperature: float = _ONE,
    where: Any = None,
    return_logsumexp: bool = False,
) -> Any:
    """Probabilities `exp(x) / sum(exp(x))` along `axis`, to 8 ULP.

    `axis` is an int, a tuple, or None for all elements. `out` may be `x` itself. The logits are divided by
    `temperature`. A logit of -inf masks its class, and so does False in `where`, which broadcasts to `x`.
    With `return_logsumexp` the result is `(p, logsumexp)`, from the same pass.

    >>> softmax(np.array([0.0, -np.inf, np.log(3)]))
    array([0.25, 0.  , 0.75])
    """
    call = _ROUTES["softmax_and_logsumexp" if return_logsumexp else "softmax"]
    return call((x, None, out, where), (axis, type(axis), temperature is _ONE), temperature)


@jitted.along_rows
def log_softmax(x: Any, axis: Axis = -1, *, out: Any = None, temperature: float = _ONE, where: Any = None) -> Any:
    """`log(softmax(x))` along `axis`, to 8 ULP even where the result is nearly 0.

    >>> print(f"{log_softmax([0.0, -50.0])[0]:.4e}")
    -1.9287e-22
    """
    return _ROUTES["log_softmax"]((x, None, out, where), (axis, type(axis), temperature is _ONE), temperature)


@jitted.along_rows
def logsumexp(x: Any, axis: Axis = -1, *, keepdims: bool = False, temperature: float = _ONE, where: Any = None) -> Any:
    """`log(sum(exp(x / temperature)))` along `axis`, without overflow.

    >>> logsumexp([[1000.0, 1000.0], [0.0, -np.inf]])
    array([1000.69314718,    0.        ])
    """
    return _ROUTES["logsumexp"]((x, None, None, where), (axis, type(axis), temperature is _ONE, keepdims), temperature)


@jitted.along_rows
def entropy(x: Any, axis: Axis = -1, *, keepdims: bool = False, temperature: float = _ONE, where: Any = None) -> Any:
    """The entropy of `softmax(x)` along `axis`, in nats.

    >>> entropy([[0.0, 0.0], [5.0, -np.inf]])
    array([0.69314718, 0.        ])
    """
    return _ROUTES["entropy"]((x, None, None, where), (axis, type(axis), temperature is _ONE, keepdims), temperature)


@jitted.along_rows
def softmax_backward(p: Any, upstream: Any, axis: Axis = -1, *, out: Any = None, temperature: float = _ONE) -> Any:
    """The gradient with respect to `x`, given `p = softmax(x)` and the gradient `upstream` with respect to `p`.

    >>> softmax_backward([0.5, 0.5], [1.0, 0.0])
    array([ 0.25, -0.25])
    """
    return _ROUTES["softmax_backward"]((p, upstream, out, None), (axis, type(axis), temperature is _ONE), temperature)


@jitted.along_rows
def log_softmax_backward(
    log_p: Any, upstream: Any, axis: Axis = -1, *, out: Any = None, temperature: float = _ONE
) -> Any:
    """The gradient with respect to `x`, given `log_p = log_softmax(x)` and the gradient `upstream` with respect to it.

    >>> log_softmax_backward(np.log([0.5, 0.5]), [1.0, 0.0])
    array([ 0.5, -0.5])
    """
    return _ROUTES["log_softmax_backward"](
        (log_p, upstream, out, None), (axis, type(axis), temperature is _ONE), temperature
    )


def gradient_from_logits(
    name: str, x: Any, upstream: Any, axis: Axis = -1, *, out: Any = None, temperature: float, where: Any = None
) -> Any:
    """That of softmax or log_softmax, for a caller who has not kept the result, or only its first 16 bits."""
    return _ROUTES[f"{name}_gradient"]((x, upstream, out, where), (axis, type(axis), False), temperature)


def _planner(operation: RowOperation, backend: Backend, *forms_and_switches: Any) -> Plan:
    x, upstream, out, where, axis, _, is_default, *keepdims = forms_and_switches
    check_real(**dict(zip(operation.inputs, (x, upstream), strict=False)))
    check_shape(operation.inputs[-1], upstream, x.shape)
    check_writable("out", out, result_dtype(x.dtype))
    check_shape("out", out, x.shape)
    check_mask(where, x.shape)
    axes, limits = class_axes(axis, len(x.shape)), limits_of(compute_dtype(x.dtype))
    reduced = tuple(1 if i in axes else length for i, length in enumerate(x.shape) if any(keepdims) or i not in axes)

    @functools.cache
    def planned(tempered: bool) -> Plan:
        call = RowCall(operation, x, upstream, where, axes, reduced, tempered, out is not None)
        return into_out(backend.along_rows(call), backend, (x, upstream, out, where), 0 if operation.per_row else None)

    def run(arrays: Any, given: Any) -> Any:
        temperature = factor("temperature", given, limits)
        return planned(temperature != 1)(arrays, temperature)

    return planned(False) if is_default else run


_ROUTES = {
    name: route(*(*operation.inputs, "upstream?")[:2], "out?!", "where?")(functools.partial(_planner, operation))
    for name, operation in ROW_OPERATIONS.items()
}
