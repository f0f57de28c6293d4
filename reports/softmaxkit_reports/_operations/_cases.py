"""The cases of each operation that need no option, and the inputs on which its options are tried.

Their arrays are rounded to the dtype under test afterwards.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import softmaxkit_reference as reference

from .._arrays import HALVES, Array
from .._results._records import Effort
from .._ulp import float_info
from ._case import LAYOUTS, NEW_ARRAY, THE_INPUT, Case
from ._logits import hard_rows, logit_cases, normal

# (N, D, K): partial tiles of rows, features and classes, then enough work for threads and for BLAS.
_QUICK_MODELS = ((1, 7, 3), (37, 19, 10), (1_003, 130, 17), (4_099, 5, 10))
_MORE_MODELS = ((5, 1, 2), (64, 16, 32), (20_001, 33, 5), (130, 1_025, 7), (301, 70, 300))
# So many numbers into the stream of seed 0, the next is within 5e-9 of 0, and within 2e-9 of 1.
_BEFORE_EXTREME_NUMBERS = {0: 122_151_177, 1: 14_817_372}


def rows(dtype: str, effort: Effort, *, out: bool = True) -> Iterator[Case]:
    yield from logit_cases(dtype, effort)
    yield from _other_axes(lambda x: (x,), effort)
    if out:
        yield from _into_out(Case("options", "out", (normal((4, 5)) * 3,)))


def row_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    x = 3 * normal((7, 5))
    yield Case("options", "ordinary logits", (x,))
    for shape in ((33, 300), (3, 9_001), (4_099, 5), *[(3, 70_001)] * (effort > Effort.QUICK)):
        yield Case("size", "{:,} rows of {:,}".format(*shape), (3 * normal(shape),))
    for offset in (200, -200):
        yield Case("shift", f"logits near {offset}", (x + offset,))
    yield Case("shift", "far-apart logits", (x * 40,))
    yield Case("special values", "a masked class", (np.where(np.arange(5) == 2, -np.inf, x),))
    yield Case("layout", "every other column", (x,), layout="every other column")


def backward(dtype: str, effort: Effort, *, log: bool = False) -> Iterator[Case]:
    """A forward result, and the gradient that reaches it."""
    arguments = partial(_result_and_upstream, log=log)
    for case in logit_cases(dtype, effort):
        if case.kind != "shift" and not case.overflowed:
            yield replace(case, args=arguments(*case.args))
    yield from _other_axes(arguments, effort)
    yield from _into_out(Case("options", "out", arguments(normal((4, 5)))))


def backward_inputs(dtype: str, effort: Effort, *, log: bool = False) -> Iterator[Case]:
    for case in row_inputs(dtype, effort):
        yield replace(case, args=_result_and_upstream(case.args[0], log=log))


def divergences(dtype: str, effort: Effort, *, out: bool = False) -> Iterator[Case]:
    """The student's logits and the teacher's, which are hard in the same way."""
    for case in logit_cases(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, x.astype(float) + normal(x.shape, seed=1)))
    for shape in ((7, 5), (7, 300)):
        x, teacher = 3 * normal(shape), 3 * normal(shape, seed=1)
        yield Case("precision", "a student equal to its teacher", (x, x))
        yield Case("precision", "a student close to its teacher", (x, x + 1e-4 * teacher))
        unlikely = np.where(one := np.eye(*shape), np.log(float(float_info(dtype).tiny)) / 2, teacher / 3)
        yield Case(
            "special values", "a masked class that the teacher finds unlikely", (np.where(one, -np.inf, x), unlikely)
        )
        for kind, title, hard in hard_rows(x.copy, float_info(dtype)):
            if not np.isposinf(hard).any():
                yield Case(kind, f"{title}, in the teacher alone", (teacher, hard))
                # A loss near the largest number would overflow a sum of them.
                if np.ptp(np.where(np.isfinite(hard), hard / 2, 0)) < float(float_info(dtype).max) / 512:
                    yield Case(kind, f"{title}, in the student alone", (hard, teacher))
    if out:
        yield from _into_out(Case("options", "out", (x, teacher)))


def divergence_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    for case in row_inputs(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, x + 3 * normal(x.shape, seed=1)))


def draws(dtype: str, effort: Effort) -> Iterator[Case]:
    """Each of a few rows is repeated, so that the classes' frequencies show."""
    more = effort > Effort.QUICK
    peaked, tail = [0, 2, -1, 1, 0.5, -3], 20_000 if more else 4_000
    yield _repeated("value", "a peaked row", [peaked], 200_000 if more else 60_000)
    yield _repeated("value", "a flat row", np.zeros((1, 37)), 10_000)
    yield _repeated("value", "a wide row", 2 * normal((1, 300)), 2_000)
    yield _repeated("value", "a rare class", [[-7.5, 0]], 60_000)
    yield _repeated("size", "a long tail of unlikely classes", [[np.log(tail), *normal((tail,)) / 4]], 120)
    yield _repeated("special values", "masked ends", [[-np.inf, *peaked, -np.inf]], 30_000)
    for hard in logit_cases(dtype, effort):
        if hard.kind != "value" and np.isfinite(hard.args[0].astype(float).max(-1)).all():
            yield replace(hard, options={"rng": 0})
    for end, skipped in _BEFORE_EXTREME_NUMBERS.items():
        for row in np.pad(normal((12, 37)), [(0, 0), (1, 1)], constant_values=-np.inf):
            yield Case("precision", f"a random number next to {end}", (row[None],), {"rng": skipped}, strict_only=True)
    for value in (np.nan, -np.inf):
        yield replace(
            _repeated("special values", f"a row of {value}", [[value] * 3], 2), raises=True, library_only=True
        )
    yield from _draws_by_row(next(draw_inputs(dtype, effort)))


