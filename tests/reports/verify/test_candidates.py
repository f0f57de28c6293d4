"""Kernels as people write them: for 2-D input only, filling `out`, in 16 bits, and of the other operations."""

from functools import partial

import numba
import numpy as np
import pytest

import softmaxkit_reference as reference
from softmaxkit_reports import assert_verified, verify
from softmaxkit_reports._operations._table import OPERATIONS

QUICK = {"dtypes": ["float32"], "quick": True}
HALVES = ["float16", "bfloat16"]


def kinds(result):
    return [failure.kind for failure in result.failures]


def rows_into(x, out):
    for i in range(x.shape[0]):
        top, total = x[i].max(), 0.0
        for k in range(x.shape[1]):
            out[i, k] = np.exp(x[i, k] - top)
            total += out[i, k]
        out[i] /= total


def only_2d(x):
    _, _ = x.shape
    return reference.softmax(x)


@pytest.mark.slow
def test_a_plain_numba_kernel_passes():
    assert_verified(numba.njit(rows_into, error_model="numpy"), "softmax", "usual", ndim=2, **QUICK)


@pytest.mark.slow
def test_a_gufunc_passes():
    @numba.guvectorize(["float32[:], float32[:]"], "(k)->(k)")
    def softmax(x, out):
        e = np.exp(x.astype(np.float64) - x.max())
        out[:] = e / e.sum()

    assert_verified(softmax, "softmax", "usual", **QUICK)


def test_a_2d_kernel_is_told_about_ndim():
    assert verify(only_2d, level="usual", ndim=2, **QUICK).ok
    (failure,) = verify(only_2d, level="usual", **QUICK).failures
    assert "ndim=2" in failure.mend


def fill(out, values):
    out[...] = values


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("softmax", lambda x, out: fill(out, reference.softmax(x))),
        ("softmax", lambda out, x, /: fill(out, reference.softmax(x))),
        ("softmax", lambda x, *, out: reference.softmax(x, out=out)),
        ("logsumexp", lambda x, out: fill(out, reference.logsumexp(x))),
        ("cross_entropy", lambda z, y, out: fill(out, reference.cross_entropy(z, y, reduction="none"))),
        ("cross_entropy_grad", lambda z, y, out: reference.cross_entropy_grad(z, y, out=out)[0]),
        ("cross_entropy_grad", lambda z, y, out: fill(out, reference.cross_entropy_grad(z, y)[1])),
        ("sgd_update", lambda param, grad, lr, out: fill(out, param - lr * grad)),
        ("one_hot", lambda y, classes, dtype, out: fill(out, reference.one_hot(y, classes))),
        ("predict", lambda X, W, b, out: fill(out, reference.predict(X, W, b))),
    ],
)
def test_a_required_out_is_given(op, function):
    assert_verified(function, op, "usual", **QUICK)


@pytest.mark.parametrize(
    "function",
    [lambda x, out: reference.softmax(x), lambda x, out: fill(out[..., :-1], reference.softmax(x)[..., :-1])],
)
def test_an_out_left_unfilled_fails_and_is_in_the_reproducer(function):
    failure = verify(function, level="usual", **QUICK).failures[0]
    assert np.isnan(failure.actual).any()
    eval(failure.code, {"np": np, "f": function})
    function(*failure.inputs, **failure.options)


def test_a_required_option_gets_the_default_and_is_tried():
    def kernel(x, temperature, out):
        fill(out, in_wide(reference.softmax, x, temperature=temperature))

    result = verify(kernel, level="usual", **QUICK)
    assert result.ok and result.options == ("temperature",), result
    assert "options tried: temperature" in str(result)


def test_options_that_are_passed_on_are_tried_if_they_do_anything():
    def wrong(x, where=True, return_logsumexp=False):
        return reference.softmax(x) * where

    result = verify(lambda x, **options: wrong(x, **options), level="usual", **QUICK)
    assert result.options == result.failures[0].at_fault == ("where",)


def test_two_faulty_options_are_both_named():
    result = verify(lambda x, temperature=1, where=True: reference.softmax(x) * where, level="usual", **QUICK)
    assert {failure.at_fault for failure in result.failures} == {("temperature",), ("where",)}
    assert "with temperature, " in str(result) and "with where, " in str(result)


