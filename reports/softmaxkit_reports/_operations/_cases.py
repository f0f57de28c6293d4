"""The cases of each operation. Their arrays are rounded to the dtype under test afterwards."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

import softmaxkit_reference as reference

from .._arrays import HALVES, Array
from .._results._records import Effort
from .._ulp import float_info
from ._case import LAYOUTS, NEW_ARRAY, THE_INPUT, Case
from ._logits import logit_cases

# (N, D, K): partial tiles of rows, features and classes, then enough work for threads and for BLAS.
_QUICK_MODELS = ((1, 7, 3), (37, 19, 10), (1_003, 130, 17))
_MORE_MODELS = ((5, 1, 2), (64, 16, 32), (20_001, 33, 5), (130, 1_025, 7), (301, 70, 300))
_OPTION_SHAPES = ((7, 5), (33, 300))
_SAMPLING_OPTIONS: tuple[dict[str, Any], ...] = (
    {"temperature": 0.6},
    {"top_k": 3},
    {"top_p": 0.7},
    {"min_p": 0.2},
    {"temperature": 2.0, "top_k": 5, "top_p": 0.8, "min_p": 0.4},
)


def rows(dtype: str, effort: Effort, *, out: bool = True) -> Iterator[Case]:
    yield from logit_cases(dtype, effort)
    yield from _other_axes(lambda x: (x,), effort)
    if out:
        yield from _into_out(Case("options", "out", (_normal((4, 5)) * 3,)))
    yield from _with_row_options()


def softmax(dtype: str, effort: Effort) -> Iterator[Case]:
    yield from rows(dtype, effort)
    for case in (Case("options", "", (_normal((7, 5)) * 3,)), *_with_row_options()):
        options = case.options | {"return_logsumexp": True}
        yield replace(case, title=f"{case.title} with logsumexp".lstrip(), options=options, smoke=False)


def backward(dtype: str, effort: Effort, *, log: bool = False) -> Iterator[Case]:
    """A forward result, and the gradient that reaches it."""

    def arguments(x: Array) -> tuple[Array, ...]:
        return (reference.log_softmax if log else reference.softmax)(x.astype(float)), _normal(x.shape, seed=1)

    for case in logit_cases(dtype, effort):
        if case.kind != "shift" and not case.overflowed:
            yield replace(case, args=arguments(*case.args))
    yield from _other_axes(arguments, effort)
    yield from _into_out(Case("options", "out", arguments(_normal((4, 5)))))
    for shape in _OPTION_SHAPES:
        yield Case("options", "a temperature", arguments(_normal(shape)), {"temperature": 0.7}, smoke=shape == (7, 5))


def divergences(dtype: str, effort: Effort, *, out: bool = False) -> Iterator[Case]:
    """The student's logits and the teacher's, which are hard in the same way."""
    for case in logit_cases(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, x.astype(float) + _normal(x.shape, seed=1)))
    for shape in _OPTION_SHAPES:
        x, teacher = 3 * _normal(shape), 3 * _normal(shape, seed=1)
        yield Case("precision", "a student equal to its teacher", (x, x))
        yield Case("precision", "a student close to its teacher", (x, x + 1e-4 * teacher))
        yield Case("shift", "a teacher far from 0", (x, teacher + 1_000))
        yield Case("special values", "classes that the teacher masks", (x, np.where(np.eye(*shape), -np.inf, teacher)))
        yield Case("options", "a temperature", (x, teacher), {"temperature": 2.5})
        yield Case("options", "sample weights", (x, teacher), {"sample_weight": np.linspace(0, 3, len(x))})
        yield Case("options", "a sum", (x, teacher), {"reduction": "sum"}, library_only=True)
    if out:
        yield from _into_out(Case("options", "out", (x, teacher)))


def draws(dtype: str, effort: Effort) -> Iterator[Case]:
    """Each of a few rows is repeated, so that the classes' frequencies show."""

    def case(kind: str, title: str, row: Any, times: int = 20_000, **options: Any) -> Case:
        return Case(kind, title, (np.tile(np.asarray(row, float), (times, 1)),), {"rng": 0, **options})

    peaked, tied, wide = [0, 2, -1, 1, 0.5, -3], [1, 0, 1, 2, 0, 1, -1], 2 * _normal((300,))
    yield case("value", "a peaked row", peaked)
    yield case("value", "a wide row", wide, 2_000)
    yield case("size", "a flat row", np.zeros(37), 5_000)
    for hard in logit_cases(dtype, effort):
        if hard.kind != "value" and np.isfinite(hard.args[0].astype(float).max(-1)).all():
            yield replace(hard, options={"rng": 0})
    for name, row, times in (("a peaked row", peaked, 20_000), ("ties", tied, 20_000), ("a wide row", wide, 2_000)):
        for options in _SAMPLING_OPTIONS:
            yield case("options", f"{name} with {', '.join(options)}", row, times, **options)
    yield case("options", "a mask", peaked, where=np.arange(6) != 1)
    yield case("options", "temperature 0", [1, 2, 0, 2], 3, temperature=0.0)
    for value in (np.nan, -np.inf):
        yield replace(case("special values", f"a row of {value}", [value] * 3, 2), raises=True, library_only=True)


