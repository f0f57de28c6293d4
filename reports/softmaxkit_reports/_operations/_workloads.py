"""Seeded inputs for timing each operation. A point's variant chooses the kind of data and the options."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import softmaxkit_reference as reference

from .._arrays import Array, Call, Function, cast, numpy_dtype
from .._results._records import Point
from .._ulp import float_info

# As in TF-IDF of short texts: a dozen words to a row, drawn by Zipf's law.
SPARSE_ROW_ENTRIES = 12
# These go through `softmaxkit.torch`.
WITH_BACKWARD = ("autograd", "images", "shifted", "ignored")
TORCH_VARIANTS = ("tensors", "optimizer", *WITH_BACKWARD)
# A candidate gets dense NumPy arrays, labels as its target, and one value of each option.
NOT_FOR_CANDIDATES = (*TORCH_VARIANTS, "soft", "sparse", "per-row")

VARIANTS = {
    "out": "the result goes into an existing array",
    "masked": "half of the logits are -inf",
    "spread": "the logits are so far apart that many exponentials underflow",
    "causal": "attention: a temperature, and a triangular mask that the matrices share",
    "padded": "attention: a temperature, and a mask over the last quarter of each row",
    "with-logsumexp": "return_logsumexp=True",
    "temperature": "temperature=2",
    "soft": "the targets are distributions, not labels",
    "capped": "softcap=30 and z_loss=1e-4",
    "top-k": "top_k=50",
    "top-p": "top_p=0.9",
    "min-p": "min_p=0.05",
    "chain": "temperature=0.8, top_k=40, top_p=0.95 and min_p=0.05",
    "log-prob": "that chain of cuts, and return_log_prob=True",
    "per-row": "that chain of cuts, with other values in each row",
    "entropy": "with each row's entropy",
    "momentum": "momentum=0.9",
    "sparse": "the features are a CSR matrix, with a dozen entries to a row",
    "tiny": "two of the features are near 1e-32",
    "tensors": "through softmaxkit.torch, forward only",
    "autograd": "through softmaxkit.torch, forward and backward",
    "images": "as autograd, with the N rows as the pixels of images whose classes lie along axis 1",
    "shifted": "as autograd, on logits[:, :-1] of a batch of sequences",
    "ignored": "as autograd, with three rows in four ignored",
    "optimizer": "a step of softmaxkit.torch.SGD with momentum, on N tensors of K weights",
}

_CHAIN = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
_OPTIONS: dict[str, dict[str, Any]] = {
    "with-logsumexp": {"return_logsumexp": True},
    "temperature": {"temperature": 2.0},
    "capped": {"softcap": 30.0, "z_loss": 1e-4},
    "top-k": {"top_k": 50},
    "top-p": {"top_p": 0.9},
    "min-p": {"min_p": 0.05},
    "chain": _CHAIN,
    "log-prob": _CHAIN | {"return_log_prob": True},
}


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    updated: tuple[int, ...] = ()  # the positions of those that it changes in place
    # The positions of those whose gradients follow the result, and the gradient at a result that is no scalar.
    differentiated: tuple[int, ...] = ()
    upstream: Any = None

    def fresh(self) -> "Inputs":
        """The same inputs, with their own copy of everything that a call changes."""
        args = tuple(deepcopy(arg) if i in self.updated else arg for i, arg in enumerate(self.args))
        changed = {name: deepcopy(self.kwargs[name]) for name in ("out", "velocity", "rng") if name in self.kwargs}
        return replace(self, args=args, kwargs=self.kwargs | changed)

    def map(self, convert: Function) -> "Inputs":
        kwargs = {name: convert(value) for name, value in self.kwargs.items()}
        return replace(self, args=tuple(map(convert, self.args)), kwargs=kwargs, upstream=convert(self.upstream))

    def bind(self, function: Function) -> Call:
        """A call of a function with softmaxkit's signature. Its result is followed by the updated arguments."""
        call = partial(function, *self.args, **self.kwargs)
        updated = [self.args[i] for i in self.updated]
        return (lambda: (call(), updated)) if updated else call


def logits(point: Point) -> Inputs:
    inputs = _on_rows(point, _logits(point))
    if point.variant == "autograd":
        return replace(inputs, upstream=_normal(point.shape, point.dtype, seed=1))
    if point.variant not in ("causal", "padded"):
        return inputs
    # Attention: matrices of scores, with one mask for all of them, and heads of 64 features.
    mask = attention_mask(point)
    return Inputs((inputs.args[0].reshape(-1, *mask.shape),), {"temperature": 8.0, "where": mask})


def attention_mask(point: Point) -> Array:
    rows, classes = point.shape
    if point.variant == "padded":
        return np.arange(classes)[None] <= 0.75 * classes
    queries = math.gcd(rows, classes)
    return np.tri(queries, classes, classes - queries, dtype=bool)


