"""The public names, called from users' own @njit code."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import softmaxkit
from softmaxkit import cross_entropy, cross_entropy_grad, log_softmax, logsumexp, sgd_update, softmax
from support.accuracy import assert_same, assert_ulp
from support.losses import target_and_options
from support.processes import run_function
from support.rows import mixed_labels, mixed_rows

pytestmark = pytest.mark.slow


def every_operation(x, target):
    loss, grad = cross_entropy_grad(x, target, reduction="none")
    stepped = x.copy()
    sgd_update(stepped, grad, lr=0.5)
    return softmax(x), log_softmax(x), logsumexp(x), cross_entropy(x, target), loss, grad, stepped


# The most permissive flags, which must not reach into the kernels.
every_operation_jitted = numba.njit(fastmath=True)(every_operation)


def assert_as_in_python(jitted, *arguments):
    for actual, expected in zip(jitted(*arguments), jitted.py_func(*arguments), strict=True):
        if np.ndim(expected):
            assert_same(actual, expected)
        else:
            # A jitted function returns its scalars as Python floats.
            assert_same(np.float64(actual), np.float64(expected))


def special_rows(rng, width, dtype):
    x = mixed_rows(rng, 2, width, dtype)
    x[3, 0], x[4, -1], x[5] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("width", [1, 3, 17, 100])
def test_batches(width, rng):
    for x in (special_rows(rng, width, np.float32), rng.normal(size=(5, width)).astype(np.float32)):
        assert_as_in_python(every_operation_jitted, x, mixed_labels(rng, x))


@pytest.mark.parametrize("width", [1, 3, 17, 100])
def test_single_rows(width, rng):
    for row in special_rows(rng, width, np.float64):
        assert_as_in_python(every_operation_jitted, row, int(row.argmax()))


@numba.njit(fastmath=True)
def on_one_row(x, label, temperature):
    out, grad = np.empty_like(x), x.copy()
    loss, _ = cross_entropy_grad(grad, label, out=grad, temperature=temperature, ignore_index=1)
    p = softmax(x, out=out, temperature=temperature)
    backward = softmaxkit.softmax_backward(p, grad)
    return p, log_softmax(x), logsumexp(x), softmaxkit.entropy(x), cross_entropy(x, label), loss, grad, backward


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_rows_that_are_computed_inside_the_caller(dtype, rng):
    for width in range(1, 19):
        x = mixed_rows(rng, 2, width, dtype)
        x[:3, -1], x[3] = (np.nan, np.inf, -np.inf), -np.inf
        for row, label in zip(x, mixed_labels(rng, x), strict=True):
            assert_as_in_python(on_one_row, row, label, 1.5)
    with pytest.raises(ValueError, match="target"):
        on_one_row(np.zeros(3, dtype), np.int64(3), 1.5)
    with pytest.raises(ValueError, match="temperature must be positive"):
        on_one_row(np.zeros(3, dtype), np.int64(0), 0.0)


def test_a_short_row_into_an_out_that_does_not_fit_or_overlaps():
    into, memory = numba.njit(lambda x, out: softmax(x, out=out)), np.arange(6.0)
    with pytest.raises(ValueError, match="out has shape"):
        into(memory[:3], memory[4:])
    assert_same(memory, np.arange(6.0))
    assert_same(into(memory[:4], memory[2:]), softmax(np.arange(4.0)))


def test_strided_and_read_only_arrays(rng):
    x = rng.normal(size=(9, 14)).astype(np.float32)[:, ::2]
    x.flags.writeable = False
    assert_as_in_python(every_operation_jitted, x, rng.integers(7, size=18, dtype=np.int32)[::2])


def test_axes_and_integer_input():
    @numba.njit
    def along(x, axis):
        return softmaxkit.softmax(x, axis), log_softmax(x, axis=axis), logsumexp(x, axis), softmax(x, None)

    for axis in (0, 1, -1, -2):
        assert_as_in_python(along, np.arange(12).reshape(3, 4) % 5, axis)
    with pytest.raises(ValueError, match="axis"):
        along(np.ones((3, 4), int), 2)


@numba.njit
def into(x, labels, first, second, third):
    return softmax(x, out=first), log_softmax(x, out=second), cross_entropy_grad(x, labels, out=third)[1]


def test_out(rng):
    x, labels = rng.normal(size=(9, 7)), rng.integers(7, size=9)
    expected = into.py_func(x, labels, None, None, None)
    # A separate array, a strided one, and the input itself.
    outs = np.empty_like(x), np.empty((9, 14))[:, ::2], x
    for returned, out, values in zip(into(x, labels, *outs), outs, expected, strict=True):
        assert np.shares_memory(returned, out)
        assert_same(out, values)


def test_out_that_overlaps_the_input(rng):
    memory, labels = rng.normal(size=64), rng.integers(7, size=9)
    x, out = memory[:-1].reshape(9, 7), memory[1:].reshape(9, 7)
    expected = cross_entropy_grad(x, labels)[1]
    assert_same(into(x, labels, np.empty_like(x), np.empty((9, 14))[:, ::2], out)[2], expected)


@pytest.mark.parametrize(
    ("labels", "out_shape", "message"),
    [([0, 3], (2, 3), "target"), ([-1, 0], (2, 3), "target"), ([0], (2, 3), "target"), ([0, 1], (2, 2), "out")],
)
def test_bad_arguments_raise_before_anything_is_written(labels, out_shape, message):
    x, out = np.ones((2, 3)), np.zeros(out_shape)
    with pytest.raises(ValueError, match=message):
        into(x, np.array(labels), np.empty_like(x), np.empty((2, 6))[:, ::2], out)
    assert not out.any()


@pytest.mark.parametrize("names", ["labels+weight+sample_weight", "soft+weight+sample_weight"])
def test_loss_options(names, rng):
    @numba.njit
    def losses(x, target, weight, sample_weight):
        loss, grad = cross_entropy_grad(x, target, weight=weight, sample_weight=sample_weight, label_smoothing=0.25)
        return loss, grad, cross_entropy(x, target, ignore_index=-1, reduction="sum")

    x = rng.normal(size=(9, 7))
    target, options = target_and_options(names, rng, 9, 7, np.float64)
    weight, sample_weight = options["weight"], options["sample_weight"]
    assert_as_in_python(losses, x, target, weight, sample_weight)
    for bad in [(-weight, sample_weight), (weight[:3], sample_weight), (weight, sample_weight[:3])]:
        with pytest.raises(ValueError, match="weight"):
            losses(x, target, *bad)


def test_update_options(rng):
    @numba.njit
    def stepped(param, grad, velocity, lr):
        param, velocity = param.copy(), velocity.copy()
        sgd_update(param, grad, lr=lr, l2=0.25, momentum=0.5, nesterov=True, velocity=velocity)
        return param, velocity

    param, grad, velocity = rng.normal(size=(3, 37))
    assert_as_in_python(stepped, param, grad, velocity, 0.125)
    for bad, message in [
        ((grad[:5], velocity, 0.1), "grad"),
        ((grad, velocity[:5], 0.1), "velocity"),
        ((grad, velocity, 8.0), "lr"),
    ]:
        with pytest.raises(ValueError, match=message):
            stepped(param, *bad)


def test_rows_in_a_loop_meet_the_contract(rng):
    @numba.njit
    def row_by_row(x, out):
        for i in range(len(x)):
            log_softmax(x[i], out=out[i])

    x = special_rows(rng, 21, np.float32)
    out = np.empty_like(x)
    row_by_row(x, out)
    assert_ulp(out, log_softmax(x.astype(np.float64)))


def inside_prange():
    import numba
    import numpy as np

    import softmaxkit

    @numba.njit(parallel=True)
    def blocks(x, labels, out):
        total = 0.0
        for i in numba.prange(len(x)):
            softmaxkit.softmax(x[i], out=out[i])
            total += softmaxkit.cross_entropy(x[i], labels[i])
        return total

    # Each block is large enough that a call from Python would take threads.
    x = np.random.default_rng(0).normal(size=(4, 4000, 500)).astype(np.float32)
    labels, out = x.argmin(-1), np.empty_like(x)
    total = blocks(x, labels, out)
    np.testing.assert_allclose(total / 4, softmaxkit.cross_entropy(x, labels), rtol=1e-6)
    np.testing.assert_array_equal(out, softmaxkit.softmax(x))


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_inside_prange(layer):
    run_function(inside_prange, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2)


def softmax_bits(fastmath_first):
    import numba
    import numpy as np

    import softmaxkit

    x = np.random.default_rng(0).normal(0, 20, (40, 70)).astype(np.float32)
    x[0, 0], x[1, 1], x[2, 2] = np.nan, np.inf, -np.inf
    if fastmath_first:
        print(numba.njit(fastmath=True)(lambda x: softmaxkit.log_softmax(x))(x).tolist())
    print(softmaxkit.log_softmax(x).tolist())


def test_fastmath_in_the_first_caller_changes_nothing_then_or_later(tmp_path):
    inside, afterwards = run_function(softmax_bits, True, NUMBA_CACHE_DIR=tmp_path).splitlines()
    from_its_cache = run_function(softmax_bits, False, NUMBA_CACHE_DIR=tmp_path).strip()
    assert inside == afterwards == from_its_cache == run_function(softmax_bits, False).strip()


def test_results_outlive_temporary_arguments(rng):
    @numba.njit
    def results(x):
        p = softmaxkit.softmax(x + 1, out=np.empty_like(x))
        _, grad = softmaxkit.cross_entropy_grad(x + 1, np.zeros(len(x), np.int64), out=np.empty_like(x))
        # These would reuse the results' memory, had it been freed.
        return p, grad, [np.full_like(x, np.nan) for _ in range(8)]

    x = rng.normal(size=(5, 7))
    p, grad, _ = results(x)
    np.testing.assert_array_equal(p, softmaxkit.softmax(x + 1))
    np.testing.assert_array_equal(grad, softmaxkit.cross_entropy_grad(x + 1, np.zeros(5, int))[1])


def test_options_as_jitted_code_has_them():
    @numba.njit
    def calls(x, param, rate, cut):
        sgd_update(param, param.copy(), lr=rate)
        loss = cross_entropy(x, np.array([0, 1]), weight=(1, 2.5), label_smoothing=0.25 if cut else None)
        return loss, softmaxkit.sample(x, top_k=1 if cut else None)

    x, param = np.array([[0.0, 1.0], [2.0, 0.0]]), np.ones(3)
    loss, drawn = calls(x, param, np.array(0.5), True)
    assert (param == 0.5).all()
    assert loss == cross_entropy(x, [0, 1], weight=[1, 2.5], label_smoothing=0.25)
    assert drawn.tolist() == [1, 0]
    with pytest.raises(TypeError, match="label_smoothing must be a real number"):
        calls(x, param, np.array(0.5), False)


def test_a_keyword_that_numba_drops_is_not_taken_for_another():
    @numba.njit
    def likeliest(logits, rng):
        try:
            return softmaxkit.sample(logits, rng, top_k=1)
        except Exception:
            return np.full(len(logits), -1)

    try:
        assert likeliest(np.tile([0.0, 0.1], (50, 1)), np.random.default_rng(0)).tolist() == [1] * 50
    except TypingError as error:
        assert "at most 2 arguments by position" in str(error)
