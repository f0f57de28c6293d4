"""The signatures of the losses, and one-hot targets."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._calls import LinearGradient, record
from .._rules._forms import element_dtype
from .._rules._options import DEFAULT, LossOptions, integer
from ..cpu import jitted
from ._loss_routes import against_model, against_target, against_teacher, from_labels

__all__ = [
    "cross_entropy",
    "cross_entropy_grad",
    "kl_divergence",
    "kl_divergence_grad",
    "linear_cross_entropy",
    "linear_cross_entropy_grad",
    "one_hot",
]


def one_hot(labels: Any, n_classes: int, *, dtype: DTypeLike = np.float32) -> Any:
    """An array of shape `(..., n_classes)` that holds 1 at each label and 0 elsewhere.

    >>> one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    return from_labels((labels,), (element_dtype(dtype),), integer("n_classes", n_classes, 0))


@jitted.loss
def cross_entropy(
    logits: Any,
    target: Any,
    *,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT.ignore_index,
    label_smoothing: float = DEFAULT.label_smoothing,
    reduction: str = DEFAULT.reduction,
    temperature: float = DEFAULT.temperature,
    softcap: float | None = DEFAULT.softcap,
    z_loss: float = DEFAULT.z_loss,
) -> Any:
    """The negative log-likelihood of `target` under `softmax(logits)`, each row's to 8 ULP.

    `logits` is `(..., K)`. `target` holds labels of shape `(...)`, or distributions of shape `(..., K)`.
    `weight` (per class), `ignore_index`, `label_smoothing` and `reduction` ("mean", "sum" or "none") are
    PyTorch's. `sample_weight` scales a row's loss and its share of the mean's denominator.
    The logits become `softcap * tanh(logits / softcap)`, and are then divided by `temperature`.
    `z_loss` adds that multiple of their squared logsumexp to each row's loss.

    >>> cross_entropy([[0.0, 0.0], [9.0, -np.inf]], [1, 0], reduction="none")
    array([0.69314718, 0.        ])
    """
    options = record(LossOptions, (ignore_index, label_smoothing, reduction, temperature, softcap, z_loss))
    return against_target((logits, target, None, weight, sample_weight), (False,), options)


@jitted.loss
def cross_entropy_grad(
    logits: Any,
    target: Any,
    *,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT.ignore_index,
    label_smoothing: float = DEFAULT.label_smoothing,
    reduction: str = DEFAULT.reduction,
    temperature: float = DEFAULT.temperature,
    softcap: float | None = DEFAULT.softcap,
    z_loss: float = DEFAULT.z_loss,
) -> tuple[Any, Any]:
    """`cross_entropy`, and its gradient with respect to `logits`, from one pass.

    With `reduction="none"` the gradient is that of the sum. `out` takes the gradient, and may be `logits` itself.

    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    options = record(LossOptions, (ignore_index, label_smoothing, reduction, temperature, softcap, z_loss))
    return against_target((logits, target, out, weight, sample_weight), (True,), options)


@jitted.loss
def kl_divergence(
    logits: Any,
    teacher_logits: Any,
    *,
    temperature: float = DEFAULT.temperature,
    sample_weight: Any = None,
    reduction: str = DEFAULT.reduction,
) -> Any:
    """KL(q ‖ p) for each row, where q is the softmax of `teacher_logits / temperature` and p that of the `logits`.

    It is never negative, and has no factor of `temperature**2`. The mean is over the rows.

    >>> print(f"{kl_divergence([[0.0, 0.0]], [[0.0, -np.inf]]):.4f}")
    0.6931
    """
    options = LossOptions(reduction=reduction, temperature=temperature)
    return against_teacher((logits, teacher_logits, None, None, sample_weight), (False,), options)


@jitted.loss
def kl_divergence_grad(
    logits: Any,
    teacher_logits: Any,
    *,
    out: Any = None,
    temperature: float = DEFAULT.temperature,
    sample_weight: Any = None,
    reduction: str = DEFAULT.reduction,
) -> tuple[Any, Any]:
    """`kl_divergence`, and its gradient with respect to `logits`, from one pass. `out` may be `logits` itself.

    >>> kl_divergence_grad([[0.0, 0.0]], [[0.0, -np.inf]])[1]
    array([[-0.5,  0.5]])
    """
    options = LossOptions(reduction=reduction, temperature=temperature)
    return against_teacher((logits, teacher_logits, out, None, sample_weight), (True,), options)


def linear_cross_entropy(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    l2: float = 0.0,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = DEFAULT.ignore_index,
    label_smoothing: float = DEFAULT.label_smoothing,
    reduction: str = DEFAULT.reduction,
    temperature: float = DEFAULT.temperature,
    softcap: float | None = DEFAULT.softcap,
    z_loss: float = DEFAULT.z_loss,
) -> Any:
    """`cross_entropy(linear_scores(X, W, b), target) + l2 / 2 * sum(W**2)`, holding only a block of scores.

    >>> print(f"{linear_cross_entropy([[1.0]], [[1.0], [1.0]], None, [0], l2=0.5):.4f}")
    1.1931
    """
    options = record(LossOptions, (ignore_index, label_smoothing, reduction, temperature, softcap, z_loss))
    return against_model((X, W, b, target, weight, sample_weight), (None, False, False, False), (options, l2)).loss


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
    ignore_index: int = DEFAULT.ignore_index,
    label_smoothing: float = DEFAULT.label_smoothing,
    reduction: str = DEFAULT.reduction,
    temperature: float = DEFAULT.temperature,
    softcap: float | None = DEFAULT.softcap,
    z_loss: float = DEFAULT.z_loss,
) -> LinearGradient:
    """`linear_cross_entropy` and its gradients, as `(loss, dW, db, dX)`, from one read of `X`.

    `db` is None if `b` is, and `dX` is None unless `input_grad`.

    >>> linear_cross_entropy_grad([[2.0]], [[0.0], [0.0]], None, [0]).dW
    array([[-1.],
           [ 1.]])
    """
    options = record(LossOptions, (ignore_index, label_smoothing, reduction, temperature, softcap, z_loss))
    return against_model((X, W, b, target, weight, sample_weight), (None, True, True, bool(input_grad)), (options, l2))
