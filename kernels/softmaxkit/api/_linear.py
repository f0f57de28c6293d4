"""The linear model: scores, predictions, and the fused loss and gradient."""

from typing import Any

import numpy as np

from ..cpu import _tuning
from ..cpu.formulas import _sgd, _softmax
from ..cpu.formulas._targets import Targets
from ..cpu.linear import _by_class, _dense, _panels, _planning
from ..cpu.linear import _by_row as cpu
from ..cpu.linear._pipeline import Problem, allocate
from ..cpu.linear._planning import Layout
from ..cpu.linear._products import Model
from ..cpu.runtime._compile import Kernel
from ..cpu.runtime._threads import ALONE, parts_for, run
from ._arrays import FLOAT16, Array, converted, is_plain, result_dtype
from ._devices import gpu, on_gpu
from ._features import Data
from ._loss import divisor_for, reduced, rounded
from ._options import DEFAULT_IGNORE_INDEX, LinearGradient, LossOptions, loss_options, penalty
from ._problems import NO_MATRIX, NO_TARGETS, blank, checked_model, model_of, packed, problem_for, row_cycles, unpacked
from ._targets import are_plain_labels, checked_targets, count_rows


def linear_scores(X: Any, W: Any, b: Any = None) -> Any:
    """The scores `X @ W.T + b`, in the dtype of `W`.

    `X` is `(N, D)`, dense of any real dtype or SciPy sparse. `W` is `(K, D)`, and `b` is `(K,)` or None.

    >>> linear_scores([[1.0, 2.0]], [[1.0, 0.0], [1.0, 1.0]], [0.5, 0.0])
    array([[1.5, 3. ]])
    """
    if _is_plain_model(X, W, b) and len(X) == 1:
        return _score_row(X, W, b, normalised=False)
    if on_gpu(X, W, b):
        return gpu().linear_scores(X, W, b)
    return _scores(X, W, b, normalised=False)


def predict_proba(X: Any, W: Any, b: Any = None) -> Any:
    """`softmax(linear_scores(X, W, b))`, from one pass.

    >>> predict_proba([[1.0, 0.0]], [[2.0, 5.0], [2.0, -5.0]])
    array([[0.5, 0.5]])
    """
    if _is_plain_model(X, W, b) and len(X) == 1:
        return _score_row(X, W, b, normalised=True)
    if on_gpu(X, W, b):
        return gpu().predict_proba(X, W, b)
    return _scores(X, W, b, normalised=True)


def predict(X: Any, W: Any, b: Any = None) -> Any:
    """Each row's class of highest score, as int64; the first on a tie.

    >>> predict([[1.0, 2.0], [1.0, -2.0]], [[1.0, 0.0], [1.0, 1.0]])
    array([1, 0])
    """
    if on_gpu(X, W, b):
        return gpu().predict(X, W, b)
    data, W, b, _ = checked_model(X, W, b)
    classes = np.empty(data.n_rows, np.int64)
    if data.n_rows and not len(W):
        raise ValueError(f"W has shape {W.shape}, so there is no class to predict")
    if data.n_rows:
        _predict(data, W, b, 0, None, classes)
    return classes


