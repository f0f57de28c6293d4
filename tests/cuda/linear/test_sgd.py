"""The SGD update and epoch."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, widen
from support.gpu.checks import check_epoch
from support.linear import linear_problem
from support.losses import target_and_options

RULES = {"plain": {}, "l2": {"l2": 0.5}, "nesterov": {"l2": 0.5, "momentum": 0.75, "nesterov": True}}
FUSED_AND_WIDE = pytest.mark.parametrize("classes", [5, 40], ids=["fused", "wide"])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("dtype", "part"),
    [(np.float32, np.s_[:]), (np.float32, np.s_[1:]), (np.float64, np.s_[::2]), (np.float16, np.s_[:])],
    ids=["aligned", "unaligned", "strided", "float16"],
)
def test_update(gpu, rng, rule, dtype, part):
    arrays = tuple(rng.normal(size=(3, 5_000_003 if gpu.real and rule == "l2" else 1003)).astype(dtype))
    placed, exact = gpu.send(arrays), [widen(array) for array in arrays]
    for function, (param, grad, velocity) in (softmaxkit.sgd_update, placed), (reference.sgd_update, exact):
        assert function(param[part], grad[part], lr=0.25, velocity=velocity[part], **RULES[rule]) is None
    for actual, expected in zip(gpu.fetch(placed), exact, strict=True):
        assert_close(actual, expected, 2)


def test_update_takes_lists(gpu):
    params = [gpu.put(np.ones(shape, np.float32)) for shape in (3, (2, 5))]
    softmaxkit.sgd_update(params, [gpu.put(np.full(param.shape, 2, np.float32)) for param in params], lr=0.25)
    assert all((gpu.get(param) == 0.5).all() for param in params)


def test_update_refuses_a_velocity_that_is_the_parameter(gpu):
    param = gpu.put(np.ones(4))
    with pytest.raises(ValueError, match="velocity shares memory with param"):
        gpu.sgd_update(param, np.ones(4), lr=0.1, momentum=0.5, velocity=param)


@FUSED_AND_WIDE
@pytest.mark.parametrize("batch_size", [1, 4, 1000])
def test_epoch(gpu, rng, classes, batch_size):
    rows = 300 if gpu.real else 3 if batch_size == 1 else 11
    X, W, b = linear_problem(rng, rows, 70 if gpu.real else 6, classes, np.float32)
    check_epoch(gpu, X, W, b, rng.integers(classes, size=rows), lr=0.01, batch_size=batch_size)


@FUSED_AND_WIDE
@pytest.mark.parametrize("names", ["labels+weight+sample_weight+ignored", "soft+weight+sample_weight+smoothing"])
def test_epoch_with_every_option(gpu, rng, classes, names):
    X, W, b = linear_problem(rng, 12, 6, classes, np.float64)
    target, options = target_and_options(names, rng, 12, classes, np.float64)
    X[options["sample_weight"] == 0] = np.nan
    # The second batch has only ignored rows, so its step is skipped.
    order = np.array([5, 0, 0, 2, 7, 2, 11, 3])
    velocity = rng.normal(size=W.shape), rng.normal(size=b.shape)
    options |= {"order": order, "velocity": velocity, **RULES["nesterov"]}
    check_epoch(gpu, X, W, b, target, lr=0.125, batch_size=3, **options)


def test_epoch_without_bias_or_velocity(gpu, rng):
    X, W, _ = linear_problem(rng, 6, 4, 3, np.float32)
    check_epoch(gpu, X, W, None, rng.integers(3, size=6), lr=0.125, batch_size=3, momentum=0.5, order=[5, 4, 1, 0])


def test_epoch_updates_strided_weights(gpu, rng):
    X, W, b = linear_problem(rng, 6, 4, 3, np.float32)
    labels, joined = rng.integers(3, size=6), gpu.put(np.column_stack([W, b]))
    gpu.sgd_epoch(X, joined[:, :4], joined[:, 4], labels, lr=0.5, batch_size=6)
    reference.sgd_epoch(X, W, b, labels, lr=0.5, batch_size=6)
    assert_close(gpu.get(joined), widen(np.column_stack([W, b])), 8)


@FUSED_AND_WIDE
def test_divergence_keeps_the_steps_before_it(gpu, rng, classes):
    X, W, b = linear_problem(rng, 6, 4, classes, np.float32)
    X[3, 1], labels = np.nan, rng.integers(classes, size=6)
    stopped, expected = gpu.send((W, b)), gpu.send((W, b))
    with pytest.raises(FloatingPointError, match="step 1"):
        gpu.sgd_epoch(X, *stopped, labels, lr=0.5, batch_size=2)
    gpu.sgd_epoch(X[:2], *expected, labels[:2], lr=0.5, batch_size=2)
    for actual, wanted in zip(gpu.fetch(stopped), gpu.fetch(expected), strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize(
    ("labels", "order", "message"),
    [([0, 1, 3], [0, 1], r"target\[2\] is 3"), ([0, 1, 2], [0, 3], r"order\[1\] is 3"), ([0, 1, 2], [-1], "is -1")],
)
def test_bad_input_raises_before_a_step(gpu, rng, labels, order, message):
    X, W, b = linear_problem(rng, 3, 4, 3, np.float32)
    placed = gpu.put(W)
    with pytest.raises(ValueError, match=message):
        gpu.sgd_epoch(X, placed, b, np.array(labels), lr=0.5, order=np.array(order))
    assert_same(gpu.get(placed), W)
