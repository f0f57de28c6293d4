"""softmax and the other functions of a row of logits."""

from typing import Any

from .._calls import Backend, Form, RowCall, Run
from .._dtypes import compute_dtype, result_dtype
from ._route import into_out, route
from .rules._forms import check_mask, check_real, check_shape, check_writable
from .rules._options import Axis, class_axes, factor, limits_of


def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    out: Any = None,
    temperature: float = 1.0,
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
    operation = "softmax_and_logsumexp" if return_logsumexp else "softmax"
    return _of_logits((x, None, out, where), (operation, axis, temperature))


def log_softmax(x: Any, axis: Axis = -1, *, out: Any = None, temperature: float = 1.0, where: Any = None) -> Any:
    """`log(softmax(x))` along `axis`, to 8 ULP even where the result is nearly 0.

    >>> print(f"{log_softmax([0.0, -50.0])[0]:.4e}")
    -1.9287e-22
    """
    return _of_logits((x, None, out, where), ("log_softmax", axis, temperature))


def logsumexp(x: Any, axis: Axis = -1, *, keepdims: bool = False, temperature: float = 1.0, where: Any = None) -> Any:
    """`log(sum(exp(x / temperature)))` along `axis`, without overflow.

    >>> logsumexp([[1000.0, 1000.0], [0.0, -np.inf]])
    array([1000.69314718,    0.        ])
    """
    return _of_logits((x, None, None, where), ("logsumexp", axis, temperature, keepdims))


def entropy(x: Any, axis: Axis = -1, *, keepdims: bool = False, temperature: float = 1.0, where: Any = None) -> Any:
    """The entropy of `softmax(x)` along `axis`, in nats.

    >>> entropy([[0.0, 0.0], [5.0, -np.inf]])
    array([0.69314718, 0.        ])
    """
    return _of_logits((x, None, None, where), ("entropy", axis, temperature, keepdims))


def softmax_backward(p: Any, upstream: Any, axis: Axis = -1, *, out: Any = None, temperature: float = 1.0) -> Any:
    """The gradient with respect to `x`, given `p = softmax(x)` and the gradient `upstream` with respect to `p`.

    >>> softmax_backward([0.5, 0.5], [1.0, 0.0])
    array([ 0.25, -0.25])
    """
    return _of_p((p, upstream, out, None), ("softmax_backward", axis, temperature))


def log_softmax_backward(
    log_p: Any, upstream: Any, axis: Axis = -1, *, out: Any = None, temperature: float = 1.0
) -> Any:
    """The gradient with respect to `x`, given `log_p = log_softmax(x)` and the gradient `upstream` with respect to it.

    >>> log_softmax_backward(np.log([0.5, 0.5]), [1.0, 0.0])
    array([ 0.5, -0.5])
    """
    return _of_log_p((log_p, upstream, out, None), ("log_softmax_backward", axis, temperature))


def _route_for(name: str, upstream: str) -> Run:
    @route(name, upstream, "out?!", "where?")
    def plan(
        backend: Backend,
        x: Form,
        upstream: Form | None,
        out: Form | None,
        where: Form | None,
        operation: str,
        axis: Axis,
        temperature: float,
        keepdims: bool = False,
    ) -> Run:
        check_real(**{name: x}, upstream=upstream)
        check_shape("upstream", upstream, x.shape)
        check_writable("out", out, result_dtype(x.dtype))
        check_shape("out", out, x.shape)
        check_mask(where, x.shape)
        axes = class_axes(axis, len(x.shape))
        reduced = tuple(1 if i in axes else length for i, length in enumerate(x.shape) if keepdims or i not in axes)
        temperature = factor("temperature", temperature, limits_of(compute_dtype(x.dtype)))
        call = RowCall(operation, x, upstream, where, axes, reduced, temperature, out is not None)
        return into_out(backend.along_rows(call), backend, out, 0 if call.per_row else None)

    return plan


_of_logits, _of_p, _of_log_p = (
    _route_for("x", "upstream?"),
    _route_for("p", "upstream"),
    _route_for("log_p", "upstream"),
)
