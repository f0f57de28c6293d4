"""What the front end and a back end say to each other.

The front end checks a call's forms and options, and hands a record of them to the back end's entry point of that
kind. The entry point returns a function of the call's arrays, which the front end remembers for calls alike.
An `out` that reaches that function is contiguous, has the result's dtype, and is safe to write at once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

Run = Callable[..., Any]

MEAN, SUM, NONE = range(3)


class Form(NamedTuple):
    """An array without its values, on any device. Strides are in bytes, and None for a sparse matrix."""

    shape: tuple[int, ...]
    strides: Any
    dtype: np.dtype
    writable: bool

    @property
    def contiguous(self) -> bool:
        return 0 in self.shape or all(
            length == 1 or stride == self.dtype.itemsize * math.prod(self.shape[axis + 1 :])
            for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )


class Csr(NamedTuple):
    """A sparse matrix whose contiguous arrays are known to keep every index in range."""

    shape: tuple[int, int]
    indptr: Any
    indices: Any
    values: Any


class LossOptions(NamedTuple):
    """`reduction` is MEAN, SUM or NONE. An infinite `softcap` is no cap."""

    ignore_index: int = -100
    label_smoothing: float = 0.0
    reduction: int = MEAN
    temperature: float = 1.0
    softcap: float = math.inf
    z_loss: float = 0.0


class StepOptions(NamedTuple):
    lr: float
    l2: float
    momentum: float
    nesterov: bool


class SampleOptions(NamedTuple):
    """A `top_k` of 0 keeps every class."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float


class RowCall(NamedTuple):
    """`run(x, upstream, out, where)` returns the results that `operation` has, as a pair if both.

    There is one like `x`, unless the operation is logsumexp or entropy. Those and "softmax_and_logsumexp" have one
    of `reduced_shape`. `axes` are the classes', non-negative and ascending. `where` broadcasts to `x`.
    """

    operation: str
    x: Form
    upstream: Form | None
    where: Form | None
    axes: tuple[int, ...]
    reduced_shape: tuple[int, ...]
    temperature: float
    has_out: bool

    @property
    def per_class(self) -> bool:
        return self.operation not in ("logsumexp", "entropy")

    @property
    def per_row(self) -> bool:
        return self.operation in ("logsumexp", "entropy", "softmax_and_logsumexp")


class Objective(NamedTuple):
    """What logits of `shape` are measured against. `against` is "labels", "distributions" or "teacher"."""

    shape: tuple[int, ...]
    dtype: np.dtype
    against: str
    target: Form
    weight: Form | None
    sample_weight: Form | None
    options: LossOptions

    def scales_freely(self, name: str) -> bool:
        """Whether those weights are in the mean's denominator too, so that their scale makes no difference."""
        return self.options.reduction == MEAN and (
            name == "sample_weight" or (name, self.against) == ("weight", "labels")
        )


class LossCall(NamedTuple):
    """`run(logits, target, out, weight, sample_weight)` returns the loss, or it and the `gradient`.

    A loss that is not `rounded` to the logits' dtype stays in the one that it was computed in.
    """

    logits: Form
    objective: Objective
    gradient: bool
    rounded: bool
    has_out: bool


class OneHotCall(NamedTuple):
    """`run(labels)`."""

    labels: Form
    n_classes: int
    dtype: np.dtype


class SampleCall(NamedTuple):
    """`run(logits, where, shares)`, with a host array of one float64 in [0, 1) for each row."""

    logits: Form
    where: Form | None
    options: SampleOptions


class PredictCall(NamedTuple):
    """`run(X, W, b)` returns "scores", "probabilities" or "classes"."""

    X: Form
    W: Form
    b: Form | None
    result: str


class LinearLossCall(NamedTuple):
    """`run(X, W, b, target, weight, sample_weight, l2)` returns a `LinearGradient`.

    Its gradients have the dtype of a result, and its loss has `loss_dtype`.
    """

    X: Form
    W: Form
    b: Form | None
    objective: Objective
    dW: bool
    db: bool
    dX: bool
    loss_dtype: np.dtype


class LinearGradient(NamedTuple):
    """The result of `linear_cross_entropy_grad`. `db` and `dX` are None where absent."""

    loss: Any
    dW: Any
    db: Any
    dX: Any


class UpdateCall(NamedTuple):
    """`run(param, grad, velocity, step)`. Writing an element never changes another element of `grad`."""

    param: Form
    grad: Form
    velocity: Form | None


class EpochCall(NamedTuple):
    """`run(X, W, b, target, weight, sample_weight, order, vW, vb, step)` returns the mean loss."""

    X: Form
    W: Form
    objective: Objective
    batch_size: int


class Backend(Protocol):
    """`cpu._backend` or `cuda._backend`."""

    def along_rows(self, call: RowCall) -> Run: ...
    def loss(self, call: LossCall) -> Run: ...
    def one_hot(self, call: OneHotCall) -> Run: ...
    def sample(self, call: SampleCall) -> Run: ...
    def predict(self, call: PredictCall) -> Run: ...
    def linear_loss(self, call: LinearLossCall) -> Run: ...
    def update(self, call: UpdateCall) -> Run: ...
    def epoch(self, call: EpochCall) -> Run: ...

    def copy_of(self, array: Any) -> Any:
        """Of an argument."""

    def fill(self, out: Any, result: Any) -> Any:
        """Copy a result into an argument of any layout, and return that as a result."""


# Only a back end sees the values. It reports what it found, having written nothing, and the front end words the error.


class BadTargets(Exception):
    """`(objective, target, weight, sample_weight)`, with the arrays on the host."""


class BadIndices(Exception):
    """`(name, indices, limit)`, with the array on the host."""


class NothingToDraw(Exception):
    """`(position,)` of a row that holds NaN or +inf, or has no class left."""


class Diverged(Exception):
    """`(step,)` whose loss was not finite."""


def is_weight(value: Any, largest: Any) -> Any:
    """For a number or an array, in Python or compiled. Each entry of a distribution must be one too."""
    return (value >= 0) & (value <= largest)


def is_label(value: Any, n_classes: Any, ignore_index: Any) -> Any:
    """For a whole number or an array of them, in Python or compiled."""
    return ((value >= 0) & (value < n_classes)) | (value == ignore_index)
