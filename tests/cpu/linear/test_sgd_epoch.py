"""A compiled epoch equals the reference step for step, and stops cleanly."""

import signal
import time

import numpy as np
import pytest
from scipy import sparse

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, widen
from support.layouts import LAYOUTS, WRITABLE_LAYOUTS
from support.linear import LINEAR_ULP, check_epoch, linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES

RULES = {
    "plain": {},
    "l2": {"l2": 0.25},
    "momentum": {"momentum": 0.75},
    "nesterov+l2": {"momentum": 0.75, "nesterov": True, "l2": 0.25},
}


def problem(rng, shape=(37, 21, 5), dtype=np.float32):
    return *linear_problem(rng, *shape, dtype), rng.integers(shape[2], size=shape[0])


def test_the_textbook_rule():
    W, b = np.zeros((2, 2)), np.zeros(2)
    loss = softmaxkit.sgd_epoch([[1.0, 2.0]], W, b, [0], lr=0.5)
    assert loss == pytest.approx(np.log(2), rel=1e-15)
    assert_same(W, np.array([[0.25, 0.5], [-0.25, -0.5]]))
    assert_same(b, np.array([0.25, -0.25]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
@pytest.mark.parametrize("batch_size", [1, 2, 7, 16, 33, 70, 10**12])
def test_batch_sizes_and_update_rules(batch_size, rule, dtype, rng):
    X, W, b, labels = problem(rng, (70, 21, 5), dtype)
    velocity = (W / 4, b / 4) if "momentum" in rule else None
    order = rng.permutation(70)
    check_epoch(X, W, b, labels, lr=0.02, batch_size=batch_size, order=order, velocity=velocity, **rule)


@pytest.mark.parametrize("batch_size", [1, 6])
def test_every_tail(batch_size, rng):
    for size in [*range(1, 36), 65, 130]:
        check_epoch(*problem(rng, (13, size, 7)), lr=0.02, l2=0.25, batch_size=batch_size)
        check_epoch(*problem(rng, (13, 19, max(size, 2))), lr=0.02, l2=0.25, batch_size=batch_size)


@pytest.mark.parametrize("rule", ["plain", "nesterov+l2"])
@pytest.mark.parametrize(
    ("shape", "batch_size"),
    [((3001, 300, 10), 1024), ((1001, 785, 10), 256), ((9001, 17, 3), 9001), ((700, 130, 300), 256)],
    ids=str,
)
def test_batches_split_across_threads(shape, batch_size, rule, rng):
    order = rng.permutation(shape[0])
    check_epoch(*problem(rng, shape), lr=0.5, batch_size=batch_size, order=order, **RULES[rule])


@pytest.mark.parametrize("names", OPTION_SETS)
@pytest.mark.parametrize(("shape", "batch_size"), [((37, 21, 5), 1), ((37, 21, 5), 8), ((1501, 200, 12), 700)])
def test_loss_options_follow_the_order(names, shape, batch_size, rng):
    X, W, b, _ = problem(rng, shape)
    target, options = target_and_options(names, rng, len(X), len(W), np.float32)
    check_epoch(X, W, b, target, lr=0.02, l2=0.25, batch_size=batch_size, order=rng.permutation(len(X)), **options)


@pytest.mark.parametrize("order", [[3], [5, 5, 5, 0], [], range(36, -1, -1), np.uint8([1, 2] * 30)], ids=repr)
def test_order_of_any_length(order, rng):
    X, W, b, labels = problem(rng)
    check_epoch(X, W, b, labels, lr=0.02, batch_size=2, order=order)


@pytest.mark.parametrize("momentum", [0, 0.75])
def test_no_intercept(momentum, rng):
    X, W, _, labels = problem(rng)
    check_epoch(X, W, None, labels, lr=0.02, batch_size=4, momentum=momentum, velocity=(W / 4, None))


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_batch_with_no_counted_rows_takes_no_step(batch_size, rng):
    X, W, b, labels = problem(rng)
    labels[3:14], X[3:14] = -100, np.nan
    check_epoch(X, W, b, labels, lr=0.02, batch_size=batch_size, **RULES["nesterov+l2"])


def test_an_epoch_with_no_counted_rows_changes_nothing(rng):
    X, W, b, labels = problem(rng)
    before = W.copy()
    assert np.isnan(softmaxkit.sgd_epoch(X, W, b, labels, lr=0.1, l2=0.5, sample_weight=np.zeros(len(X))))
    assert_same(W, before)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("memory_order", ["C", "F"])
def test_features_are_converted(memory_order, dtype, rng):
    X, W, b, labels = problem(rng, (301, 21, 5))
    X = np.asarray(rng.integers(3, size=X.shape), dtype, memory_order)
    check_epoch(X, W, b, labels, lr=0.02, batch_size=16, order=rng.permutation(len(X)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(layout, rng):
    X, W, b, labels = problem(rng)
    inputs, state = [X, labels, rng.permutation(len(X))], [W, b, W / 4, b / 4]
    laid_out_inputs = [LAYOUTS[layout](array) for array in inputs]
    laid_out_state = [WRITABLE_LAYOUTS.get(layout, np.copy)(array) for array in state]
    for (X, labels, order), (W, b, vW, vb) in [(inputs, state), (laid_out_inputs, laid_out_state)]:
        softmaxkit.sgd_epoch(X, W, b, labels, lr=0.02, batch_size=4, order=order, momentum=0.75, velocity=(vW, vb))
    for actual, expected in zip(laid_out_inputs + laid_out_state, inputs + state, strict=True):
        assert (actual == expected).all()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"target": [0, 1, 3]}, r"target\[2\] is 3"),
        ({"target": [0, 1, 0.5]}, r"target\[2\] is 0.5"),
        ({"target": [0, 1]}, "target"),
        ({"order": [0, 1, 3]}, r"order\[2\] is 3"),
        ({"order": [0, 1, -1]}, r"order\[2\] is -1"),
        ({"order": [0, 1, 0.5]}, r"order\[2\] is 0.5"),
        ({"order": [[0, 1, 2]]}, "order"),
        ({"X": np.ones((3, 5))}, "X"),
        ({"batch_size": 0}, "batch_size.*0"),
        ({"lr": 1, "l2": 2}, r"lr \* l2"),
        ({"sample_weight": [1, 1, -1]}, r"sample_weight\[2\] is -1"),
        ({"weight": [1, 1, np.nan]}, r"weight\[2\] is nan"),
        ({"label_smoothing": 2}, "label_smoothing"),
        ({"b": np.zeros(4)}, r"b.*\(4,\)"),
        ({"b": np.broadcast_to(0.0, 3)}, r"\bb\b"),
        ({"momentum": 0.5, "velocity": (np.zeros((4, 3)), np.zeros(3))}, "velocity|vW"),
        ({"momentum": 0.5, "velocity": (np.zeros((3, 4)), np.zeros(2))}, "velocity|vb"),
    ],
)
def test_bad_arguments_are_named_before_w_is_touched(bad, message):
    W, b = np.zeros((3, 4)), np.zeros(3)
    with pytest.raises(ValueError, match=message):
        softmaxkit.sgd_epoch(**{"X": np.ones((3, 4)), "W": W, "b": b, "target": [0, 1, 2], "lr": 0.1} | bad)
    assert not W.any()
    assert not b.any()


