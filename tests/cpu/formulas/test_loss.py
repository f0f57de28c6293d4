"""The interface of one_hot, cross_entropy and cross_entropy_grad: options, targets and errors."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, assert_ulp
from support.layouts import LAYOUTS, WRITABLE_LAYOUTS
from support.losses import OPTION_SETS, exactly, target_and_options
from support.rows import DTYPES

each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
SHAPES = [(1, 4), (37, 2), (37, 10), (19, 45), (5, 1001)]
EVERY_OPTION = ["labels+weight+sample_weight+ignored+smoothing", "soft+weight+sample_weight+smoothing"]


def problem(names, rng, shape, dtype):
    return rng.normal(0, 3, shape).astype(dtype), *target_and_options(names, rng, *shape, dtype)


def check(x, target, limit=12, **options):
    """Weights, sums and the mean's divisor each round once more, hence a limit above the rows' 8 ULP."""
    exact_loss, exact_grad = exactly(reference.cross_entropy_grad, x, target, **options)
    loss, grad = softmaxkit.cross_entropy_grad(x, target, **options)
    for actual in (loss, softmaxkit.cross_entropy(x, target, **options)):
        assert actual.dtype == x.dtype
        assert_ulp(actual, exact_loss, limit)
    assert grad.dtype == x.dtype
    # p - t cancels unless t is one-hot, so the unit is set by the largest entry.
    assert_close(grad, exact_grad, limit)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("names", OPTION_SETS)
@each_reduction
def test_options(names, reduction, dtype, rng):
    for shape in SHAPES[1:]:
        x, target, options = problem(names, rng, shape, dtype)
        check(x, target, reduction=reduction, **options)


@pytest.mark.parametrize("names", EVERY_OPTION)
@pytest.mark.parametrize("shape", [(30_001, 7), (701, 300), (1, 140_001), (3, 100_003)])
def test_options_across_threads(names, shape, rng):
    x, target, options = problem(names, rng, shape, np.float32)
    check(x, target, **options)


@pytest.mark.parametrize("names", [names for names in OPTION_SETS if "sample_weight" not in names])
@pytest.mark.parametrize("more", ["", "+weight+smoothing"])
@each_reduction
def test_options_mean_what_they_mean_in_torch(names, more, reduction, rng):
    torch = pytest.importorskip("torch")
    x, target, options = problem(names + more, rng, (23, 6), np.float64)
    logits = torch.tensor(x, requires_grad=True)
    as_tensors = {name: torch.tensor(value) if name == "weight" else value for name, value in options.items()}
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction=reduction, **as_tensors)
    expected.sum().backward()

    loss, grad = softmaxkit.cross_entropy_grad(x, target, reduction=reduction, **options)
    assert_close(loss, expected.detach().numpy(), 32)
    assert_close(grad, logits.grad.numpy(), 32)


@pytest.mark.parametrize("names", ["labels+weight+smoothing", "soft+weight"])
def test_a_whole_sample_weight_repeats_the_row(names, rng):
    x, target, options = problem(names, rng, (23, 6), np.float64)
    repeats = rng.integers(4, size=23)
    weighted = softmaxkit.cross_entropy(x, target, sample_weight=repeats, **options)
    assert_ulp(weighted, softmaxkit.cross_entropy(x.repeat(repeats, 0), target.repeat(repeats, 0), **options), 16)


@pytest.mark.parametrize("ignore_index", [0, 2, -1, 5, 255, 2**40])
def test_any_ignore_index(ignore_index, rng):
    x, labels, _ = problem("labels", rng, (37, 5), np.float32)
    labels[::4] = ignore_index
    check(x, labels, ignore_index=ignore_index)


@pytest.mark.parametrize(
    ("labels", "options"),
    [([-100, -100], {}), ([0, 1], {"sample_weight": [0, 0]}), ([0, 0], {"weight": [0, 1, 1]})],
    ids=["ignored", "sample_weight", "weight"],
)
def test_no_counted_rows(labels, options):
    x = np.float32([[1, 2, 3], [3, 1, 2]])
    for reduction, expected in [("mean", np.nan), ("sum", 0), ("none", [0, 0])]:
        loss, grad = softmaxkit.cross_entropy_grad(x, labels, reduction=reduction, **options)
        assert_same(loss, np.float32(expected))
        assert_same(softmaxkit.cross_entropy(x, labels, reduction=reduction, **options), np.float32(expected))
        assert_same(grad, np.zeros_like(x))


@pytest.mark.parametrize(
    ("shape", "target_shape"), [((0, 4), (0,)), ((0, 4), (0, 4)), ((2, 0, 4), (2, 0)), ((0, 0), (0,))]
)
@each_reduction
def test_no_rows(shape, target_shape, reduction):
    check(np.empty(shape, np.float32), np.empty(target_shape), reduction=reduction)


@each_reduction
def test_no_classes(reduction):
    x = np.empty((2, 0), np.float32)
    check(x, x, reduction=reduction)
    check(x, np.full(2, -100), reduction=reduction)
    with pytest.raises(ValueError, match="target"):
        softmaxkit.cross_entropy(x, [0, 0], reduction=reduction)


@pytest.mark.parametrize("names", EVERY_OPTION)
@each_reduction
def test_leading_axes_are_rows(names, reduction, rng):
    x, target, options = problem(names, rng, (24, 6), np.float32)
    options["sample_weight"] = options["sample_weight"].reshape(2, 3, 4)
    check(x.reshape(2, 3, 4, 6), target.reshape(2, 3, 4, *target.shape[1:]), reduction=reduction, **options)


@pytest.mark.parametrize("target", [2, np.int32(2), [0.25, 0.25, 0.5]])
@each_reduction
def test_one_row(target, reduction):
    check(np.float32([1, 2, 0.5]), target, reduction=reduction)


def test_reduced_losses_are_numpy_scalars():
    assert type(softmaxkit.cross_entropy(np.float32([[1, 2]]), [0])) is np.float32
    assert type(softmaxkit.cross_entropy_grad([[1, 2]], [0])[0]) is np.float64


@pytest.mark.parametrize("names", ["labels", *EVERY_OPTION])
@each_reduction
def test_float16(names, reduction, rng):
    for shape in [(37, 10), (301, 700)] if reduction == "mean" else [(37, 10)]:
        x, target, options = problem(names, rng, shape, np.float16)
        check(x, target, 0.51, reduction=reduction, **options)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64, np.float16, np.float32, np.float64, bool])
def test_dtype_of_target_and_weights_does_not_matter(dtype, rng):
    x, labels = rng.normal(size=(37, 2)).astype(np.float32), rng.integers(2, size=37)
    for target in (labels, reference.one_hot(labels, 2)):
        ones = {"weight": np.ones(2, dtype), "sample_weight": np.ones(37, dtype)}
        exact_loss, exact_grad = exactly(reference.cross_entropy_grad, x, target)
        loss, grad = softmaxkit.cross_entropy_grad(x, target.astype(dtype), **ones)
        assert loss.dtype == grad.dtype == np.float32
        assert_ulp(loss, exact_loss)
        assert_ulp(grad, exact_grad)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", EVERY_OPTION)
def test_layout_does_not_matter_and_inputs_are_kept(names, layout, rng):
    x, target, options = problem(names, rng, (37, 10), np.float32)
    arrays = {"logits": x, "target": target, "weight": options["weight"], "sample_weight": options["sample_weight"]}
    laid_out = {name: LAYOUTS[layout](array) for name, array in arrays.items()}
    for actual, expected in zip(
        softmaxkit.cross_entropy_grad(**laid_out), softmaxkit.cross_entropy_grad(**arrays), strict=True
    ):
        assert_same(actual, expected)
    assert_same(softmaxkit.cross_entropy(**laid_out), softmaxkit.cross_entropy(**arrays))
    assert all((laid_out[name] == arrays[name]).all() for name in arrays)


@pytest.mark.parametrize("names", ["labels", *EVERY_OPTION])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 140_001)])
def test_out_may_be_any_of_the_inputs_or_overlap_them(names, shape, rng):
    x, target, options = problem(names, rng, shape, np.float32)
    expected_loss, expected_grad = softmaxkit.cross_entropy_grad(x, target, **options)
    memory, logits, soft = np.append(x, np.float32(0)), x.copy(), target.copy()
    calls = [(logits, target, logits), (memory[:-1].reshape(shape), target, memory[1:].reshape(shape))]
    if target.shape == shape:
        calls.append((x, soft, soft))
    for logits, target, out in calls:
        loss, grad = softmaxkit.cross_entropy_grad(logits, target, out=out, **options)
        assert grad is out
        assert_same(loss, expected_loss)
        assert_same(grad, expected_grad)


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_out_in_any_layout(layout, rng):
    x, labels, _ = problem("labels", rng, (37, 10), np.float32)
    out = WRITABLE_LAYOUTS[layout](np.zeros_like(x))
    assert softmaxkit.cross_entropy_grad(x, labels, out=out)[1] is out
    assert (out == softmaxkit.cross_entropy_grad(x, labels)[1]).all()


def test_nothing_is_written_outside_out(rng):
    for shape in [(n_rows, width) for n_rows in (1, 15, 17) for width in range(1, 36)]:
        x, labels, _ = problem("labels+ignored", rng, shape, np.float32)
        memory = np.full(x.size + 256, 7, np.float32)
        softmaxkit.cross_entropy_grad(x, labels, out=memory[128:-128].reshape(shape))
        assert (memory[:128] == 7).all()
        assert (memory[-128:] == 7).all()


def spoiled(shape, position, value):
    array = np.ones(shape)
    array[position] = value
    return array


BAD_ARGUMENTS = [
    ({"target": [0, 4, 1]}, r"target\[1\] is 4"),
    ({"target": [0, 1, -1]}, r"target\[2\] is -1"),
    ({"target": [2**32, 1, 1]}, r"target\[0\] is 4294967296"),
    ({"target": [0, 1.5, 1]}, r"target\[1\] is 1.5"),
    ({"target": [0, np.nan, 1]}, r"target\[1\] is nan"),
    ({"target": [0, np.inf, 1]}, r"target\[1\] is inf"),
    ({"target": np.uint8([0, 156, 1])}, r"target\[1\] is 156"),
    ({"target": np.uint64([0, 2**64 - 100, 1])}, r"target\[1\] is 18446744073709551516"),
    ({"target": [0, -100, 1], "ignore_index": 0}, r"target\[1\] is -100"),
    ({"target": [0, 1]}, r"target.*\(2,\)"),
    ({"target": [[0], [1], [2]]}, r"target.*\(3, 1\)"),
    ({"target": spoiled((3, 4), (2, 1), -0.5)}, r"target\[2, 1\] is -0.5"),
    ({"target": spoiled((3, 4), (2, 3), np.nan)}, r"target\[2, 3\] is nan"),
    ({"target": np.ones((3, 4)), "ignore_index": 0}, "ignore_index"),
    ({"weight": spoiled(4, 3, -2)}, r"weight\[3\] is -2"),
    ({"weight": spoiled(4, 3, np.nan)}, r"weight\[3\] is nan"),
    ({"weight": np.ones(3)}, r"weight.*\(3,\)"),
    ({"sample_weight": spoiled(3, 2, -2)}, r"sample_weight\[2\] is -2"),
    ({"sample_weight": spoiled(3, 0, np.nan)}, r"sample_weight\[0\] is nan"),
    ({"sample_weight": np.ones(4)}, r"sample_weight.*\(4,\)"),
    ({"label_smoothing": 1.5}, "label_smoothing.*1.5"),
    ({"label_smoothing": -0.5}, "label_smoothing.*-0.5"),
    ({"label_smoothing": np.nan}, "label_smoothing.*nan"),
    ({"reduction": "avg"}, "reduction.*avg"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("bad", "message"), BAD_ARGUMENTS)
def test_bad_arguments_are_named_before_anything_is_written(bad, message):
    x, arguments = np.ones((3, 4), np.float32), {"target": np.array([0, 1, 2]), **bad}
    with pytest.raises(ValueError, match=message):
        softmaxkit.cross_entropy(x, **arguments)
    with pytest.raises(ValueError, match=message):
        softmaxkit.cross_entropy_grad(x, out=x, **arguments)
    assert (x == 1).all()
    with pytest.raises(ValueError, match=message):
        softmaxkit.linear_cross_entropy(x, np.ones((4, 4), np.float32), None, **arguments)
    with pytest.raises(ValueError, match=message):
        softmaxkit.linear_cross_entropy_grad(x, np.ones((4, 4), np.float32), None, **arguments)


@pytest.mark.parametrize("row", [0, 15, 16, 50_000, 100_002])
def test_a_bad_entry_is_found_anywhere_in_a_large_target(row):
    x = np.ones((100_003, 3), np.float32)
    for target in (spoiled(len(x), row, 3).astype(int), spoiled(x.shape, (row, 2), -1).astype(np.float32)):
        with pytest.raises(ValueError, match=rf"target\[{row}\b"):
            softmaxkit.cross_entropy(x, target)
        with pytest.raises(ValueError, match=rf"target\[{row}\b"):
            softmaxkit.cross_entropy_grad(x, target, out=x)
    assert (x == 1).all()


def test_a_bad_label_is_placed_in_the_callers_shape():
    with pytest.raises(ValueError, match=r"target\[1, 2\] is 9"):
        softmaxkit.cross_entropy(np.ones((2, 3, 4)), [[0, 0, 0], [0, 0, 9]])


def test_logits_need_a_class_axis():
    with pytest.raises(ValueError, match="logits"):
        softmaxkit.cross_entropy(1.0, 0)


@pytest.mark.parametrize("name", ["logits", "target", "weight", "sample_weight"])
@pytest.mark.parametrize("kind", ["complex", "object", "masked"])
def test_other_arrays_are_refused(name, kind):
    arguments = {
        "logits": np.ones((2, 2)),
        "target": np.ones(2, int),
        "weight": np.ones(2),
        "sample_weight": np.ones(2),
    }
    arguments[name] = np.ma.masked_array(arguments[name]) if kind == "masked" else arguments[name].astype(kind)
    with pytest.raises(TypeError, match=f"(?i){kind}"):
        softmaxkit.cross_entropy(**arguments)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint8, bool])
@pytest.mark.parametrize("shape", [(), (0,), (37,), (3, 5), (30_001,)])
def test_one_hot(shape, dtype, rng):
    labels = rng.integers(7, size=shape)
    assert_same(softmaxkit.one_hot(labels, 7, dtype=dtype), np.eye(7, dtype=dtype)[labels])


@pytest.mark.parametrize(
    "labels", [[2, 0], [2.0, 0.0], np.uint8([2, 0]), *(f(np.array([2, 0])) for f in LAYOUTS.values())]
)
def test_one_hot_takes_labels_in_any_form(labels):
    assert_same(softmaxkit.one_hot(labels, 3), np.float32([[0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize("label", [3, -1, -100, 0.5, np.nan])
def test_one_hot_names_a_bad_label(label):
    with pytest.raises(ValueError, match=rf"labels\[1\] is {label}"):
        softmaxkit.one_hot([0, label], 3)


@pytest.mark.parametrize(("n_classes", "error"), [(-1, ValueError), (2.5, TypeError)])
def test_one_hot_names_a_bad_class_count(n_classes, error):
    with pytest.raises(error, match="n_classes"):
        softmaxkit.one_hot([0], n_classes)
