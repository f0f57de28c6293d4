"""softmax, log_softmax and logsumexp."""

import numpy as np
import pytest

import softmaxkit_reference as reference
from support.accuracy import assert_ulp

ULP = 16


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_axis(front, batch, name, axis):
    x, _ = batch(front)
    assert_ulp(front.call(name, x, axis), getattr(reference, name)(x.astype(float), axis), ULP)


@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_out_of_range(front, batch, axis):
    with pytest.raises(ValueError, match="out of bounds"):
        front.softmax(batch(front)[0], axis)


def test_an_axis_that_is_no_integer(front, batch):
    x, _ = batch(front)
    front.softmax(x, 1)
    with pytest.raises(front.type_error, match="must be an integer"):
        front.softmax(x, 1.0)


@pytest.mark.parametrize("axis", [(0, 2), [2, 1], None])
def test_several_axes(array_front, rng, axis):
    x = rng.normal(size=(array_front.rows // 2, 2, 3))
    axes = axis and tuple(axis)
    np.testing.assert_allclose(array_front.softmax(x, axis), reference.softmax(x, axes), 1e-12)
    np.testing.assert_allclose(array_front.logsumexp(x, axis), reference.logsumexp(x, axes), 1e-12)


@pytest.mark.parametrize("keepdims", [False, True])
def test_keepdims(writing_front, batch, keepdims):
    x, _ = batch(writing_front)
    exact = reference.logsumexp(x.astype(float), keepdims=keepdims)
    assert_ulp(writing_front.logsumexp(x, keepdims=keepdims), exact, ULP, scale=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_keep_their_dtype(python_front, batch, dtype):
    x = batch(python_front)[0].astype(dtype)
    result = python_front.softmax(x)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, reference.softmax(x.astype(float)), 16 * np.finfo(dtype).eps, 1e-7)


def test_integers_give_float64(writing_front, batch):
    x = batch(writing_front)[0].astype(np.int16)
    np.testing.assert_allclose(writing_front.softmax(x), reference.softmax(x), 1e-14, strict=True)


def test_complex_numbers_are_refused(front):
    with pytest.raises(front.type_error, match=r"x must .*real"):
        front.softmax(np.ones((front.rows, 3), np.complex64))


def test_strides_change_nothing(front, batch):
    x, _ = batch(front)
    np.testing.assert_array_equal(front.softmax(np.repeat(x, 2, 1)[:, ::2]), front.softmax(x))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(writing_front, shape):
    x = np.zeros(shape, np.float32)
    assert writing_front.softmax(x).shape == shape
    np.testing.assert_array_equal(writing_front.logsumexp(x), np.full(shape[0], -np.inf, np.float32), strict=True)


@pytest.mark.parametrize("place", ["apart", "the input", "shifted", "strided"])
def test_out(writing_front, batch, place):
    values, _ = batch(writing_front)
    memory = np.append(values, values[0, :1])
    x = memory[:-1].reshape(values.shape)
    out = {
        "apart": np.empty_like(x),
        "the input": x,
        "shifted": memory[1:].reshape(x.shape),
        "strided": np.empty((len(x), 10), np.float32)[:, ::2],
    }[place]
    assert np.shares_memory(writing_front.softmax(x, out=out), out)
    assert_ulp(out, reference.softmax(values.astype(float)), ULP)


def test_out_of_another_shape(writing_front, batch):
    x, _ = batch(writing_front)
    out = np.zeros(x.shape[::-1], np.float32)
    with pytest.raises(ValueError, match="out"):
        writing_front.softmax(x, out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_out_of_another_dtype(writing_front, batch, dtype):
    x, _ = batch(writing_front)
    with pytest.raises(writing_front.type_error, match="out"):
        writing_front.softmax(x, out=np.zeros(x.shape, dtype))


def test_out_that_is_read_only(writing_front, batch):
    x, _ = batch(writing_front)
    out = np.zeros_like(x)
    writing_front.softmax(x, out=out)
    out.flags.writeable = False
    with pytest.raises((ValueError, *writing_front.type_error), match=r"out (is read-only|must be a writable)"):
        writing_front.softmax(x, out=out)