@pytest.mark.parametrize("W", [[[0.0], [0.0]], np.zeros((2, 1), int), np.broadcast_to(0.0, (2, 1))], ids=repr)
def test_weights_that_cannot_be_updated_in_place_are_refused(W):
    with pytest.raises((TypeError, ValueError), match="W"):
        softmaxkit.sgd_epoch([[1.0]], W, None, [0], lr=0.1)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("rule", ["l2", "nesterov+l2"])
@pytest.mark.parametrize(("shape", "batch_size"), [((9, 21, 5), 1), ((37, 21, 5), 4), ((3001, 200, 12), 700)])
def test_divergence_keeps_the_earlier_steps_and_not_the_bad_one(shape, batch_size, rule, container, rng):
    X, W, b, labels = problem(rng, shape)
    W, n_good = np.asfortranarray(W) if container is np.asfortranarray else W, 3 * batch_size
    X[n_good + batch_size - 1, 0] = np.nan
    state = [W, b, np.zeros_like(W), np.zeros_like(b)]
    exact, options = [widen(array) for array in state], {"lr": 0.02, "batch_size": batch_size, **RULES[rule]}
    reference.sgd_epoch(X[:n_good], *exact[:2], labels[:n_good], velocity=exact[2:], **options)
    with pytest.raises(FloatingPointError, match=r"step 3\b.*lr"):
        softmaxkit.sgd_epoch(container(X), W, b, labels, velocity=tuple(state[2:]), **options)
    for actual, expected in zip(state, exact, strict=True):
        assert_close(actual, expected, LINEAR_ULP)


def test_a_huge_learning_rate_diverges(rng):
    X, W, b, labels = problem(rng)
    with pytest.raises(FloatingPointError):
        softmaxkit.sgd_epoch(X * 1e15, W, b, labels, lr=1e15)
    assert np.isfinite(W).all()


@pytest.mark.parametrize(
    ("container", "batch_size"), [(np.asarray, 1), (np.asarray, 512), (np.asarray, 10**9), (sparse.csr_array, 1)]
)
def test_ctrl_c_stops_a_long_epoch(container, batch_size, rng):
    X, W, b, labels = problem(rng, (16, 8192, 32))
    X, options = container(X), {"lr": 1e-5, "batch_size": batch_size}
    softmaxkit.sgd_epoch(X, W, b, labels, order=np.zeros(600, int), **options)

    # Minutes of work. The timer and the limit count processor time, so a busy machine cannot fail the test.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            softmaxkit.sgd_epoch(X, W, b, labels, order=np.zeros(3_000_000, int), **options)
        assert time.thread_time() - start < 3
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert np.isfinite(W).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", [{}, {"momentum": 0.5}, {"label_smoothing": 0.1}], ids=str)
def test_a_subnormal_total_weight_takes_the_same_steps(options, dtype, rng):
    X, W, b = linear_problem(rng, 6, 5, 3, dtype)
    labels, tiny = np.arange(6) % 3, np.full(6, np.finfo(dtype).smallest_normal / 1024)
    expected = W.copy()
    softmaxkit.sgd_epoch(X, expected, b.copy(), labels, lr=0.1, **options)
    softmaxkit.sgd_epoch(X, W, b, labels, lr=0.1, sample_weight=tiny, **options)
    np.testing.assert_allclose(W, expected, rtol=1e-5)
