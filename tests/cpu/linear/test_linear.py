"""Scores, predictions, the loss and its gradient on dense features."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy import sparse

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cpu import _tuning
from support.accuracy import assert_close, assert_same, assert_ulp, widen
from support.layouts import LAYOUTS
from support.linear import LINEAR_ULP, check_gradient, check_predictions, linear_problem
from support.losses import OPTION_SETS, exactly, target_and_options
from support.rows import DTYPES, mixed_labels, mixed_rows

each_dtype = pytest.mark.parametrize("dtype", DTYPES)
# Few classes and many take different products.
each_path = pytest.mark.parametrize("shape", [(67, 21, 5), (67, 130, 300)], ids=["few-classes", "many-classes"])


def check_all(rng, shape, dtype):
    X, W, b = linear_problem(rng, *shape, dtype)
    check_predictions(X, W, b)
    check_gradient(X, W, b, rng.integers(len(W), size=len(X)))


@each_dtype
@pytest.mark.parametrize("varied", ["rows", "features", "classes"])
def test_every_tail(varied, dtype, rng):
    for size in [*range(1, 36), 47, 63, 64, 65, 127, 129, 257]:
        check_all(
            rng, {"rows": (size, 19, 7), "features": (21, size, 7), "classes": (21, 19, max(size, 2))}[varied], dtype
        )


@each_dtype
def test_rows_cut_into_slabs(dtype, rng):
    slab = _tuning.SLAB_BYTES // np.dtype(dtype).itemsize
    for n_features in (slab, slab + 1, 3 * slab // 2, 3 * slab // 2 + 1, 2 * slab, 5 * slab // 2 + 1):
        check_all(rng, (9, n_features, 7), dtype)


@each_dtype
@pytest.mark.parametrize(
    "shape",
    [(20_011, 3, 2), (3001, 100, 10), (301, 785, 10), (41, 4099, 17), (1501, 33, 100), (70, 40, 2003), (3, 9, 50_001)],
    ids=str,
)
def test_several_blocks_and_threads(shape, dtype, rng):
    check_all(rng, shape, dtype)


@each_dtype
@each_path
@pytest.mark.parametrize("names", OPTION_SETS)
def test_options(names, shape, dtype, rng):
    X, W, b = linear_problem(rng, *shape, dtype)
    target, options = target_and_options(names, rng, len(X), len(W), dtype)
    check_gradient(X, W, b, target, l2=0.25, input_grad=False, **options)
    check_gradient(X, W, None, target, l2=0.25, reduction="sum", **options)
    check_gradient(X, W, b, target, reduction="none", **options)


@pytest.mark.parametrize("names", [OPTION_SETS[5], OPTION_SETS[-1]])
@pytest.mark.parametrize("shape", [(9001, 50, 6), (2501, 64, 200)])
def test_options_follow_their_rows_across_blocks(names, shape, rng):
    X, W, b = linear_problem(rng, *shape, np.float32)
    target, options = target_and_options(names, rng, len(X), len(W), np.float32)
    check_gradient(X, W, b, target, **options)
    check_gradient(X, W, b, target, reduction="none", **options)


@each_dtype
@pytest.mark.parametrize("width", [2, 10, 40, 200])
def test_exact_scores_keep_the_row_contract(width, dtype, rng):
    """With W = I the scores are X itself, so nothing hides the error of the fused softmax."""
    X = np.clip(mixed_rows(rng, 5, width, dtype), -1e30, 1e30)
    W, labels = np.eye(width, dtype=dtype), mixed_labels(rng, X)
    losses, grad = exactly(reference.cross_entropy_grad, X, labels, reduction="none")
    result = softmaxkit.linear_cross_entropy_grad(X, W, None, labels, input_grad=True, reduction="none")
    assert_ulp(softmaxkit.predict_proba(X, W), reference.softmax(widen(X)))
    assert_ulp(softmaxkit.linear_cross_entropy(X, W, None, labels, reduction="none"), losses)
    assert_ulp(result.loss, losses)
    assert_ulp(result.dX, grad)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(100, 20_000, 10), (60_000, 32, 10)], ids=["features", "rows"])
def test_long_sums_are_about_as_good_as_blas(shape, container, rng):
    """OpenBLAS is within 11 ULP on these."""
    X, W, b = linear_problem(rng, *shape, np.float32)
    labels = rng.integers(len(W), size=len(X))
    assert_close(softmaxkit.linear_scores(container(X), W, b), exactly(reference.linear_scores, X, W, b), 16)
    exact = exactly(reference.linear_cross_entropy_grad, X, W, b, labels).dW
    assert_close(softmaxkit.linear_cross_entropy_grad(container(X), W, b, labels).dW, exact, 16)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(2_000_000, 3, 3), (100_000, 3, 150)])
def test_error_does_not_grow_with_the_rows(shape, container, rng):
    X, W, b = linear_problem(rng, 1, *shape[1:], np.float32)
    exact = exactly(reference.linear_cross_entropy_grad, X, W, b, [1])
    actual = softmaxkit.linear_cross_entropy_grad(container(X.repeat(shape[0], 0)), W, b, np.ones(shape[0], int))
    # Identical terms are the worst case for the float32 sum within one block.
    for value, expected in zip(actual[:3], exact[:3], strict=True):
        assert_close(value, expected, 256)


@each_path
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64, bool])
def test_features_are_converted_to_the_dtype_of_w(dtype, shape, rng):
    _, W, b = linear_problem(rng, *shape, np.float32)
    X = rng.integers(2 if dtype is bool else 256, size=shape[:2]).astype(dtype)
    W /= X.max()
    check_predictions(X, W, b)
    check_gradient(X, W, b, rng.integers(len(W), size=len(X)))


def test_lists_and_integers_give_float64():
    assert_same(softmaxkit.linear_scores([[1, 2]], [[1, 0], [1, 1]], [0, 1]), np.float64([[1, 4]]))


def test_b_is_converted_to_the_dtype_of_w():
    assert_same(softmaxkit.linear_scores([[1, 2]], np.float32([[1, 0]]), np.float64([2])), np.float32([[3]]))


def test_float16_weights(rng):
    X, W, b = linear_problem(rng, 37, 21, 5, np.float16)
    check_predictions(X, W, b)
    check_gradient(X, W, b, rng.integers(5, size=37))


@each_path
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter_and_inputs_are_kept(layout, shape, rng):
    arrays = [*linear_problem(rng, *shape, np.float32), rng.integers(shape[2], size=shape[0])]
    laid_out = [LAYOUTS[layout](array) for array in arrays]
    assert_same(softmaxkit.predict_proba(*laid_out[:3]), softmaxkit.predict_proba(*arrays[:3]))
    results = [softmaxkit.linear_cross_entropy_grad(*inputs, input_grad=True) for inputs in (laid_out, arrays)]
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)
    assert all((after == before).all() for after, before in zip(laid_out, arrays, strict=True))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("order", ["C", "F"])
def test_memory_mapped_features(order, dtype, rng, tmp_path):
    _, W, b = linear_problem(rng, 0, 40, 5, np.float32)
    np.save(tmp_path / "X.npy", np.asarray(rng.integers(3, size=(9001, 40)), dtype, order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    check_predictions(X, W, b)
    check_gradient(X, W, b, rng.integers(5, size=len(X)))


@pytest.mark.parametrize("n_classes", [2, 7, 17, 40, 300])
def test_predict_takes_the_first_of_a_tie(n_classes, rng):
    X = rng.integers(-2, 1, size=(200, n_classes)).astype(np.float32) - 5
    assert_same(softmaxkit.predict(X, np.eye(n_classes, dtype=np.float32)), X.argmax(1))


@each_path
def test_a_masked_class(shape, rng):
    X, W, b = linear_problem(rng, *shape, np.float32)
    b[0] = -np.inf
    check_predictions(X, W, b)
    check_gradient(X, W, b, rng.integers(1, len(W), size=len(X)))


@each_path
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_row_leaves_the_others_alone(value, shape, rng):
    X, W, b = linear_problem(rng, *shape, np.float32)
    expected = softmaxkit.predict_proba(X, W, b)
    X[::3, 0] = X[1::6, -1] = value
    expected[::3] = expected[1::6] = np.nan
    assert_ulp(softmaxkit.predict_proba(X, W, b), expected)
    with pytest.raises(ValueError, match=r"X\[0\] hold NaN") if np.isnan(value) else nullcontext():
        assert np.isin(softmaxkit.predict(X, W, b), np.arange(len(W))).all()
    assert np.isnan(softmaxkit.linear_cross_entropy(X, W, b, np.zeros(len(X), int)))


@each_path
@pytest.mark.parametrize("way", ["ignore_index", "sample_weight"])
def test_ignored_rows_add_nothing_whatever_they_hold(way, shape, rng):
    X, W, b = linear_problem(rng, *shape, np.float32)
    labels, counted = rng.integers(len(W), size=len(X)), np.arange(len(X)) % 3 > 0
    X[~counted] = np.nan
    if way == "ignore_index":
        check_gradient(X, W, b, np.where(counted, labels, -100))
    else:
        check_gradient(X, W, b, labels, sample_weight=counted)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("n_rows", [0, 5])
def test_no_counted_rows_leave_only_the_penalty(n_rows, reduction, rng):
    X, W, b = linear_problem(rng, n_rows, 4, 3, np.float32)
    check_gradient(X, W, b, np.full(n_rows, -100), l2=0.5, reduction=reduction)


@pytest.mark.parametrize("shape", [(0, 4, 3), (5, 0, 3), (5, 4, 0)], ids=["rows", "features", "classes"])
def test_empty(shape, rng):
    X, W, b = linear_problem(rng, *shape, np.float32)
    assert_same(softmaxkit.linear_scores(X, W, b), reference.linear_scores(X, W, b))
    assert_close(softmaxkit.predict_proba(X, W, b), exactly(reference.predict_proba, X, W, b), LINEAR_ULP)
    check_gradient(X, W, b, np.ones((len(X), len(W)), np.float32))


@pytest.mark.parametrize("name", ["linear_scores", "predict", "predict_proba", "linear_cross_entropy_grad"])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"X": np.ones((2, 5))}, ValueError, r"X.*5"),
        ({"X": np.ones((2, 3, 4))}, ValueError, r"X.*\(2, 3, 4\)"),
        ({"W": np.ones(4)}, ValueError, r"W.*\(4,\)"),
        ({"b": np.ones(4)}, ValueError, r"b.*\(4,\)"),
        ({"X": np.ones((2, 4), complex)}, TypeError, "X.*complex"),
        ({"X": np.ones((2, 4), object)}, TypeError, "X.*object"),
        ({"X": np.ma.ones((2, 4))}, TypeError, "(?i)X.*masked"),
        ({"W": np.ones((3, 4), complex)}, TypeError, "W.*complex"),
    ],
)
def test_bad_arrays(name, bad, error, message):
    arguments = {"X": np.ones((2, 4)), "W": np.ones((3, 4)), "b": np.ones(3)} | bad
    with pytest.raises(error, match=message):
        getattr(softmaxkit, name)(**arguments, **({"target": [0, 1]} if "grad" in name else {}))


@pytest.mark.parametrize("function", [softmaxkit.linear_cross_entropy, softmaxkit.linear_cross_entropy_grad])
@pytest.mark.parametrize("options", [{"l2": -1}, {"l2": np.nan}, {"l2": 0.5, "reduction": "none"}])
def test_bad_penalty(function, options):
    with pytest.raises(ValueError, match="l2"):
        function(np.ones((2, 4)), np.ones((3, 4)), None, [0, 1], **options)


@each_dtype
@pytest.mark.parametrize("n_classes", [1, 3, 10, 100, 1001])
def test_one_row_at_a_time(n_classes, dtype, rng):
    for n_features in (1, 19, 785):
        X, W, b = linear_problem(rng, 1, n_features, n_classes, dtype)
        for arguments in [(X, W, b), (X, W, None), (X.astype(np.float16), W, b), (X[:, ::-1], W.copy("F"), b[::-1])]:
            check_predictions(*arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [2, 7, 8, 16, 17, 40])
def test_ties_and_special_scores_predict_as_argmax_does(rng, dtype, n_classes):
    X, W = np.zeros((1, 1), dtype), np.zeros((n_classes, 1), dtype)
    for values in ([0, 1], [-np.inf], [-np.inf, -1, np.inf], [-np.inf, 0, 1, 2, np.inf, np.nan]):
        for b in rng.choice(np.array(values, dtype), (20, n_classes)):
            with pytest.raises(ValueError, match="hold NaN") if np.isnan(b).any() else nullcontext():
                assert softmaxkit.predict(X, W, b)[0] == b.argmax()