def logits_and_target(point: Point) -> Inputs:
    rows, classes = point.shape
    if point.variant == "images":
        pixels = math.gcd(rows, 4_096)
        labels = _labels(point).reshape(rows // pixels, math.gcd(pixels, 64), -1)
        return Inputs((_logits(point).reshape(len(labels), classes, *labels.shape[1:]), labels), {"dim": 1}, (), (0,))
    if point.variant == "shifted":
        tokens = _labels(point).reshape(math.gcd(rows, 4), -1)
        whole = _normal((len(tokens), tokens.shape[1] + 1, classes), point.dtype, seed=0, scale=3)
        return Inputs((whole[:, :-1], tokens), {"dim": -1}, (), (0,))
    if point.variant != "soft":
        return _on_rows(point, _logits(point), _labels(point))
    target = np.abs(_normal(point.shape, "float64", seed=1))
    return _on_rows(point, _logits(point), cast(target / target.sum(-1, keepdims=True), point.dtype))


def student_and_teacher(point: Point) -> Inputs:
    return _on_rows(point, _logits(point), _normal(point.shape, point.dtype, seed=1, scale=3))


def result_and_upstream(point: Point, *, log: bool = False) -> Inputs:
    forward = reference.log_softmax if log else reference.softmax
    return _on_rows(point, forward(_logits(point)), _normal(point.shape, point.dtype, seed=1))


def logits_and_generator(point: Point) -> Inputs:
    options = _OPTIONS.get(point.variant, {})
    if point.variant == "per-row":
        share = np.linspace(1, 0.5, point.shape[0])
        options = {name: (value * share).astype(type(value)) for name, value in _CHAIN.items()}
    return Inputs((_logits(point),), {"rng": np.random.default_rng(0), **options})


def labels(point: Point) -> Inputs:
    return Inputs((_labels(point), point.shape[-1]), {"dtype": numpy_dtype(point.dtype)})


def param_and_grad(point: Point) -> Inputs:
    param, grad = (_normal(point.shape, point.dtype, seed) for seed in (0, 1))
    momentum = {"momentum": 0.9, "velocity": np.zeros_like(param)} if point.variant else {}
    inputs = Inputs((param, grad), {"lr": 0.1, **momentum}, updated=(0,))
    return inputs.map(_as_separate_arrays) if point.variant == "optimizer" else inputs


def model(point: Point) -> Inputs:
    rows, features, classes = point.shape
    X = _sparse(point) if point.variant == "sparse" else _normal((rows, features), point.dtype, seed=0)
    if point.variant == "tiny":
        # As in some sentence embeddings. Products of these columns are subnormal.
        X[:, :2] *= 1e6 * float(float_info(point.dtype).tiny)
    W = _normal((classes, features), point.dtype, seed=1, scale=features**-0.5)
    return Inputs((X, W, _normal((classes,), point.dtype, seed=2)))


def model_and_target(point: Point) -> Inputs:
    labels = _labels(point)
    if point.variant == "ignored":
        labels[np.arange(len(labels)) % 64 >= 16] = -100
    return Inputs((*model(point).args, labels), _OPTIONS.get(point.variant, {}), (), _differentiated_head(point))


def model_and_labels(point: Point, *, gradient: bool = False) -> Inputs:
    """For the labels' log-probabilities, or for the gradients of a weighted sum of them."""
    upstream, of_entropy = _normal((2, point.shape[0]), point.dtype, seed=4)
    entropy = {"entropy_upstream": of_entropy} if gradient else {"return_entropy": True}
    options = ({"upstream": upstream} if gradient else {}) | (entropy if point.variant == "entropy" else {})
    return Inputs(model_and_target(point).args, options)


def student_and_teacher_heads(point: Point) -> Inputs:
    student = model(point).args
    teacher = (np.roll(array, 1, -1 if i else 0) for i, array in enumerate(student))
    return Inputs((*student, *teacher), differentiated=_differentiated_head(point))


def epoch(point: Point) -> Inputs:
    rows, features, _ = point.shape
    # A step this small is stable, so that the contenders' rounding errors do not grow apart.
    lr = 0.5 if point.variant == "sparse" else 0.5 / features
    options = {"lr": lr, "batch_size": point.batch or 1, "order": np.random.default_rng(4).permutation(rows)}
    return Inputs(model_and_target(point).args, options, updated=(1, 2))


def _differentiated_head(point: Point) -> tuple[int, ...]:
    return (0, 1, 2) if point.variant in WITH_BACKWARD else ()


def _as_separate_arrays(value: Any) -> Any:
    return [row.copy() for row in value] if isinstance(value, np.ndarray) else value


def _on_rows(point: Point, *args: Array) -> Inputs:
    options = {"out": np.empty_like(args[0])} if point.variant == "out" else _OPTIONS.get(point.variant, {})
    return Inputs(args, options, differentiated=(0,) if point.variant == "autograd" else ())


def _normal(shape: tuple[int, ...], dtype: str, seed: int, scale: float = 1.0) -> Array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    values *= scale
    return cast(values, dtype)


def _labels(point: Point) -> Array:
    return np.random.default_rng(3).integers(point.shape[-1], size=point.shape[0])


def _logits(point: Point) -> Array:
    # Spread logits are far enough apart that many exponentials are subnormal or zero.
    scale = -math.log(float_info(point.dtype).tiny) / 3 if point.variant == "spread" else 3
    x = _normal(point.shape, point.dtype, seed=0, scale=scale)
    if point.variant == "masked":
        masked = np.random.default_rng(5).random(point.shape, np.float32) < 0.5
        masked[np.arange(len(x)), _labels(point)] = False
        x[masked] = -np.inf
    return x


def _sparse(point: Point) -> Any:
    from scipy.sparse import csr_array

    rows, features, _ = point.shape
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, features + 1)
    entries = rows * SPARSE_ROW_ENTRIES
    columns = rng.choice(features, entries, p=rng.permutation(frequency / frequency.sum()))
    values = (rng.random(entries) / 2).astype(point.dtype)
    row_of_entry = rng.integers(rows, size=entries)
    return csr_array((values, (row_of_entry.astype(np.int32), columns.astype(np.int32))), shape=(rows, features))