def losses(dtype: str, effort: Effort, *, out: bool = False) -> Iterator[Case]:
    for case in logit_cases(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, _labels_for(x.astype(float), dtype)))
        if case.kind == "precision" and len(x) > 1 and x.shape[1] < 100:
            # Alone, since a mean hides a small loss among larger ones.
            for i in (1, len(x) - 1):
                yield replace(case, args=(x[i : i + 1], x[i : i + 1].argmax(-1)))
    x, labels = _normal((7, 5)) * 3, np.arange(7) % 5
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
    for shape in _OPTION_SHAPES:
        for case in _with_loss_options((_normal(shape) * 3,), shape):
            yield replace(case, smoke=case.smoke and shape == (7, 5))


def one_hot(dtype: str, effort: Effort) -> Iterator[Case]:
    for shape, classes in (((7,), 5), ((0,), 5), ((3, 4), 1), ((70_001,), 3), ((33,), 4_099)):
        labels = np.random.default_rng(0).integers(classes, size=shape)
        yield Case("size", f"{shape} labels of {classes}", (labels, classes), {"dtype": dtype}, smoke=shape == (7,))
    yield Case("options", "a label out of range", (np.array([0, 5]), 5), {"dtype": dtype}, raises=True)


def updates(dtype: str, effort: Effort) -> Iterator[Case]:
    def case(kind: str, title: str, shape: tuple[int, ...], scale: float = 1, **options: Any) -> Case:
        args = _normal(shape, seed=1), _normal(shape, seed=2) * scale
        if "momentum" in options:
            options["velocity"] = _normal(shape, seed=3)
        return Case(kind, title, args, {"lr": 0.3, **options}, updated=(0,))

    large = min(1e20, float(float_info(dtype).max) ** 0.5)
    ordinary = case("value", "an ordinary step", (3, 5))
    yield replace(ordinary, smoke=True)
    for lr in (0.0, 1e-3, 7.0):
        yield case("value", f"lr={lr}", (3, 5), lr=lr)
    yield case("precision", "a large gradient", (3, 5), scale=large)
    tiny = case("precision", "tiny parameters and gradients", (3, 5), scale=1 / large)
    yield replace(tiny, args=(tiny.args[0] / large, tiny.args[1]))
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
    for shape in ((3, 2, 4), (4, 16, 8)):
        yield Case("value", "an ordinary model", _model(shape))
    for shape in _QUICK_MODELS + more * _MORE_MODELS:
        yield Case("size", "{} x {} x {}".format(*shape), _model(shape), smoke=shape == (37, 19, 10))
    X, W, b = _model((37, 19, 10))
    for offset in (800, -800):
        yield Case("shift", f"scores near {offset}", (X[:3], W, b + offset))
    yield Case("options", "no bias", (X, W, None), library_only=True)
    yield Case("layout", "Fortran order", (X, W, b), layout="Fortran order")
    if more:
        yield Case("layout", "uint8 features", ((np.abs(X) * 8).astype(np.uint8), W / 8, b), library_only=True)
    if more and dtype not in HALVES and find_spec("scipy"):
        from scipy.sparse import csr_array

        yield Case(
            "layout", "sparse features", (csr_array(np.where(X > 1, X, 0).astype(dtype)), W, b), library_only=True
        )


def scored_models(dtype: str, effort: Effort) -> Iterator[Case]:
    """As `models`, with weights that make the products round."""
    for case in models(dtype, effort):
        X, W, b = case.args
        yield replace(case, args=(X, W / 1.1, b))


