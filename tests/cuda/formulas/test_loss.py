"""Cross-entropy with each option, and the checks of its targets."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp, widen
from support.gpu.checks import GPU_ULP, check_loss
from support.losses import OPTION_SETS
from support.rows import DTYPES

EVERYTHING = ["labels+weight+sample_weight+ignored+smoothing", "soft+weight+sample_weight+smoothing"]


@pytest.mark.parametrize("names", OPTION_SETS)
def test_options(gpu, rng, names):
    shapes = [(5000, 10), (700, 101), (60, 2000), (8, 40_001)] if gpu.real else [(37, 6)]
    for shape in shapes:
        for dtype in DTYPES if gpu.real else [np.float32]:
            check_loss(gpu, rng.normal(0, 3, shape).astype(dtype), names, rng, "mean")


@pytest.mark.parametrize("names", EVERYTHING)
@pytest.mark.parametrize(
    ("width", "dtype", "reduction"),
    [(70, np.float64, "sum"), (70, np.float16, "none"), (1030, np.float32, "mean"), (4501, np.float32, "none")],
    ids=["resident", "float16", "two_pass", "split"],
)
def test_soft_targets_in_each_kernel(gpu, rng, names, width, dtype, reduction):
    check_loss(gpu, rng.normal(0, 3, (3, width * (60 if gpu.real else 1))).astype(dtype), names, rng, reduction)


@pytest.mark.parametrize("width", [5, 70, 4500])
def test_gradient_in_place(gpu, rng, width):
    x = rng.normal(0, 3, (2, width * (100 if gpu.real else 1))).astype(np.float32)
    labels, placed = np.array([0, x.shape[1] - 1]), gpu.put(x)
    loss, gradient = softmaxkit.cross_entropy_grad(placed, gpu.put(labels), out=placed)
    exact_loss, exact_gradient = reference.cross_entropy_grad(widen(x), labels)
    assert gradient is placed
    assert_ulp(gpu.get(loss), exact_loss, GPU_ULP["float32"])
    assert_ulp(gpu.get(placed), exact_gradient, GPU_ULP["float32"])


def test_the_loss_alone_repeats_bit_for_bit(gpu, rng):
    x = rng.normal(0, 3, (300_000 if gpu.real else 300, 3, 4)).astype(np.float32)
    labels = rng.integers(4, size=x.shape[:-1])
    loss = gpu.cross_entropy(x, labels)
    assert_ulp(loss, reference.cross_entropy(widen(x), labels), 2)
    assert_same(loss, gpu.cross_entropy_grad(x, labels)[0])


@pytest.mark.parametrize("width", [4, 70])
def test_ignored_rows_are_zero_even_with_nan(gpu, rng, width):
    x = rng.normal(size=(3, width)).astype(np.float32)
    x[:2] = np.nan
    options = {"sample_weight": np.array([1.0, 0.0, 1.0]), "ignore_index": 2, "reduction": "none"}
    losses, gradient = gpu.cross_entropy_grad(x, np.array([2, 1, 0]), **options)
    assert losses[2] > 0
    assert not losses[:2].any()
    assert not gradient[:2].any()


@pytest.mark.parametrize("rows", [0, 2])
def test_no_counted_rows(gpu, rows):
    x, labels = np.ones((rows, 3), np.float32), np.full(rows, -100)
    loss, gradient = gpu.cross_entropy_grad(x, labels)
    assert np.isnan(loss)
    assert_same(gradient, np.zeros_like(x))
    assert gpu.cross_entropy(x, labels, reduction="sum") == 0


def test_a_masked_class_costs_nothing_unless_it_is_the_target(gpu):
    x = np.array([[0, -np.inf, 0]] * 2 + [[3e38, -3e38, 0]], np.float32)
    target = np.array([[0.5, 0, 0.5], [0.5, 0.5, 0], [0.75, 0.25, 0]], np.float32)
    assert_ulp(gpu.cross_entropy(x, target, reduction="none"), [np.log(2), np.inf, 0.5 * float(x[2, 0])])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_labels_of_any_dtype(gpu, rng, dtype):
    x, labels = rng.normal(size=(3, 200)), np.array([156, 0, 199])
    assert_same(gpu.cross_entropy(x, labels.astype(dtype)), gpu.cross_entropy(x, labels))


def test_class_weights_may_be_on_the_host(gpu, rng):
    x, labels = rng.normal(size=(3, 2)), np.array([0, 1, 1])
    assert_same(gpu.cross_entropy(x, labels, weight=[1, 3]), gpu.cross_entropy(x, labels, weight=np.array([1.0, 3])))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ([0, 3], {}, r"target\[1\] is 3"),
        ([-1, 0], {}, r"target\[0\] is -1"),
        ([0, 2**40], {}, r"target\[1\] is 1099511627776"),
        ([0, 1.5], {}, r"target\[1\] is 1.5"),
        ([0, np.nan], {}, r"target\[1\] is nan"),
        ([[1, 0, 0], [0, 2, -1.0]], {}, r"target\[1, 2\] is -1"),
        ([0, 1], {"weight": [1, 1, -2.0]}, r"weight\[2\] is -2"),
        ([0, -100], {"sample_weight": [1, np.nan]}, r"sample_weight\[1\] is nan"),
        ([0, 1, 2], {}, r"target has shape \(3,\)"),
        ([0, 1], {"weight": [1, 1]}, r"weight has shape \(2,\)"),
    ],
)
def test_bad_targets_raise_before_anything_is_written(gpu, target, options, message):
    x = np.ones((2, 3), np.float32)
    placed = gpu.put(x)
    with pytest.raises(ValueError, match=message):
        gpu.cross_entropy_grad(placed, np.array(target), out=placed, **{k: np.array(v) for k, v in options.items()})
    assert_same(gpu.get(placed), x)


@pytest.mark.parametrize("width", [70, 2100])
def test_a_bad_label_stops_every_kernel_from_writing(gpu, width):
    x = np.ones((2, width * (100 if gpu.real else 1)), np.float32)
    placed = gpu.put(x)
    with pytest.raises(ValueError, match=r"target\[1\]"):
        gpu.cross_entropy_grad(placed, np.array([0, x.shape[1]]), out=placed)
    assert_same(gpu.get(placed), x)


def test_labels_on_the_host_are_refused(gpu):
    with pytest.raises(TypeError, match="target is on the host, but logits is on a GPU"):
        softmaxkit.cross_entropy(gpu.put(np.ones((2, 3))), np.array([0, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, bool])
def test_one_hot(gpu, rng, dtype):
    labels = rng.integers(5, size=(7, 3))
    assert_same(gpu.one_hot(labels, 5, dtype=dtype), reference.one_hot(labels, 5, dtype=dtype))


def test_one_hot_ignores_no_label(gpu):
    with pytest.raises(ValueError, match=r"labels\[1\] is -100"):
        gpu.one_hot(np.array([0, -100]), 3)