def _draws_by_row(ordinary: Case) -> Iterator[Case]:
    """Each option with a value for each row, then all of them. A value that is off stands among the others."""
    turn = np.arange(len(ordinary.args[0])) // 200
    values = {"temperature": [0.6, 0, 2, 1], "top_k": [4, 2, 0], "top_p": [0.85, 1, 0.6, 0.7], "min_p": [0, 0.12, 0.4]}
    by_row: dict[str, Any] = {name: np.asarray(some).take(turn, mode="wrap") for name, some in values.items()}
    for options in (*({name: value} for name, value in by_row.items()), by_row, by_row | {"return_log_prob": True}):
        title = f"{' and '.join(options)} for each row"
        yield replace(ordinary, title=title, options=ordinary.options | options, library_only=True)
    for name, value in by_row.items():
        options = ordinary.options | {name: np.where(turn == 3, -2, value)}
        yield replace(ordinary, title=f"{name} of -2 in some rows", options=options, raises=True, library_only=True)


def draw_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    """Rows from flat to steep, so that for each two cuts there is one in which their order matters."""
    falling = np.random.default_rng(0).permuted(np.tile(-(np.arange(8) ** 0.9), (5, 1)), axis=1)
    x = falling * [[0.13], [0.27], [0.42], [0.6], [0.95]] + [[0], [4], [-3], [1], [-1]]
    yield _repeated("options", "ordinary logits", x, 600)
    yield _repeated("options", "tied logits", [[1, 0, 1, 2, 0, 1, -1, 2]], 1_500)
    yield _repeated("shift", "logits near 100 and -100", [100 + falling[0], falling[1] - 100], 300)
    yield _repeated("special values", "masked classes", np.where(np.arange(8) % 3 == 1, x[:2], -np.inf), 300)
    yield _repeated("size", "a wide row", normal((1, 5_000)) / 2, 150)
    if effort > Effort.QUICK:
        vocabulary = normal((1, 70_001)) - 20
        vocabulary[0, ::10_000] = falling[2] * 0.42
        yield _repeated("size", "a vocabulary with a few likely classes", vocabulary, 30)


