"""The update and the epoch."""

import copy

import numpy as np
import pytest

import softmaxkit_reference as reference

STEP = {"lr": 0.125, "l2": 0.25, "momentum": 0.5, "nesterov": True}


@pytest.fixture
def state(writing_front, rng):
    """param, grad and velocity."""
    return rng.normal(size=(3, writing_front.rows * 6))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_step(writing_front, state, stride):
    param, grad, velocity = state[:, ::stride]
    exact = state.copy()
    reference.sgd_update(*exact[:2, ::stride], velocity=exact[2, ::stride], **STEP)
    writing_front.sgd_update(param, grad, velocity=velocity, **STEP)
    np.testing.assert_allclose(state, exact, atol=1e-14)


@pytest.mark.parametrize("shift", [0, 1])
def test_grad_may_overlap_param(writing_front, state, shift):
    param, grad = state[0, 1:], state[0, 1 - shift : state.shape[1] - shift]
    exact = param - 0.5 * grad
    writing_front.sgd_update(param, grad, lr=0.5)
    np.testing.assert_allclose(param, exact, atol=1e-14)


@pytest.mark.parametrize(
    ("own", "other"),
    [(np.s_[:], np.s_[:]), (np.s_[1:], np.s_[:-1]), (np.s_[::2], np.s_[::2]), (np.s_[2::2], np.s_[:-2:2])],
    ids=["same", "shifted", "strided", "strided-and-shifted"],
)
def test_velocity_may_not_share_elements_with_param(writing_front, state, own, other):
    before = state.copy()
    with pytest.raises(ValueError, match="velocity shares memory with param"):
        writing_front.sgd_update(state[0, own], state[1, own], velocity=state[0, other], **STEP)
    np.testing.assert_array_equal(state, before)


def test_velocity_may_interleave_with_param(writing_front, state):
    exact = state.copy()
    reference.sgd_update(exact[0, ::2], exact[1, ::2], velocity=exact[0, 1::2], **STEP)
    writing_front.sgd_update(state[0, ::2], state[1, ::2], velocity=state[0, 1::2], **STEP)
    np.testing.assert_allclose(state, exact, atol=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": -1.0}, "lr"),
        ({"lr": np.nan}, "lr"),
        ({"l2": np.inf}, "l2"),
        ({"momentum": -0.5}, "momentum"),
        ({"lr": 8.0}, r"lr \* l2 must be below 2"),
        ({"momentum": 0.0}, "nesterov=True needs"),
    ],
)
def test_a_bad_option(writing_front, state, change, message):
    with pytest.raises(ValueError, match=message):
        writing_front.sgd_update(*state[:2], velocity=state[2], **STEP | change)


def test_momentum_needs_velocity(writing_front, state):
    with pytest.raises(ValueError, match="momentum needs"):
        writing_front.sgd_update(*state[:2], **STEP)


def test_shapes_that_do_not_match(writing_front, state):
    param, grad, velocity = state
    with pytest.raises(ValueError, match=r"^grad has shape \(5,\)"):
        writing_front.sgd_update(param, grad[:5], velocity=velocity, **STEP)
    with pytest.raises(ValueError, match=r"^velocity has shape \(5,\)"):
        writing_front.sgd_update(param, grad, velocity=velocity[:5], **STEP)


def test_param_holds_floats(writing_front):
    with pytest.raises(writing_front.type_error, match="param"):
        writing_front.sgd_update(np.ones(3, int), np.ones(3), lr=0.5)


@pytest.fixture
def lists(array_front, rng):
    """params, grads and velocities, of several shapes, dtypes and layouts."""
    forms = [((array_front.rows,), "f8"), ((3, 2), "f4"), ((), "f8"), ((0,), "f4"), ((4, 6), "f2")]
    arrays = [[rng.normal(size=shape).astype(dtype) for shape, dtype in forms] for _ in range(3)]
    arrays[0][1] = arrays[0][1].copy(order="F")
    return arrays


def test_lists_take_the_steps_of_their_arrays(array_front, lists):
    alone = copy.deepcopy(lists)
    for param, grad, velocity in zip(*alone, strict=True):
        array_front.sgd_update(param, grad, velocity=velocity, **STEP)
    array_front.sgd_update(lists[0], tuple(lists[1]), velocity=lists[2], **STEP)
    np.testing.assert_equal(lists, alone)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda p, g, v: g.pop(), ValueError, r"5 arrays and grad has 4, so param\[4\]"),
        (lambda p, g, v: v.append(v[0].copy()), ValueError, r"velocity\[5\] has no partner"),
        (lambda p, g, v: g.insert(4, g.pop()[1:]), ValueError, r"^grad\[4\] has shape"),
        (lambda p, g, v: p.append(p.pop().astype(int)), TypeError, r"^param\[4\] is written in place"),
        (lambda p, g, v: v.append(v.pop().astype("f8")), TypeError, r"^velocity\[4\] has dtype"),
        (lambda p, g, v: v.__setitem__(1, None), ValueError, r"^velocity\[1\] is None"),
        (lambda p, g, v: p.__setitem__(2, p[0][1, ...]), ValueError, r"^param\[2\] shares memory with param\[0\]"),
        (lambda p, g, v: g.__setitem__(2, v[0][1, ...]), ValueError, r"^grad\[2\] shares memory with velocity\[0\]"),
        (lambda p, g, v: v.__setitem__(4, p[4]), ValueError, r"^velocity\[4\] shares memory with param\[4\]"),
    ],
)
def test_lists_are_checked_whole_before_any_is_written(array_front, lists, spoil, error, message):
    spoil(*lists)
    before = copy.deepcopy(lists)
    with pytest.raises(error, match=message):
        array_front.sgd_update(*lists[:2], velocity=lists[2], **STEP)
    np.testing.assert_equal(lists, before)


