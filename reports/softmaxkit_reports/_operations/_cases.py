"""The cases of each operation."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._results._records import Effort
from ._case import LAYOUTS, NEW_ARRAY, THE_INPUT, Case
from ._logits import logit_cases
from ._workloads import Array

# (N, D, K): partial tiles of rows, features and classes, then enough work for threads and for BLAS.
_QUICK_MODELS = ((1, 7, 3), (37, 19, 10), (1_003, 130, 17))
_MORE_MODELS = ((5, 1, 2), (64, 16, 32), (20_001, 33, 5), (130, 1_025, 7), (301, 70, 300))


def rows(dtype: str, effort: Effort, *, out: bool = True) -> Iterator[Case]:
    yield from logit_cases(dtype, effort)
    x = _normal((3, 4, 5), dtype) * 3
    yield Case("layout", "one row as a 1-D array", (x[0, 0],))
    yield Case("layout", "a 3-D array", (x,))
    yield Case("size", "no classes", (x[0, :, :0],), library_only=True)
    if out:
        yield from _into_out(Case("options", "out", (x[0],)))
    if effort > Effort.QUICK:
        for axis in (0, 1, (0, 2), None):
            yield Case("options", f"axis={axis}", (x,), {"axis": axis}, library_only=True)


def losses(dtype: str, effort: Effort, *, out: bool = False) -> Iterator[Case]:
    for case in logit_cases(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, _labels_for(x)))
        if case.kind == "precision" and len(x) > 1 and x.shape[1] < 100:
            # Alone, since a mean hides a small loss among larger ones.
            for i in (1, len(x) - 1):
                yield replace(case, args=(x[i : i + 1], x[i : i + 1].argmax(-1)))
    x, labels = _normal((7, 5), dtype) * 3, np.arange(7) % 5
    yield Case("special values", "a masked true class", (np.where(np.eye(7, 5), -np.inf, x), labels))
    same_rows = np.tile(x[0, :2], (300_007, 1))
    yield Case("precision", "a mean over many rows", (same_rows, same_rows.argmin(-1)))
    yield Case(
        "precision", "a sum over many rows", (same_rows, same_rows.argmin(-1)), {"reduction": "sum"}, library_only=True
    )
    for bad in (5, -1):
        yield Case(
            "options", f"the label {bad}", (x, np.where(labels == 3, bad, labels)), raises=True, library_only=True
        )
    if out:
        yield from _into_out(Case("options", "out", (x, labels)))
    for shape in ((7, 5), (33, 300)):
        for case in _with_loss_options((_normal(shape, dtype) * 3,), shape, dtype):
            yield replace(case, smoke=case.smoke and shape == (7, 5))


def one_hot(dtype: str, effort: Effort) -> Iterator[Case]:
    for shape, classes in (((7,), 5), ((0,), 5), ((3, 4), 1), ((70_001,), 3), ((33,), 4_099)):
        labels = np.random.default_rng(0).integers(classes, size=shape)
        yield Case("size", f"{shape} labels of {classes}", (labels, classes), {"dtype": dtype}, smoke=shape == (7,))
    yield Case("options", "a label out of range", (np.array([0, 5]), 5), {"dtype": dtype}, raises=True)


def updates(dtype: str, effort: Effort) -> Iterator[Case]:
    def case(kind: str, title: str, shape: tuple[int, ...], scale: float = 1, **options: Any) -> Case:
        args = _normal(shape, dtype, seed=1), _normal(shape, dtype, seed=2) * scale
        if "momentum" in options:
            options["velocity"] = _normal(shape, dtype, seed=3)
        return Case(kind, title, args, {"lr": 0.3, **options}, updated=(0,))

    ordinary = case("value", "an ordinary step", (3, 5))
    yield replace(ordinary, smoke=True)
    for lr in (0.0, 1e-3, 7.0):
        yield case("value", f"lr={lr}", (3, 5), lr=lr)
    yield case("precision", "a large gradient", (3, 5), scale=1e20)
    tiny = case("precision", "tiny parameters and gradients", (3, 5), scale=1e-20)
    yield replace(tiny, args=(tiny.args[0] * 1e-20, tiny.args[1]))
    for value in (np.nan, np.inf):
        param, grad = ordinary.args
        args = param, np.where(np.eye(3, 5), value, grad)
        yield replace(ordinary, kind="special values", title=f"{value} in the gradient", args=args)
    sizes = (0, 1, 2, 7, 8, 15, 16, 17, 33, 64, 129, 1_025, 4_096)
    for shape in (*((1, size) for size in sizes), (7,), (2, 3, 5), (257, 300), (1_101, 1_000)):
        yield case("size", f"shape {shape}", shape)
    for layout in list(LAYOUTS)[1:]:
        yield replace(ordinary, kind="layout", title=layout, layout=layout)
    yield replace(ordinary, kind="side effect", title="calls in turn", repeat=True)
    for shape in ((3, 5), (257, 300)):
        yield case("options", "a penalty", shape, l2=0.1)
        yield case("options", "momentum", shape, momentum=0.9)
        yield case("options", "Nesterov momentum", shape, momentum=0.9, nesterov=True)
        everything = case("options", "Nesterov momentum and a penalty", shape, momentum=0.9, nesterov=True, l2=0.1)
        yield replace(everything, smoke=shape == (3, 5))


def models(dtype: str, effort: Effort) -> Iterator[Case]:
    """X, W and b. The values are whole numbers over a power of two, so that scores that tie do so exactly."""
    more = effort > Effort.QUICK
    for shape in _QUICK_MODELS + more * _MORE_MODELS:
        yield Case("size", "{} x {} x {}".format(*shape), _model(shape, dtype), smoke=shape == (37, 19, 10))
    X, W, b = _model((37, 19, 10), dtype)
    yield Case("options", "no bias", (X, W, None))
    yield Case("layout", "Fortran order", (X, W, b), layout="Fortran order")
    if more:
        yield Case("layout", "uint8 features", ((np.abs(X) * 8).astype(np.uint8), W / 8, b))
    if more and find_spec("scipy"):
        from scipy.sparse import csr_array

        yield Case("layout", "sparse features", (csr_array(np.where(X > 1, X, 0)), W, b))


def scored_models(dtype: str, effort: Effort) -> Iterator[Case]:
    """As `models`, with weights that make the products round."""
    for case in models(dtype, effort):
        X, W, b = case.args
        yield replace(case, args=(X, W / 1.1, b))


def linear_losses(dtype: str, effort: Effort, *, gradient: bool = False) -> Iterator[Case]:
    for case in scored_models(dtype, effort):
        X, W, _ = case.args
        yield replace(case, args=(*case.args, np.arange(X.shape[0]) * 7 % len(W)))
    model = _model((37, 19, 10), dtype)
    extra = {"l2": 0.1, "input_grad": True} if gradient else {"l2": 0.1}
    for case in _with_loss_options(model, (37, 10), dtype):
        yield replace(case, options=case.options | extra, smoke=False)


def epochs(dtype: str, effort: Effort) -> Iterator[Case]:
    for case in linear_losses(dtype, effort):
        n_rows, features = case.args[0].shape
        options = {name: value for name, value in case.options.items() if name not in ("reduction", "ignore_index")}
        options |= {"lr": 0.3 / features, "order": np.random.default_rng(0).permutation(n_rows)}
        for batch in (1, 16) if n_rows < 100 else (n_rows // 40, n_rows // 2 - 1):
            momentum = {"momentum": 0.5} if batch > 1 and case.kind == "options" else {}
            yield replace(
                case,
                title=f"{case.title}, batch {batch}",
                options=options | momentum | {"batch_size": batch},
                updated=(1, 2),
                smoke=case.smoke and batch > 1,
            )


def _with_loss_options(args: tuple[Array, ...], shape: tuple[int, ...], dtype: str) -> Iterator[Case]:
    n_rows, classes = shape
    labels = np.arange(n_rows) * 3 % classes
    ignoring = np.where(np.arange(n_rows) % 3 == 1, -100, labels)
    soft = np.abs(_normal(shape, dtype, seed=4))
    soft /= soft.sum(-1, keepdims=True)
    weight = {"weight": np.linspace(0.5, 2, classes, dtype=dtype)}
    sample_weight = {"sample_weight": np.linspace(0, 3, n_rows, dtype=dtype)}
    smoothing, ignore = {"label_smoothing": 0.125}, {"ignore_index": -100}
    everything = {**weight, **sample_weight, **smoothing, "reduction": "mean"}

    yield Case("options", "class weights", (*args, labels), weight)
    yield Case("options", "sample weights", (*args, labels), sample_weight)
    yield Case("options", "label smoothing", (*args, labels), smoothing)
    yield Case("options", "ignored rows", (*args, ignoring), ignore)
    yield Case("options", "a sum", (*args, labels), {"reduction": "sum"}, library_only=True)
    yield Case("options", "soft targets", (*args, soft), library_only=True)
    for title, target in (("labels", ignoring), ("soft targets", soft)):
        yield Case("options", f"{title} with every option", (*args, target), everything, library_only=True, smoke=True)


def _into_out(case: Case) -> Iterator[Case]:
    for out in (NEW_ARRAY, THE_INPUT):
        yield replace(case, title=f"out is {out}", options={"out": out}, library_only=True)


def _labels_for(x: Array) -> Array:
    """By turns the most likely class, the least likely one that is not masked, the last and the first."""
    turn = np.arange(len(x)) % 4
    finite = np.isfinite(x)
    top, bottom = np.where(finite, x, -np.inf).argmax(-1), np.where(finite, x, np.inf).argmin(-1)
    labels = np.choose(turn, [top, bottom, x.shape[1] - 1, 0])
    # Losses near the largest number would overflow any sum of them.
    picked = np.take_along_axis(x, np.column_stack([labels, top]), -1).astype(np.float64) / 2
    with np.errstate(invalid="ignore"):
        return np.where(picked[:, 1] - picked[:, 0] < 1e30, labels, top)


def _model(shape: tuple[int, int, int], dtype: str) -> tuple[Array, Array, Array]:
    n_rows, features, classes = shape
    X, W, b = (
        (8 * _normal(size, dtype, seed)).round() / 8
        for seed, size in enumerate([(n_rows, features), (classes, features), (classes,)])
    )
    return X, W / 2 ** (features.bit_length() // 2), b


def _normal(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