def linear_cross_entropy(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """`cross_entropy(linear_scores(X, W, b), target) + l2 / 2 * sum(W**2)`, without storing the scores.

    >>> print(f"{linear_cross_entropy([[1.0]], [[1.0], [1.0]], None, [0], l2=0.5):.4f}")
    1.1931
    """
    options = loss_options(weight, sample_weight, ignore_index, label_smoothing, reduction)
    l2 = penalty(l2, reduction)
    if on_gpu(X, W, b, target, weight, sample_weight):
        return gpu().linear_cross_entropy(X, W, b, target, l2, options)
    return _in_result_dtype(*_objective(X, W, b, target, l2, options, gradient=False)).loss


def linear_cross_entropy_grad(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    input_grad: bool = False,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> LinearGradient:
    """`linear_cross_entropy` and its gradients, as `(loss, dW, db, dX)`, from one read of `X`.

    `db` is None if `b` is, and `dX` is None unless `input_grad`.

    >>> linear_cross_entropy_grad([[2.0]], [[0.0], [0.0]], None, [0]).dW
    array([[-1.],
           [ 1.]])
    """
    l2 = penalty(l2, reduction)
    plain = weight is sample_weight is None and not input_grad and _is_plain_model(X, W, b)
    if plain and are_plain_labels(target, (len(X), len(W)), ignore_index, label_smoothing, reduction):
        result = _small_gradient(X, W, b, target, l2, ignore_index, reduction)
        if result is not None:
            return result
    options = loss_options(weight, sample_weight, ignore_index, label_smoothing, reduction)
    if on_gpu(X, W, b, target, weight, sample_weight):
        return gpu().linear_cross_entropy_grad(X, W, b, target, l2, bool(input_grad), options)
    return _in_result_dtype(*_objective(X, W, b, target, l2, options, gradient=True, input_grad=input_grad))


def linear_objective(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> LinearGradient:
    """The gradient of host arrays with its loss left in float64, which a line search needs."""
    options = loss_options(weight, sample_weight, ignore_index, label_smoothing, reduction)
    return _objective(X, W, b, target, penalty(l2, reduction), options, gradient=True)[0]


def _is_plain_model(X: Any, W: Any, b: Any) -> bool:
    if not (is_plain(X) and is_plain(W) and X.ndim == W.ndim == 2 and X.shape[1] == W.shape[1] and X.dtype == W.dtype):
        return False
    return b is None or (is_plain(b) and b.shape == W.shape[:1] and b.dtype == W.dtype)


def _score_row(X: Array, W: Array, b: Array | None, normalised: bool) -> Array:
    """A server's call, where planning would cost several times the arithmetic."""
    (n_classes, n_features), dtype = W.shape, W.dtype
    scores = np.empty((1, n_classes), dtype)
    routines = _dense.scores(dtype).address, _softmax_address(dtype) if normalised else 0
    b = np.zeros(n_classes, dtype) if b is None else b
    cpu.predict_row(dtype).entry(*routines, X, W, b, scores, n_classes, n_features)
    return scores


def _softmax_address(dtype: np.dtype) -> int:
    return _softmax.row_kernel(_softmax.softmax, dtype, True).address


def _scores(X: Any, W: Any, b: Any, normalised: bool) -> Array:
    data, W, b, dtype = checked_model(X, W, b)
    scores = np.empty((data.n_rows, len(W)), dtype)
    if scores.size:
        _predict(data, W, b, _softmax_address(dtype) if normalised else 0, scores, None)
    return scores if W.dtype == dtype else rounded(scores, result_dtype(W.dtype))


def _predict(data: Data, W: Array, b: Array, softmax: int, scores: Array | None, classes: Array | None) -> None:
    cycles = data.n_rows * row_cycles(data, b, products=1)
    parts = parts_for(cycles, data.n_rows)
    problem, model, _ = _prepared(data, W, b, NO_TARGETS, 1, cycles, parts)
    run(cpu.predict(b.dtype).entry, parts, problem, model, softmax, scores, classes)


def _prepared(
    data: Data, W: Array, b: Array, targets: Targets, products: int, cycles: float, row_parts: int
) -> tuple[Problem, Model, Layout]:
    features, n_classes, dtype = data.features, len(b), b.dtype
    if data.sparse:
        reused = products > 1 or data.non_zeros > features.n_features
    else:
        reused = data.n_rows >= _tuning.REUSE_ROWS and cycles >= _tuning.REUSE_CYCLES
    layout = _planning.layout_for(features, n_classes, dtype, reused)
    model = model_of(packed(W, layout, dtype), b, layout.stride)
    rows = _planning.block_rows(features, n_classes, dtype, data.n_rows, row_parts)
    return problem_for(data, model, layout, targets, gradient=products > 1, rows=rows, parts=row_parts), model, layout


def _division(data: Data, W: Array, b: Array, products: int, cycles: float) -> tuple[Kernel, int, int]:
    """The driver of the loss and gradient, its number of parts, and how many of those take rows of their own."""
    if (parts := _planning.parts_by_class(data.features, len(b), b.dtype, cycles)) > 1:
        return _by_class.loss_and_gradient(b.dtype), parts, 1
    if products > 1:
        parts = _planning.parts_for_gradient(cycles, data.n_rows, W.nbytes)
    else:
        parts = parts_for(cycles, data.n_rows)
    return cpu.loss_and_gradient(b.dtype), parts, parts


def _objective(
    X: Any, W: Any, b: Any, target: Any, l2: float, options: LossOptions, gradient: bool, input_grad: bool = False
) -> tuple[LinearGradient, np.dtype]:
    """The result with its loss in float64, and the dtype that the public functions return."""
    data, W, bias, dtype = checked_model(X, W, b)
    targets, count = checked_targets(target, (data.n_rows, len(W)), dtype, options)
    returned = result_dtype(W.dtype)
    if l2 or input_grad:
        W = np.ascontiguousarray(W, dtype)
    losses = np.zeros(data.n_rows, dtype) if options.reduction == "none" else None
    db = np.zeros(len(W), dtype) if gradient and b is not None else None
    dX = np.zeros((data.n_rows, W.shape[1]), dtype) if input_grad else None

    if data.n_rows and len(W):
        products = 1 + gradient + bool(input_grad)
        cycles = data.n_rows * row_cycles(data, bias, products)
        driver, parts, row_parts = _division(data, W, bias, products, cycles)
        problem, model, layout = _prepared(data, W, bias, targets, products, cycles, row_parts)
        dW = blank(layout, dtype) if gradient else None
        input_gradient = _panels.input_gradient(dtype).address if input_grad else 0
        outputs = cpu.Outputs(dW, losses, dX, input_gradient, model_of(W, bias, W.shape[1]))
        divisor = divisor_for(count, options.reduction)
        total = run(driver.entry, parts, problem, model, outputs, divisor, db)
        # Free the threads' copies before the gradient's last one is made.
        del problem, model
        if dW is not None and (layout.aligned or layout.transposed):
            dW = converted(unpacked(dW, layout), dtype)
    else:
        total, dW = 0.0, np.zeros(W.shape, dtype) if gradient else None

    loss = reduced(total, count, options.reduction) if losses is None else losses
    if l2:
        loss += _penalise(W, dW, l2)
    return LinearGradient(loss, dW, db, dX), returned


def _small_gradient(
    X: Array, W: Array, b: Array | None, labels: Array, l2: float, ignore_index: int, reduction: str
) -> LinearGradient | None:
    """`_objective` for one mini-batch, with plain tuples and a remembered plan. None if it does not apply."""
    (n_rows, n_features), n_classes, dtype = X.shape, len(W), W.dtype
    plan = _planning.plan_for_small_gradient(n_rows, n_features, n_classes, dtype)
    targets = labels, None, None, None, ignore_index, 0.0
    if plan is None or (count := count_rows(targets, n_rows, n_classes, dtype, labels.nbytes)) <= 0:
        return None
    divisor = divisor_for(count, reduction)
    dW, db = np.empty(W.shape, dtype), None if b is None else np.empty(n_classes, dtype)
    model = W, np.zeros(n_classes, dtype) if b is None else b, n_classes, n_features, 1.0
    problem = plan, allocate(plan, 1), (X, *X.strides, n_features, None, None), targets, NO_MATRIX, None, n_rows
    total = cpu.loss_and_gradient(dtype).entry(ALONE, problem, model, (dW, None, None, 0, model), divisor, db)
    return LinearGradient(rounded(total / divisor + (l2 and _penalise(W, dW, l2)), dtype), dW, db, None)


def _penalise(W: Array, dW: Array | None, l2: float) -> float:
    """Add the penalty's gradient to `dW`, and return the penalty."""
    if dW is not None:
        # dW += l2 · W is a step of −l2 along W.
        _sgd.update(W.dtype).entry(ALONE, dW, W, None, (-l2, 0.0, 0.0, False), W.size)
    return l2 / 2 * cpu.sum_of_squares(W.dtype).entry(W, W.size)


def _in_result_dtype(result: LinearGradient, dtype: np.dtype) -> LinearGradient:
    loss, *arrays = result
    if dtype is FLOAT16:
        arrays = [None if array is None else rounded(array, dtype) for array in arrays]
    return LinearGradient(rounded(loss, dtype), *arrays)
