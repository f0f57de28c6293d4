"""Temperature, masks, entropy and the backward passes, in each layout of a block and each float dtype."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.api import BFLOAT16
from softmaxkit.cpu import _tuning
from support.accuracy import assert_same, assert_ulp, widen
from support.rows import DTYPES, mixed_rows

HALVES = [np.float16, ml_dtypes.bfloat16]
# Tiles, short rows, blocks of rows, a row too long for the stack, and one that threads share.
SHAPES = [(50, 3), (40, 21), (20, 61), (10, 700), (10, 4101), (1, 200_003)]


def rows_of(rng, shape, dtype):
    return mixed_rows(rng, -(-shape[0] // 10), shape[1], dtype)[: shape[0]]


@np.errstate(all="ignore")
def check_forward(x, axis=-1, names=("softmax", "log_softmax", "logsumexp", "entropy"), **options):
    """The bounds hold for the logits as the temperature leaves them in their own precision."""
    z = widen(x / 4 / x.dtype.type(options["temperature"])) * 4 if "temperature" in options else widen(x)
    where = options.get("where")
    top = np.where(True if where is None else where, z, -np.inf).max(axis)
    for name in names:
        exact = getattr(reference, name)(z, axis, where=where)
        scale = np.nan_to_num(top, posinf=0, neginf=0) if name == "logsumexp" else 0
        assert_ulp(getattr(softmaxkit, name)(x, axis, **options), exact, scale=scale, note=f"{name} {x.shape}")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_entropy(rng, shape, dtype):
    check_forward(rows_of(rng, shape, dtype), names=["entropy"])


@pytest.mark.parametrize("shape", SHAPES)
def test_temperature_under_a_mask(rng, shape):
    x, where = rows_of(rng, shape, np.float32), rng.random(shape) < 0.7
    where[1::4], x[~where] = False, np.nan
    check_forward(x, temperature=0.7, where=where)


@pytest.mark.parametrize("dtype", DTYPES)
def test_temperature(rng, dtype):
    for shape in SHAPES[:4]:
        check_forward(rows_of(rng, shape, dtype), names=["softmax"], temperature=3.3)


@pytest.mark.parametrize("axis", [-1, 1, 0, (1, 2), None])
@pytest.mark.parametrize("shape", [(), (37,), (9, 1), (9, 37), (5, 1, 37), (5, 9, 1), (5, 1, 1), (5, 9, 37)])
def test_a_mask_broadcasts(rng, shape, axis):
    x, where = rng.normal(0, 3, (5, 9, 37)).astype(np.float32), np.asarray(rng.random(shape) < 0.7)
    expected = softmaxkit.softmax(x, axis, temperature=0.7, where=np.broadcast_to(where, x.shape).copy())
    check_forward(x, axis, ["softmax"], temperature=0.7, where=where)
    for logits, flags in [(x, where.T.copy().T), (x.T.copy().T, where), (x, np.flip(np.flip(where).copy()))]:
        assert_same(softmaxkit.softmax(logits, axis, temperature=0.7, where=flags), expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_memory_does_not_grow_with_the_rows(order):
    x, causal = np.zeros((64, 256, 256), np.float32, order), np.tri(256, dtype=bool)
    out = np.empty(x.shape, x.dtype)
    softmaxkit.softmax(x, out=out, temperature=2.0, where=causal)
    tracemalloc.start()
    softmaxkit.softmax(x, out=out, temperature=2.0, where=causal)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size // 2
    assert_ulp(out[-1], causal / causal.sum(1, keepdims=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_logsumexp_from_the_same_pass(rng, shape):
    x = rows_of(rng, shape, np.float32)
    p, log_total = softmaxkit.softmax(x, return_logsumexp=True)
    assert_same(p, softmaxkit.softmax(x))
    assert_same(log_total, softmaxkit.logsumexp(x))


def test_special_rows():
    x = np.array([[0, np.nan], [0, np.inf], [-np.inf, -np.inf], [0, -np.inf], [1, 2]], np.float32)
    assert_same(softmaxkit.entropy(x)[:4], np.float32([np.nan, np.nan, np.nan, 0]))
    check_forward(x, temperature=0.7, where=np.array([[True], [True], [True], [True], [False]]))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_backward(rng, name, dtype):
    for shape, axis in [*((shape, -1) for shape in SHAPES), ((33, 45), 0)]:
        y, upstream = getattr(softmaxkit, name)(rows_of(rng, shape, dtype), axis), rng.normal(size=shape).astype(dtype)
        exact = getattr(reference, f"{name}_backward")(widen(y), widen(upstream), axis)
        # The two terms of each entry may cancel, as may those of the sum.
        p, size = widen(y) if name == "softmax" else np.exp(widen(y)), np.abs(upstream)
        scale = (
            p * (size + (p * size).sum(axis, keepdims=True))
            if name == "softmax"
            else size + p * size.sum(axis, keepdims=True)
        )
        assert_ulp(getattr(softmaxkit, f"{name}_backward")(y, upstream, axis), exact, 4, scale=scale)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "entropy", "softmax_backward"])
def test_halves_are_float32_results_rounded(rng, name, dtype):
    function = getattr(softmaxkit, name)
    for shape, axis in [*((shape, -1) for shape in SHAPES), ((33, 45), 0)]:
        arrays = rng.normal(0, 2, (1 + name.endswith("backward"), *shape)).astype(dtype)
        arrays[0, 0, 0] = -np.inf if len(arrays) == 1 else 0
        with np.errstate(over="ignore"):
            expected = function(*arrays.astype(np.float32), axis).astype(dtype).view(np.uint16)
        assert_same(function(*arrays, axis).view(np.uint16), expected)
        if name != "entropy":
            assert_same(function(*arrays, axis, out=arrays[0]).view(np.uint16), expected)


def test_bfloat16_without_ml_dtypes_and_in_any_layout(rng):
    x = rng.normal(size=(40, 70)).astype(ml_dtypes.bfloat16)
    expected = softmaxkit.softmax(x).view(np.uint16)
    for same in (x.view(BFLOAT16), np.asfortranarray(x), np.asfortranarray(x.view(BFLOAT16))):
        result = softmaxkit.softmax(same)
        assert result.dtype == same.dtype
        assert_same(result.view(np.uint16), expected)


STREAMED = {
    "softmax": softmaxkit.softmax,
    "log_softmax": softmaxkit.log_softmax,
    "labels": lambda x, **out: softmaxkit.cross_entropy_grad(x, x.argmin(-1), **out)[1],
    "distributions": lambda x, **out: softmaxkit.cross_entropy_grad(x, softmaxkit.softmax(x / 2), **out)[1],
    "teacher": lambda x, **out: softmaxkit.kl_divergence_grad(x, x / 2, **out)[1],
}


@pytest.mark.parametrize("name", STREAMED)
def test_an_output_that_is_written_past_the_caches(rng, monkeypatch, name):
    monkeypatch.setattr(_tuning, "PROCESSOR", _tuning.PROCESSOR._replace(streamed_bytes=0))
    for offset, shape in enumerate([(3001, 33), (303, 700), (41, 4099), (8, 20_001)]):
        x = rows_of(rng, shape, np.float32)
        x[1] += 5000
        # One more axis makes it a call that has no plan yet.
        memory = np.full(x.size + 40, 7, np.float32)
        out = memory[17 + offset :][: x.size].reshape(1, *x.shape)
        assert_same(STREAMED[name](x[None], out=out)[0], STREAMED[name](x))
        assert (np.delete(memory, np.s_[17 + offset : 17 + offset + x.size]) == 7).all()