def losses(dtype: str, effort: Effort, *, out: bool = False) -> Iterator[Case]:
    for case in logit_cases(dtype, effort):
        (x,) = case.args
        yield replace(case, args=(x, _labels_for(x.astype(float), dtype)))
        if case.kind == "precision" and len(x) > 1 and x.shape[1] < 100:
            # Alone, since a mean hides a small loss among larger ones.
            for i in (1, len(x) - 1):
                yield replace(case, args=(x[i : i + 1], x[i : i + 1].argmax(-1)))
    x, labels = normal((7, 5)) * 3, np.arange(7) % 5
    yield Case("special values", "a masked true class", (np.where(np.eye(7, 5), -np.inf, x), labels))
    same_rows = np.tile(x[0, :2], (300_007, 1))
    yield Case("precision", "a mean over many rows", (same_rows, same_rows.argmin(-1)))
    yield Case("precision", "a sum over many rows", (same_rows, same_rows.argmin(-1)), {"reduction": "sum"})
    for bad in (5, -1):
        yield Case(
            "options", f"the label {bad}", (x, np.where(labels == 3, bad, labels)), raises=True, library_only=True
        )
    if out:
        yield from _into_out(Case("options", "out", (x, labels)))


def loss_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    for case in row_inputs(dtype, effort):
        (x,) = case.args
        # Some are right, since smoothing does not change the mean loss of labels that are all random.
        labels = np.where(np.arange(len(x)) % 3 == 1, x.argmax(-1), _some_labels(*x.shape))
        yield replace(case, args=(x, np.where(np.isfinite(x[np.arange(len(x)), labels]), labels, 1)))


def one_hot(dtype: str, effort: Effort) -> Iterator[Case]:
    yield Case("value", "ordinary labels", (_some_labels(7, 5), 5), {"dtype": dtype}, smoke=True)
    for shape, classes in (((0,), 5), ((3, 4), 1), ((70_001,), 3), ((33,), 4_099)):
        labels = np.random.default_rng(0).integers(classes, size=shape)
        yield Case("size", f"{shape} labels of {classes}", (labels, classes), {"dtype": dtype})
    yield Case("options", "the label 5", (np.array([0, 5]), 5), {"dtype": dtype}, raises=True, library_only=True)


def updates(dtype: str, effort: Effort) -> Iterator[Case]:
    def case(kind: str, title: str, shape: tuple[int, ...], scale: float = 1, **options: Any) -> Case:
        args = normal(shape, seed=1), normal(shape, seed=2) * scale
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


def update_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    def case(kind: str, title: str, shape: tuple[int, ...], lr: float = 0.3, scale: Any = 1, **flags: Any) -> Case:
        return Case(kind, title, (normal(shape, 1), normal(shape, 2) * scale), {"lr": lr}, updated=(0,), **flags)

    yield case("options", "an ordinary step", (3, 5))
    yield case("options", "lr=0.0", (3, 5), lr=0.0)
    yield case("options", "no gradient", (3, 5), scale=0)
    yield case("options", "no gradient in some entries", (3, 5), scale=np.arange(5) % 2)
    yield case("layout", "Fortran order", (3, 5), layout="Fortran order")
    for shape in ((7,), (257, 301)):
        yield case("size", f"shape {shape}", shape)


def models(dtype: str, effort: Effort) -> Iterator[Case]:
    """X, W and b. The values are whole numbers over a power of two, so that scores that tie do so exactly."""
    more = effort > Effort.QUICK
    for shape in ((3, 2, 4), (4, 16, 8)):
        yield Case("value", "an ordinary model", small_model(shape))
    for shape in _QUICK_MODELS + more * _MORE_MODELS:
        yield Case("size", "{} x {} x {}".format(*shape), small_model(shape), smoke=shape == (37, 19, 10))
    X, W, b = small_model((7, 3, 10))
    for offset in (800, -800):
        yield Case("shift", f"scores near {offset}", (X[:3], W, b + offset))
    yield Case("shift", "far-apart scores", (X, W * 64, b))
    yield Case("precision", "tied scores", (X, W[np.arange(10) % 3], b[np.arange(10) % 3]))
    yield Case("special values", "a class that the bias masks", (X, W, np.where(np.arange(10) == 5, -np.inf, b)))
    yield Case("side effect", "calls in turn", (X, W, b), repeat=True)
    X, W, b = small_model((37, 19, 10))
    yield Case("options", "no bias", (X, W, None), library_only=True)
    for layout in ("Fortran order", "a slice of a wider array"):
        yield Case("layout", layout, (X, W, b), layout=layout)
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
    X, W, b = small_model((7, 3, 10))
    yield Case("special values", "NaN in one row", (np.where(np.arange(7)[:, None] == 1, np.nan, X), W, b))