def test_listed_arrays_may_interleave_and_share_a_gradient(array_front):
    both, grad = np.zeros(8), np.arange(4.0)
    array_front.sgd_update([both[::2], both[1::2]], [grad, grad], lr=1.0)
    np.testing.assert_array_equal(both, -grad.repeat(2))


def test_an_array_cannot_be_its_own_velocity(array_front):
    param = np.zeros(3)
    array_front.sgd_update(param, np.ones(3), velocity=np.zeros(3), **STEP)
    with pytest.raises(ValueError, match="velocity shares memory with param"):
        array_front.sgd_update(param, np.ones(3), velocity=param, **STEP)


@pytest.fixture
def training(array_front, rng):
    n = array_front.rows
    return rng.normal(size=(n, 4)), rng.normal(size=(3, 4)), rng.normal(size=3), np.arange(n) % 3


def test_an_epoch(array_front, training, rng):
    X, W, b, labels = training
    options = {**STEP, "batch_size": len(X) // 2 + 1, "order": rng.permutation(len(X)), "weight": np.arange(1.0, 4)}
    exact = [W.copy(), b.copy(), np.zeros_like(W), np.zeros_like(b)]
    velocity = np.zeros_like(W), np.zeros_like(b)
    exact_loss = reference.sgd_epoch(X, *exact[:2], labels, velocity=tuple(exact[2:]), **options)
    assert array_front.sgd_epoch(X, W, b, labels, velocity=velocity, **options) == pytest.approx(exact_loss, 1e-10)
    for actual, wanted in zip((W, b, *velocity), exact, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-10)


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        ([0, -1], ValueError, r"order\[1\] is -1"),
        ([[0, 1]], ValueError, "order has shape"),
        ([True, False], TypeError, "order must hold row numbers"),
    ],
)
def test_a_bad_order(array_front, training, order, error, message):
    before = training[1].copy()
    with pytest.raises(error, match=message):
        array_front.sgd_epoch(*training, lr=0.1, order=np.array(order))
    np.testing.assert_array_equal(training[1], before)


def test_an_epochs_velocity_is_a_separate_pair(array_front, training):
    _, W, b, _ = training
    with pytest.raises(TypeError, match="velocity"):
        array_front.sgd_epoch(*training, **STEP, velocity=np.zeros_like(W))
    with pytest.raises(TypeError, match="velocity"):
        array_front.sgd_epoch(*training, **STEP, velocity=(np.zeros_like(W), None))
    with pytest.raises(ValueError, match=r"velocity\[0\] shares memory with W"):
        array_front.sgd_epoch(*training, **STEP, velocity=(W, np.zeros_like(b)))


def test_an_epoch_never_writes_into_its_rows(array_front, training):
    X, _, b, labels = training
    with pytest.raises(ValueError, match="W shares memory with X"):
        array_front.sgd_epoch(X, X[:3], b, labels, lr=0.1)


def test_an_epoch_does_not_depend_on_the_weights_scale(array_front, training, rng):
    X, W, b, labels = (array.astype(np.float32) for array in training)
    weights, results = rng.uniform(0.5, 2, len(X)), []
    for scale in (1, 1e37, 1e-46):
        trained = W.copy()
        loss = array_front.sgd_epoch(
            X, trained, b.copy(), labels, lr=0.1, batch_size=len(X) // 2, sample_weight=weights * scale
        )
        results.append([loss, *trained.flat])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-5)


@pytest.mark.parametrize("unused", [1e38, np.inf])
def test_the_weights_of_rows_that_the_order_leaves_out(array_front, unused):
    X, labels, W = np.ones((3, 1), np.float32), np.array([2, 1, 0]), np.zeros((2, 3, 1), np.float32)
    options = {"lr": 0.1, "order": np.array([1, 2])}
    expected = array_front.sgd_epoch(X, W[0], None, labels, **options)
    weights = {"weight": np.array([1e-10, 1e-10, unused]), "sample_weight": np.array([unused, 1e-10, 1e-10])}
    assert array_front.sgd_epoch(X, W[1], None, labels, **options, **weights) == pytest.approx(expected, 1e-6)
    np.testing.assert_allclose(W[1], W[0], 1e-5)
    with pytest.raises(ValueError, match=r"^sample_weight\[2\] is -1"):
        array_front.sgd_epoch(X, W[1], None, labels, **options, sample_weight=np.array([unused, 1, -1]))