def in_wide(function, *args, **options):
    return function(*(arg.astype(float) for arg in args), **options).astype(args[0].dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_16_bits_are_held_to_their_own_ulp(dtype):
    def running_sum(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / np.add.accumulate(e, -1)[..., -1:]

    choices = {"dtypes": [dtype], "quick": True}
    # Some versions of ml_dtypes round twice, by way of float32.
    assert verify(partial(in_wide, reference.softmax), **choices).judged_ulp <= 0.501
    assert kinds(verify(lambda x: in_wide(lambda z: reference.softmax(z) * 1.02, x), **choices))
    result = verify(running_sum, level="usual", **choices)
    assert kinds(result) == ["precision"], result
    np.testing.assert_array_equal(
        eval(result.failures[0].code, {"np": np, "f": running_sum}), result.failures[0].actual
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp"])
def test_torch_passes_usual_in_16_bits(op, dtype):
    torch = pytest.importorskip("torch")

    def function(x):
        return getattr(torch, op)(torch.from_numpy(x.astype(np.float32)).to(getattr(torch, dtype)), -1)

    assert_verified(function, op, "usual", dtypes=[dtype], quick=True)


def epoch_in_place(X, W, b, labels, step, batch, rows):
    return reference.sgd_epoch(X, W, b, labels, lr=step, batch_size=batch, order=rows)


def epoch_with_new_values(X, W, b, labels, order, batch_size, lr):
    W, b = W.copy(), b.copy()
    return epoch_in_place(X, W, b, labels, lr, batch_size, order), W, b


def epoch_without_a_loss(X, W, b, labels, lr, batch_size, order):
    epoch_in_place(X, W, b, labels, lr, batch_size, order)


@pytest.mark.parametrize("function", [epoch_in_place, epoch_with_new_values, epoch_without_a_loss])
def test_an_epoch_may_take_and_return_its_values_in_several_ways(function):
    assert_verified(function, "sgd_epoch", "usual", **QUICK)


def test_an_epoch_that_drops_its_last_short_batch_fails():
    def epoch(X, W, b, labels, lr, batch_size, order):
        return epoch_in_place(X, W, b, labels, lr, batch_size, order[: len(order) // batch_size * batch_size])

    assert not verify(epoch, "sgd_epoch", "usual", **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", OPERATIONS)
def test_the_reference_passes_usual_in_the_dtype_itself(op, dtype):
    if dtype == "bfloat16" and OPERATIONS[op].dimensions == "NxDxK":
        dtype = "float64"  # the reference's linear functions return float32 for it
    assert_verified(OPERATIONS[op].reference, op, "usual", dtypes=[dtype], quick=True)


def entropy_with_zero_times_log_zero(x):
    return -(reference.softmax(x) * np.where(np.isneginf(x), x, reference.log_softmax(x).clip(-1e30))).sum(-1)


def top_k_that_breaks_ties(x, rng, top_k=None):
    return reference.sample(x, rng, where=(-x).argsort().argsort() < (top_k or x.shape[-1]))


def unshifted_head(X, W, b):
    e = np.exp(X @ W.T + b)
    return e / e.sum(-1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "kind", "function"),
    [
        ("predict_proba", "shift", unshifted_head),
        ("linear_scores", "value", lambda X, W, b: X @ W.T),
        ("linear_cross_entropy", "options", lambda X, W, b, y, l2=0: reference.linear_cross_entropy(X, W, b, y)),
        ("softmax", "options", lambda x, temperature=1: reference.softmax(x * temperature)),
        ("softmax", "options", lambda x, where=True: reference.softmax(x) * where),
        ("entropy", "special values", entropy_with_zero_times_log_zero),
        ("entropy", "value", lambda x: reference.entropy(x) / np.float32(np.log(2))),
        ("softmax_backward", "value", lambda p, upstream: p * upstream * (1 - p)),
        ("log_softmax_backward", "value", lambda log_p, upstream: reference.softmax_backward(np.exp(log_p), upstream)),
        ("kl_divergence", "value", lambda z, teacher: reference.kl_divergence(teacher, z)),
        ("kl_divergence_grad", "options", lambda z, t, temperature=1: reference.kl_divergence_grad(z, t)),
        ("cross_entropy", "options", lambda z, y, softcap=None: reference.cross_entropy(z, y)),
        ("sample", "value", lambda x, rng: reference.sample(x, rng, temperature=1.5)),
        ("sample", "options", lambda x, rng, top_p=1: reference.sample(x, rng, top_p=min(1, top_p + 0.15))),
        ("sample", "options", top_k_that_breaks_ties),
    ],
)
def test_a_fault_in_another_operation_or_an_option_is_named(op, kind, function):
    assert kinds(verify(function, op, "usual", **QUICK))[:1] == [kind]