def linear_losses(dtype: str, effort: Effort) -> Iterator[Case]:
    for case in scored_models(dtype, effort):
        X, W, b = case.args
        labels = np.arange(X.shape[0]) * 7 % len(W)
        yield replace(case, args=(X, W, b, labels if b is None else np.where(np.isfinite(b[labels]), labels, 0)))


def linear_loss_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    def case(kind: str, title: str, shape: tuple[int, int, int], offset: float = 0) -> Case:
        X, W, b = small_model(shape)
        return Case(kind, title, (X, W * 2.2, b + offset, _some_labels(len(X), len(W))))

    yield case("options", "an ordinary model", (7, 3, 10))
    yield case("shift", "scores near 100", (7, 3, 10), 100)
    for shape in ((4_099, 5, 10), *[(33, 19, 300)] * (effort > Effort.QUICK)):
        yield case("size", "{} x {} x {}".format(*shape), shape)


def epochs(dtype: str, effort: Effort) -> Iterator[Case]:
    # The loss of a row with NaN is an error, and a masked class would take a step from -inf.
    for case in (case for case in linear_losses(dtype, effort) if case.kind != "special values"):
        n_rows = case.args[0].shape[0]
        for batch in (1, 16) if n_rows < 100 else (n_rows // 40, n_rows // 2 - 1):
            yield _in_batches(case, batch)
    X, W, b = small_model((37, 19, 10))
    labels = _some_labels(37, 10)
    repeating = _in_batches(Case("value", "an order that repeats and leaves out rows", (X, W, b, labels)), 4)
    yield replace(repeating, options=repeating.options | {"order": np.arange(23) ** 2 % 37})
    skipping = np.where(np.arange(37) % 3 == 1, -100, labels)
    yield _in_batches(Case("options", "ignored rows", (X, W, b, skipping), library_only=True), 2)


def epoch_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    for shape, batch in (((37, 19, 10), 16), ((7, 19, 10), 1), ((1_003, 19, 10), 300)):
        args = (*small_model(shape), _some_labels(shape[0], shape[2]))
        yield _in_batches(Case("options" if batch < 100 else "size", "{} x {} x {}".format(*shape), args), batch)


def _in_batches(case: Case, batch: int) -> Case:
    n_rows, features = case.args[0].shape
    # Far-apart scores make a step's result swing with their rounding, unless it is small.
    lr = 0.3 / features / max(1, np.abs(case.args[1]).max())
    options = {"lr": float(lr), "batch_size": batch, "order": np.random.default_rng(0).permutation(n_rows)}
    title = f"{case.title}, batch {batch}"
    return replace(case, title=title, options=options, updated=(1, 2), smoke=case.smoke and batch > 1)


def _result_and_upstream(x: Array, *, log: bool) -> tuple[Array, ...]:
    return (reference.log_softmax if log else reference.softmax)(x.astype(float)), normal(x.shape, seed=1)


def _repeated(kind: str, title: str, rows: Any, times: int) -> Case:
    return Case(kind, title, (np.asarray(rows, float).repeat(times, 0),), {"rng": 0})


def _some_labels(n_rows: int, classes: int) -> Array:
    """Of classes that are unevenly common, the first and the last among them."""
    labels = np.random.default_rng(8).integers(classes, size=n_rows)
    labels[-1], labels[len(labels) // 3] = 0, classes - 1
    return labels


def _other_axes(arguments: Callable[[Array], tuple[Array, ...]], effort: Effort) -> Iterator[Case]:
    x = normal((3, 4, 5)) * 3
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


def small_model(shape: tuple[int, int, int]) -> tuple[Array, Array, Array]:
    n_rows, features, classes = shape
    X, W, b = (
        (8 * normal(size, seed)).round() / 8
        for seed, size in enumerate([(n_rows, features), (classes, features), (classes,)])
    )
    return X, W / 2 ** (features.bit_length() // 2), b
