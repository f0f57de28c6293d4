"""The public functions inside users' `@njit` code.

They run the same machine code as a call from Python, on the calling thread, since the caller may be
inside a parallel loop. Arrays are handed on as arguments of a further function, which keeps a converted
copy alive while the kernel reads it through a pointer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from ..cpu import _loss, _sgd, _softmax
from ..cpu._compile import named
from ..cpu._pointers import address_of, data_of, pointer_at
from ..cpu._targets import INVALID, Kind, Targets, census
from ..cpu._threads import alone
from ._arrays import compute_dtype
from ._loss import cross_entropy, cross_entropy_grad
from ._options import DEFAULT_IGNORE_INDEX
from ._sgd import sgd_update
from ._softmax import log_softmax, logsumexp, softmax

# Stated, or the first caller's fastmath=True would delete the checks for NaN, for every later caller too.
# Inlining lets Numba cancel reference counts, which would cost more than a short row does.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "forceinline": True}
_helper = register_jitable(**_OPTIONS)


def _overload(function: Callable[..., Any]) -> Any:
    return overload(function, jit_options=_OPTIONS, prefer_literal=True)


def _is_none(argument: Any) -> bool:
    return _literal(argument) is None or isinstance(argument, types.NoneType)


def _literal(argument: Any) -> Any:
    """The value of an omitted or constant argument; otherwise its type."""
    if isinstance(argument, types.Omitted):
        return argument.value
    return argument.literal_value if isinstance(argument, types.Literal) else argument


def _real_type(name: str, array: Any) -> Any:
    """The NumPy scalar type that an array is computed in."""
    if not isinstance(array, types.Array) or array.ndim == 0 or isinstance(array.dtype, types.Complex):
        raise TypingError(f"{name} must be an array of real numbers with at least one axis, got {array}")
    return compute_dtype(as_dtype(array.dtype)).type


def _check_writable(name: str, array: Any, real: Any, ndim: int) -> None:
    if not (isinstance(array, types.Array) and array.mutable and (as_dtype(array.dtype), array.ndim) == (real, ndim)):
        raise TypingError(f"{name} must be a writable {ndim}-D array of {real.__name__}, got {array}")


def _ready(values: Any, dtype: Any) -> Any:
    """A contiguous array of that dtype, copied only if need be; None stays None."""


@_overload(_ready)
def _ready_jitted(values: Any, dtype: Any) -> Any:
    def absent(values: Any, dtype: Any) -> Any:
        return None

    def laid_out(values: Any, dtype: Any) -> Any:
        return np.ascontiguousarray(values)

    def converted(values: Any, dtype: Any) -> Any:
        return np.ascontiguousarray(np.asarray(values).astype(dtype))

    if _is_none(values):
        return absent
    return laid_out if isinstance(values, types.Array) and values.dtype == dtype.dtype else converted


@_helper
def _pointer(array: Any, dtype: Any) -> Any:
    if array is None:
        return pointer_at(0, dtype)
    return data_of(array)


@_helper
def _overlap(a: Any, b: Any) -> bool:
    """Whether two contiguous arrays share memory."""
    if b is None:
        return False
    distance = address_of(data_of(b)) - address_of(data_of(a))
    return -b.size * b.itemsize < distance < a.size * a.itemsize


@_helper
def _out_of_step(a: Any, b: Any) -> bool:
    return _overlap(a, b) and address_of(data_of(a)) != address_of(data_of(b))


@_helper
def _destination(out: Any, source: Any) -> Any:
    """Where the kernel writes; `_deliver` then fills `out`."""
    if out is None:
        return np.empty(source.shape, source.dtype)
    if out.shape != source.shape:
        raise ValueError("out must have the shape of the input")
    result = np.ascontiguousarray(out)
    return result.copy() if _out_of_step(result, source) else result


def _deliver(result: Any, out: Any) -> Any:
    """`out`, filled from `result` unless they are one array; `result` if there is no `out`."""


@_overload(_deliver)
def _deliver_jitted(result: Any, out: Any) -> Any:
    def keep(result: Any, out: Any) -> Any:
        return result

    def fill(result: Any, out: Any) -> Any:
        if not (out.flags.c_contiguous and address_of(data_of(out)) == address_of(data_of(result))):
            for index in np.ndindex(out.shape):
                out[index] = result[index]
        return out

    return keep if _is_none(out) else fill


@_helper
def _split_at(shape: Any, axis: Any) -> tuple[int, int]:
    """The number of classes, and of elements between one class and the next."""
    size = inner = 1
    if axis is None:
        for length in shape:
            size *= length
        return size, 1
    if not -len(shape) <= axis < len(shape):
        raise ValueError("axis is out of bounds")
    for later in range(axis % len(shape) + 1, len(shape)):
        inner *= shape[later]
    return shape[axis], inner


def _row_runner(formula: Callable[..., Any], x: Any, axis: Any) -> Any:
    dtype = np.dtype(_real_type("x", x))
    if not (_is_none(axis) or isinstance(_literal(axis), (int, types.Integer))):
        raise TypingError(f"axis must be an integer or None in jitted code, got {axis}")
    along_rows = _softmax.row_kernel(formula, dtype, True).function
    always_last = x.ndim == 1 or _is_none(axis) or _literal(axis) in (-1, x.ndim - 1)
    along_columns = _softmax.row_kernel(formula, dtype, always_last).function

    def run(x: Any, out: Any, axis: Any) -> None:
        n_classes, inner = _split_at(x.shape, axis)
        if x.size and inner == 1:
            along_rows(alone(), data_of(x), data_of(out), x.size // n_classes, n_classes, inner)
        elif x.size:
            along_columns(alone(), data_of(x), data_of(out), x.size // n_classes, n_classes, inner)

    return _helper(named(run, f"{formula.__name__}_{always_last}"))


def _transform(formula: Callable[..., Any]) -> Callable[..., Any]:
    def specialise(x: Any, axis: Any = -1, out: Any = None) -> Any:
        real, run = _real_type("x", x), _row_runner(formula, x, axis)
        if not _is_none(out):
            _check_writable("out", out, real, x.ndim)

        def transform(x: Any, axis: Any = -1, out: Any = None) -> Any:
            source = _ready(x, real)
            result = _destination(out, source)
            run(source, result, axis)
            return _deliver(result, out)

        return named(transform, formula.__name__)

    return specialise


_overload(softmax)(_transform(_softmax.softmax))
_overload(log_softmax)(_transform(_softmax.log_softmax))


@_overload(logsumexp)
def _logsumexp_jitted(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
    real, run = _real_type("x", x), _row_runner(_softmax.logsumexp, x, axis)
    if not isinstance(_literal(keepdims), bool):
        raise TypingError("keepdims must be a constant in jitted code, since it decides the result's type")
    ndim, whole = x.ndim, _is_none(axis)

    def scalar(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        result = np.full(1, -np.inf, real)
        run(_ready(x, real), result, axis)
        return result[0]

    def array(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        shape = x.shape
        for i in range(ndim):
            if _is_reduced(i, axis, ndim):
                shape = tuple_setitem(shape, i, 1)
        result = np.full(shape, -np.inf, real)
        run(_ready(x, real), result, axis)
        return result

    def squeezed(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        shape = x.shape[1:]
        for i in range(axis % ndim):
            shape = tuple_setitem(shape, i, x.shape[i])
        result = np.full(shape, -np.inf, real)
        run(_ready(x, real), result, axis)
        return result

    if _literal(keepdims):
        return array
    return scalar if whole or ndim == 1 else squeezed


@_helper
def _is_reduced(i: int, axis: Any, ndim: int) -> bool:
    if axis is None:
        return True
    return i == axis % ndim


def _labels(target: Any) -> Any:
    """Labels as a contiguous int64 array."""


@_overload(_labels)
def _labels_jitted(target: Any) -> Any:
    def signed(target: Any) -> Any:
        return _ready(target, np.int64)

    def checked(target: Any) -> Any:
        for label in np.asarray(target).flat:
            if not (abs(label) < 2.0**63 and label == np.int64(label)):
                raise ValueError("target holds a label that is not a whole number in range:", label)
        return _ready(target, np.int64)

    element = types.unliteral(getattr(target, "dtype", target))
    return checked if isinstance(element, types.Float) or element == types.uint64 else signed


@_helper
def _check_shape(values: Any, shape: Any, message: str) -> None:
    if values is not None and np.shape(values) != shape:
        raise ValueError(message)


@_helper
def _explain(labels: Any, n_classes: int, ignore_index: int) -> None:
    if labels is not None:
        for position, label in enumerate(labels.flat):
            if label != ignore_index and not 0 <= label < n_classes:
                raise ValueError("target holds a label out of range, at this position and value:", position, label)
    raise ValueError("weight, sample_weight and a target of distributions must be finite and non-negative")


def _loss_runner(logits: Any, target: Any, label_smoothing: Any, reduction: Any, gradient: bool) -> Any:
    """A jitted `(logits, target, out, *options) -> (loss, gradient)` for these argument types."""
    real, reduction = _real_type("logits", logits), _literal(reduction)
    if reduction not in ("mean", "sum", "none"):
        raise TypingError(f"reduction must be the constant 'mean', 'sum' or 'none' in jitted code, got {reduction}")
    dtype, averaged, per_row = np.dtype(real), reduction == "mean", reduction == "none" and logits.ndim > 1
    soft = getattr(target, "ndim", 0) == logits.ndim
    if not soft and getattr(target, "ndim", 0) != logits.ndim - 1:
        raise TypingError(f"target must have the axes of logits, or all but the last, got {target}")
    plain_kind = Kind.DISTRIBUTIONS if soft else Kind.LABELS
    smoothed_kind = plain_kind if soft or _literal(label_smoothing) == 0 else Kind.SMOOTHED_LABELS
    plain, smoothed = (_loss.loss_kernel(dtype, kind, gradient).function for kind in (plain_kind, smoothed_kind))
    count_rows = census(dtype).function

    def compute_as(logits: Any, grad: Any, losses: Any, arrays: Any, ignore_index: int, smoothing: float) -> float:
        labels, distributions, weight, sample_weight = arrays
        n_rows, n_classes = 1, logits.shape[-1]
        for axis in range(logits.ndim - 1):
            n_rows *= logits.shape[axis]
        targets = Targets(
            _pointer(labels, np.int64),
            _pointer(distributions, real),
            _pointer(weight, real),
            _pointer(sample_weight, real),
            np.int64(ignore_index),
            np.float64(smoothing),
        )
        count = count_rows(alone(), targets, n_rows, n_classes)
        if count == INVALID:
            _explain(labels, n_classes, ignore_index)
        divisor = count if averaged else 1.0
        scale = 1 / divisor if divisor else 0.0
        args = data_of(logits), _pointer(grad, real), _pointer(losses, real), targets, scale, n_rows, n_classes
        total = 0.0 if logits.size == 0 else smoothed(args, 0, n_rows) if smoothing else plain(args, 0, n_rows)
        return total / divisor if divisor else np.nan

    variant = f"{reduction}_{smoothed_kind.name}_{gradient}"
    compute = _helper(named(compute_as, variant))

    def run(logits: Any, target: Any, out: Any, weight: Any, sample_weight: Any, ignore: int, smoothing: float) -> Any:
        if not 0 <= smoothing <= 1:
            raise ValueError("label_smoothing must lie in [0, 1]")
        _check_shape(weight, logits.shape[-1:], "weight must have one entry for each class")
        _check_shape(sample_weight, logits.shape[:-1], "sample_weight must have one entry for each row")
        weights = _ready(weight, real), _ready(sample_weight, real)
        if soft:
            _check_shape(target, logits.shape, "a target of distributions must have the shape of logits")
            if ignore >= 0:
                raise ValueError("ignore_index applies to labels, but target holds distributions")
            arrays = None, _ready(target, real), weights[0], weights[1]
        else:
            _check_shape(target, logits.shape[:-1], "target must have one label for each row")
            arrays = _labels(target), None, weights[0], weights[1]
        source = _ready(logits, real)
        if gradient:
            grad = _destination(out, source)
            if _overlap(grad, arrays[1]) or _overlap(grad, arrays[2]) or _overlap(grad, arrays[3]):
                grad = grad.copy()
        else:
            grad = None
        if per_row:
            losses = np.zeros(logits.shape[:-1], real)
            compute(source, grad, losses, arrays, ignore, smoothing)
            return losses, grad
        return real(compute(source, grad, None, arrays, ignore, smoothing)), grad

    return _helper(named(run, variant))


@_overload(cross_entropy)
def _cross_entropy_jitted(
    logits: Any,
    target: Any,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = DEFAULT_IGNORE_INDEX,
    label_smoothing: Any = 0.0,
    reduction: Any = "mean",
) -> Any:
    run = _loss_runner(logits, target, label_smoothing, reduction, gradient=False)

    def loss(
        logits: Any,
        target: Any,
        weight: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = DEFAULT_IGNORE_INDEX,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
    ) -> Any:
        return run(logits, target, None, weight, sample_weight, ignore_index, label_smoothing)[0]

    return loss


@_overload(cross_entropy_grad)
def _cross_entropy_grad_jitted(
    logits: Any,
    target: Any,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = DEFAULT_IGNORE_INDEX,
    label_smoothing: Any = 0.0,
    reduction: Any = "mean",
) -> Any:
    run = _loss_runner(logits, target, label_smoothing, reduction, gradient=True)
    if not _is_none(out):
        _check_writable("out", out, _real_type("logits", logits), logits.ndim)

    def loss_and_gradient(
        logits: Any,
        target: Any,
        out: Any = None,
        weight: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = DEFAULT_IGNORE_INDEX,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
    ) -> Any:
        loss, grad = run(logits, target, out, weight, sample_weight, ignore_index, label_smoothing)
        return loss, _deliver(grad, out)

    return loss_and_gradient


@_overload(sgd_update)
def _sgd_update_jitted(
    param: Any, grad: Any, lr: Any, l2: Any = 0.0, momentum: Any = 0.0, nesterov: Any = False, velocity: Any = None
) -> Any:
    real, has_velocity = _real_type("param", param), not _is_none(velocity)
    _real_type("grad", grad)
    _check_writable("param", param, real, param.ndim)
    if has_velocity:
        _check_writable("velocity", velocity, real, param.ndim)
    kernel = _sgd.update(np.dtype(real)).function

    @_helper
    def apply(param: Any, grad: Any, velocity: Any, step: Any) -> None:
        kernel(alone(), data_of(param), data_of(grad), _pointer(velocity, real), step, param.size)

    def update(
        param: Any, grad: Any, lr: Any, l2: Any = 0.0, momentum: Any = 0.0, nesterov: Any = False, velocity: Any = None
    ) -> Any:
        if not (0 <= lr < np.inf and 0 <= l2 < np.inf and 0 <= momentum < np.inf):
            raise ValueError("lr, l2 and momentum must be finite and non-negative")
        if lr * l2 >= 2:
            raise ValueError("lr * l2 must be below 2")
        if (momentum and not has_velocity) or (nesterov and not momentum):
            raise ValueError("momentum needs a velocity array, and nesterov=True needs momentum")
        _check_shape(grad, param.shape, "grad must have the shape of param")
        _check_shape(velocity, param.shape, "velocity must have the shape of param")
        p, g, v = _ready(param, real), _ready(grad, real), _ready(velocity, real)
        if _overlap(p, v):
            raise ValueError("velocity shares memory with param")
        step = np.float64(lr), np.float64(l2), np.float64(momentum), bool(nesterov)
        if _out_of_step(p, g) or _overlap(g, v):
            apply(p, g.copy(), v, step)
        else:
            apply(p, g, v, step)
        _deliver(p, param)
        _deliver(v, velocity)

    return update
