"""The update and the epoch."""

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
