"""The row operations in each of their kernels, and the arrays that they accept."""

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp, widen
from support.gpu.backends import TorchArrays
from support.gpu.checks import GPU_ULP, check_rows, special_rows
from support.gpu.sizes import WIDTHS, widths
from support.rows import DTYPES, KINDS, hard_rows, mixed_rows


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("branch", WIDTHS)
def test_hard_rows(gpu, rng, branch, dtype):
    for width in widths(gpu, branch):
        if not gpu.real and width > 1000:
            x = np.concatenate([hard_rows(kind, rng, (1, width), dtype) for kind in ("barely_normal", "rising")])
        elif width > 100_000:
            x = np.concatenate([hard_rows(kind, rng, (1, width), dtype) for kind in ("flat", "rising", "confident")])
        else:
            x = mixed_rows(rng, max(20_000 // width, 1) if gpu.real else 1, width, dtype)
        check_rows(gpu, x, rng)


@pytest.mark.parametrize("branch", WIDTHS)
def test_special_values(gpu, rng, branch):
    for dtype in DTYPES if gpu.real or branch == "tiled" else [np.float32]:
        width = widths(gpu, branch)[0] if branch != "tiled" else 7
        x = special_rows(rng, width, dtype, [0, width // 2, width - 1])
        check_rows(gpu, x if gpu.real or width < 100 else x[[-6, -4, -3]], rng)


@pytest.mark.parametrize("branch", WIDTHS)
def test_float16(gpu, rng, branch):
    for width in widths(gpu, branch):
        check_rows(gpu, rng.normal(0, 3, (3, width)).astype(np.float16), rng)


@pytest.mark.parametrize("width", [9, 131, 40_001])
def test_bfloat16(gpu, rng, width):
    x = rng.normal(0, 3, (3, width if gpu.real else width % 1000)).astype(ml_dtypes.bfloat16)
    if isinstance(gpu, TorchArrays):
        result = softmaxkit.log_softmax(gpu.put(x.astype(np.float32)).bfloat16())
        assert result.dtype == gpu.torch.bfloat16
        result = gpu.get(result.float())
    else:
        result = softmaxkit.log_softmax(gpu.put(x))
        assert result.dtype == gpu.get(result).dtype == ml_dtypes.bfloat16
        result = gpu.get(result).astype(np.float32)
    np.testing.assert_allclose(result, reference.log_softmax(x.astype(np.float64)), rtol=2**-8)


def test_many_long_rows_take_both_passes_in_one_launch(gpu, rng):
    shape = (150, 40_001) if gpu.real else (3, 2051)
    x = np.concatenate([hard_rows(kind, rng, (shape[0] // 3, shape[1]), np.float32) for kind in list(KINDS)[:3]])
    assert_ulp(gpu.softmax(x), reference.softmax(widen(x)), GPU_ULP["float32"])


@pytest.mark.parametrize("branch", WIDTHS)
def test_an_unaligned_array_gives_the_same_bits_in_place(gpu, rng, branch):
    width = widths(gpu, branch)[-1]
    x = rng.normal(0, 3, 2 * width + 2).astype(np.float32)
    whole = gpu.put(x)
    inner = whole[1:-1].reshape(2, width)
    assert softmaxkit.softmax(inner, out=inner) is inner
    assert_same(gpu.get(whole)[1:-1].reshape(2, width), gpu.softmax(x[1:-1].reshape(2, width)))
    assert_same(gpu.get(whole)[[0, -1]], x[[0, -1]])


@pytest.mark.parametrize("axis", [0, 1, (0, 2), None])
def test_axes(gpu, rng, axis):
    x = rng.normal(0, 3, (3, 4, 5))
    assert_ulp(gpu.softmax(x, axis=axis), reference.softmax(widen(x), axis))
    for keepdims in False, True:
        exact = reference.logsumexp(widen(x), axis, keepdims=keepdims)
        assert_ulp(gpu.logsumexp(x, axis=axis, keepdims=keepdims), exact, scale=x.max())


def test_strided_input_and_output(gpu, rng):
    x = rng.normal(0, 3, (4, 10)).astype(np.float32)
    out = gpu.put(np.zeros((8, 5), np.float32))
    softmaxkit.log_softmax(gpu.put(x)[:, ::2], out=out[1::2])
    assert_same(gpu.get(out)[1::2], gpu.log_softmax(x[:, ::2].copy()))
    assert not gpu.get(out)[::2].any()


def test_a_broadcast_numba_array(gpu, rng):
    from numba import cuda

    x = np.broadcast_to(rng.normal(size=5), (3, 5))
    assert_same(softmaxkit.softmax(cuda.to_device(x)).copy_to_host(), gpu.softmax(x.copy()))


def test_output_that_overlaps_the_input(gpu, rng):
    x = rng.normal(0, 3, (200, 4)).astype(np.float32)
    placed = gpu.put(x)
    softmaxkit.softmax(placed[:-1], out=placed[1:])
    assert_same(gpu.get(placed)[1:], gpu.softmax(x[:-1]))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, bool])
def test_integers_give_float64(gpu, dtype):
    x = np.array([[0, 1, 1], [1, 0, 0]], dtype)
    assert_same(gpu.softmax(x), gpu.softmax(x.astype(np.float64)))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), ()])
def test_empty_and_scalar_input(gpu, shape):
    x = np.ones(shape, np.float32)
    assert_same(gpu.softmax(x), softmaxkit.softmax(x))
    assert_same(gpu.logsumexp(x), softmaxkit.logsumexp(x))


def test_wrong_arrays_are_refused(gpu):
    x = np.zeros((2, 3), np.float32)
    with pytest.raises(TypeError, match="out is on the host, but x is on a GPU"):
        softmaxkit.softmax(gpu.put(x), out=x)
    with pytest.raises(TypeError, match="x is on the host, but out is on a GPU"):
        softmaxkit.softmax(x, out=gpu.put(x))
    with pytest.raises(TypeError, match=r"real numbers.*complex64"):
        gpu.softmax(x.astype(np.complex64))
    with pytest.raises(TypeError, match="out has dtype float64"):
        gpu.softmax(x, out=x.astype(np.float64))
    with pytest.raises(ValueError, match=r"out has shape \(3, 2\)"):
        gpu.softmax(x, out=x.T.copy())
