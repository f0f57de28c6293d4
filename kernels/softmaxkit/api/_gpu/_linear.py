"""The linear model: scores, predictions, loss and gradient."""

from typing import Any

from ...cuda.formulas import _softmax
from ...cuda.formulas._copy import contiguous
from ...cuda.linear import _linear as kernels
from ...cuda.linear._fused import Model
from ...cuda.runtime._arrays import DeviceArray, absent, computed_in
from ...cuda.runtime._queue import Queue
from .._options import LinearGradient, LossOptions
from ._arrays import open_queue, optional, view
from ._targets import checked_targets


def checked_model(queue: Queue, X: Any, W: Any, b: Any) -> Model:
    """Contiguous arrays, with W and b in the dtype that is computed in. X keeps its own."""
    X, W = view("X", X), view("W", W)
    if len(W.shape) != 2:
        raise ValueError(f"W has shape {W.shape}; expected (classes, features)")
    classes, features = W.shape
    if len(X.shape) != 2 or X.shape[1] != features:
        raise ValueError(f"X has shape {X.shape}; expected (rows, {features}), since W has shape {W.shape}")
    dtype = computed_in(W.dtype)
    b = optional(queue, "b", b, (classes,), dtype)
    return Model(contiguous(queue, X), absent("int64"), contiguous(queue, W, dtype), b, features, classes)


def _scores(queue: Queue, model: Model) -> DeviceArray:
    scores = queue.empty((model.X.shape[0], model.classes), model.W.dtype)
    kernels.scores(queue, model, scores)
    return scores


def linear_scores(X: Any, W: Any, b: Any) -> Any:
    with open_queue(X=X, W=W, b=b) as queue:
        return _scores(queue, checked_model(queue, X, W, b)).owner


def predict_proba(X: Any, W: Any, b: Any) -> Any:
    with open_queue(X=X, W=W, b=b) as queue:
        scores = _scores(queue, checked_model(queue, X, W, b))
        if scores.size:
            _softmax.softmax(queue, scores, scores)
        return scores.owner


def predict(X: Any, W: Any, b: Any) -> Any:
    with open_queue(X=X, W=W, b=b) as queue:
        model = checked_model(queue, X, W, b)
        if model.X.shape[0] and not model.classes:
            raise ValueError(f"W has shape {model.W.shape}; there is no class to predict")
        result = queue.empty(model.X.shape[:1], "int64")
        if result.size:
            kernels.predict(queue, model, result)
        return result.owner


def linear_cross_entropy(X: Any, W: Any, b: Any, target: Any, l2: float, options: LossOptions) -> Any:
    return _loss(X, W, b, target, l2, options, gradient=False, input_grad=False).loss


def linear_cross_entropy_grad(
    X: Any, W: Any, b: Any, target: Any, l2: float, input_grad: bool, options: LossOptions
) -> LinearGradient:
    return _loss(X, W, b, target, l2, options, gradient=True, input_grad=input_grad)


def _loss(
    X: Any, W: Any, b: Any, target: Any, l2: float, options: LossOptions, gradient: bool, input_grad: bool
) -> LinearGradient:
    with open_queue(X=X, W=W, b=b, target=target, weight=options.weight, sample_weight=options.sample_weight) as queue:
        model = checked_model(queue, X, W, b)
        rows, dtype = model.X.shape[0], model.W.dtype
        targets, confirm = checked_targets(queue, target, (rows, model.classes), dtype, options)

        def output(shape: tuple[int, ...], wanted: bool) -> DeviceArray:
            return queue.empty(shape, dtype) if wanted else absent(dtype)

        per_row = options.reduction == "none"
        outputs = kernels.Outputs(
            loss=output((), not per_row),
            losses=output((rows,), per_row),
            dW=output(model.W.shape, gradient),
            db=output((model.classes,), gradient and b is not None),
            dX=output(model.X.shape, input_grad),
        )
        kernels.loss_and_gradient(queue, model, targets, float(l2), outputs)
        confirm()
        loss, losses, *gradients = (array.owner for array in outputs)
        return LinearGradient(losses if per_row else loss, *gradients)
