"""Properties that hold for any input, searched by Hypothesis."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

import softmaxkit
from support.accuracy import assert_same, assert_ulp, widen
from support.linear import check_epoch, check_gradient, check_predictions, linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES, check_row_operations


@st.composite
def batches(draw, bound=None):
    """Logits and labels. Without a bound the logits are any floats, NaN and the infinities included."""
    dtype = draw(st.sampled_from(DTYPES))
    n_rows, width = draw(st.integers(1, 35)), draw(st.integers(1, 70))
    elements = None if bound is None else st.floats(-bound, bound, width=np.finfo(dtype).bits)
    x = draw(arrays(dtype, (n_rows, width), elements=elements))
    return x, draw(arrays(np.int64, n_rows, elements=st.integers(0, width - 1)))


@given(batches() | batches(100) | batches(1000))
def test_any_logits_meet_the_contract(batch):
    check_row_operations(*batch)


@given(batches(1000))
def test_softmax_is_a_distribution(batch):
    p = softmaxkit.softmax(batch[0])
    assert ((p >= 0) & (p <= 1)).all()
    assert_ulp(widen(p).sum(1).astype(p.dtype), np.ones(len(p)))


@given(batches(1000))
def test_signs_and_bounds(batch):
    x, labels = batch
    losses, grad = softmaxkit.cross_entropy_grad(x, labels, reduction="none")
    assert (losses >= 0).all()
    assert (softmaxkit.log_softmax(x) <= 0).all()
    assert (softmaxkit.logsumexp(x) >= x.max(1)).all()
    assert (grad[np.arange(len(x)), labels] <= 0).all()
    assert (np.abs(grad) <= 1).all()
    assert_ulp(widen(grad).sum(1).astype(x.dtype), np.zeros(len(x)), 16, scale=np.abs(grad).max(1) + 1e-30)


@given(batches(100), st.integers(-(2**16), 2**16))
def test_an_exact_shift_changes_nothing(batch, shift):
    x = np.round(batch[0] * 16) / 16
    assert_ulp(softmaxkit.log_softmax(x + shift), softmaxkit.log_softmax(x), 16, scale=1e-30)


@given(batches(30), st.integers(1, 40))
def test_masked_classes_change_nothing(batch, n_masked):
    x, labels = batch
    padded = np.pad(x, [(0, 0), (n_masked, 0)], constant_values=-np.inf)
    losses = softmaxkit.cross_entropy(padded, labels + n_masked, reduction="none")
    assert_ulp(losses, softmaxkit.cross_entropy(x, labels, reduction="none"), 16)


@given(batches(30))
def test_equal_logits_get_equal_probabilities(batch):
    x = np.concatenate([batch[0], batch[0]], axis=1)
    assert_same(*np.split(softmaxkit.softmax(x), 2, axis=1))


@given(arrays(np.float32, array_shapes(max_dims=4, max_side=6), elements=st.floats(-30, 30, width=32)), st.data())
def test_any_axis_is_the_last_axis_moved(x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    moved = softmaxkit.softmax(np.moveaxis(x, axis, -1).copy())
    assert_ulp(softmaxkit.softmax(x, axis), np.moveaxis(moved, -1, axis), 16)


@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(2, 40) | st.integers(2, 200)),
    container=st.sampled_from([np.asarray, np.asfortranarray, np.float64, sparse.csr_array]),
    names=st.sampled_from(OPTION_SETS),
    intercept=st.booleans(),
    batch_size=st.integers(1, 8) | st.integers(1, 300),
    l2=st.sampled_from([0, 0.25]),
    momentum=st.sampled_from([0, 0.5]),
)
def test_any_linear_problem_equals_the_reference(shape, container, names, intercept, batch_size, l2, momentum):
    rng = np.random.default_rng(shape)
    X, W, b = linear_problem(rng, *shape, np.float32)
    target, options = target_and_options(names, rng, len(X), len(W), np.float32)
    X, b, order = container(X), b if intercept else None, rng.integers(len(X), size=min(20 * batch_size, 500))
    check_predictions(X, W, b)
    check_gradient(X, W, b, target, l2=l2, **options)
    check_epoch(X, W, b, target, lr=0.005, batch_size=batch_size, order=order, l2=l2, momentum=momentum, **options)