def linear_losses(dtype: str, effort: Effort, *, gradient: bool = False) -> Iterator[Case]:
    for case in scored_models(dtype, effort):
        X, W, _ = case.args
        yield replace(case, args=(*case.args, np.arange(X.shape[0]) * 7 % len(W)))
    model = _model((37, 19, 10))
    extra = {"l2": 0.1, "input_grad": True} if gradient else {"l2": 0.1}
    for case in _with_loss_options(model, (37, 10)):
        yield replace(case, options=case.options | (extra if case.library_only else {}), smoke=False)
    for name, value in extra.items():
        yield Case("options", name, (*model, np.arange(37) % 10), {name: value})


def epochs(dtype: str, effort: Effort) -> Iterator[Case]:
    for case in linear_losses(dtype, effort):
        if case.options.keys() & {"temperature", "softcap", "z_loss"}:
            continue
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


def _with_loss_options(args: tuple[Array, ...], shape: tuple[int, ...]) -> Iterator[Case]:
    n_rows, classes = shape
    labels = np.arange(n_rows) * 3 % classes
    ignoring = np.where(np.arange(n_rows) % 3 == 1, -100, labels)
    soft = np.abs(_normal(shape, seed=4))
    soft /= soft.sum(-1, keepdims=True)
    weight = {"weight": np.linspace(0.5, 2, classes)}
    sample_weight = {"sample_weight": np.linspace(0, 3, n_rows)}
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
    fused = {"temperature": 1.7, "softcap": 5.0, "z_loss": 0.01}
    for name, value in fused.items():
        yield Case("options", name, (*args, labels), {name: value})
    for title, target in (("labels", ignoring), ("soft targets", soft)):
        title = f"{title} with every option and {', '.join(fused)}"
        yield Case("options", title, (*args, target), everything | fused, library_only=True, smoke=target is ignoring)


def _with_row_options() -> Iterator[Case]:
    for shape in (*_OPTION_SHAPES, (3, 9_001)):
        x, (row, column) = 3 * _normal(shape), np.indices(shape)
        # The first row is empty.
        causal, padding = column < row * shape[1] // (shape[0] - 1), np.arange(shape[1]) % 3 > 0
        both = {"where": causal, "temperature": 1.3}
        for temperature in (0.7, 8.0):
            yield Case("options", f"temperature {temperature}", (x,), {"temperature": temperature})
        yield Case("options", "a mask that every row shares", (x,), {"where": padding})
        yield Case("options", "NaN under a mask, and an empty row", (np.where(causal, x, np.nan),), {"where": causal})
        yield Case("options", "a mask and a temperature", (x,), both, smoke=shape == (7, 5))


def _other_axes(arguments: Callable[[Array], tuple[Array, ...]], effort: Effort) -> Iterator[Case]:
    x = _normal((3, 4, 5)) * 3
    yield Case("layout", "one row as a 1-D array", arguments(x[0, 0]))
    yield Case("layout", "a 3-D array", arguments(x))
    yield Case("size", "no classes", arguments(x[0, :, :0]), library_only=True)
    if effort > Effort.QUICK:
        for axis in (0, 1, (0, 2), None):
            yield Case("options", f"axis={axis}", arguments(x), {"axis": axis}, library_only=True)


def _into_out(case: Case) -> Iterator[Case]:
    for out in (NEW_ARRAY, THE_INPUT):
        yield replace(case, title=f"out is {out}", options={"out": out}, library_only=True)


def _labels_for(x: Array, dtype: str) -> Array:
    """By turns the most likely class, the least likely one that is not masked, the last and the first."""
    turn = np.arange(len(x)) % 4
    finite = np.isfinite(x)
    top, bottom = np.where(finite, x, -np.inf).argmax(-1), np.where(finite, x, np.inf).argmin(-1)
    labels = np.choose(turn, [top, bottom, x.shape[1] - 1, 0])
    # Losses near the largest number would overflow any sum of them.
    picked = np.take_along_axis(x, np.column_stack([labels, top]), -1) / 2
    with np.errstate(invalid="ignore"):
        return np.where(picked[:, 1] - picked[:, 0] < min(1e30, float(float_info(dtype).max) / 256), labels, top)


def _model(shape: tuple[int, int, int]) -> tuple[Array, Array, Array]:
    n_rows, features, classes = shape
    X, W, b = (
        (8 * _normal(size, seed)).round() / 8
        for seed, size in enumerate([(n_rows, features), (classes, features), (classes,)])
    )
    return X, W / 2 ** (features.bit_length() // 2), b


def _normal(shape: tuple[int, ...], seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape)
