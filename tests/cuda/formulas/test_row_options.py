"""The temperature, the mask, the second result and the entropy, in each layout."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp, widen
from support.gpu.checks import GPU_ULP, check_row_options, special_rows
from support.gpu.sizes import WIDTHS, widths
from support.rows import DTYPES, mixed_rows


@pytest.mark.parametrize("branch", WIDTHS)
def test_a_temperature_and_a_mask_in_each_layout(gpu, rng, branch):
    for width in widths(gpu, branch)[-2:]:
        x = rng.normal(0, 8, (3 if width < 1000 or gpu.real else 2, width)).astype(np.float32)
        where = rng.random(x.shape) < 0.7
        where[1], x[~where] = False, np.nan
        check_row_options(gpu, x, temperature=0.7, where=where)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("temperature", [1.0, 0.013, 3.0])
def test_hard_and_special_rows(gpu, rng, dtype, temperature):
    for width in (7, 1000, 40_001) if gpu.real and temperature == 3 else (7,):
        x = np.concatenate([mixed_rows(rng, 1, width, dtype), special_rows(rng, width, dtype, [0])])
        check_row_options(gpu, x, temperature=temperature)


@pytest.mark.parametrize("temperature", [2.0**-126, 1.3e-38, 8e37, 2.0**126])
def test_a_temperature_at_the_ends_of_the_range(gpu, temperature):
    x = np.float32([[1, 2, -np.inf], [0, 0, -1], [3e38, -3e38, 0] if temperature > 1 else [0, -1e-37, -3e38]])
    with np.errstate(over="ignore"):
        check_row_options(gpu, x, ("softmax", "entropy"), temperature=temperature)


def test_float16(gpu, rng):
    x = rng.normal(0, 3, (3, 131)).astype(np.float16)
    check_row_options(gpu, x, temperature=1.5, where=np.arange(131) % 3 > 0)


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (4, 5), (2, 1, 1, 5), (2, 1, 4, 5), (3, 1, 1)], ids=str)
def test_a_mask_is_broadcast(gpu, rng, shape):
    x, where = rng.normal(size=(2, 3, 4, 5)).astype(np.float32), np.asarray(rng.random(shape) < 0.7)
    assert_ulp(gpu.softmax(x, where=where), reference.softmax(widen(x), where=where), GPU_ULP["float32"])


@pytest.mark.parametrize("axis", [0, (0, 2), None])
def test_a_mask_follows_the_classes_to_other_axes(gpu, rng, axis):
    x, where = rng.normal(size=(3, 4, 5)), rng.random((4, 5)) < 0.7
    p, log_sum = gpu.softmax(x, axis, where=where, return_logsumexp=True)
    exact = reference.softmax(widen(x), axis, where=where, return_logsumexp=True)
    assert_ulp(p, exact[0])
    assert_ulp(log_sum, exact[1], scale=x.max())


def test_a_strided_mask(gpu, rng):
    x, where = rng.normal(size=(3, 5)).astype(np.float32), rng.random((6, 10)) < 0.7
    result = softmaxkit.softmax(gpu.put(x), where=gpu.put(where)[::2, 1::2])
    assert_same(gpu.get(result), gpu.softmax(x, where=where[::2, 1::2].copy()))


def test_only_the_mask_can_make_a_row_empty(gpu):
    x, where = np.float32([[-np.inf, 1], [1, 1]]), np.array([[True, False], [False, False]])
    assert_same(gpu.softmax(x, where=where), np.float32([[np.nan, np.nan], [0, 0]]))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(gpu, shape):
    x = np.ones(shape, np.float32)
    assert_same(gpu.entropy(x), reference.entropy(x))
    assert_same(gpu.softmax(x, return_logsumexp=True)[1], reference.logsumexp(x))


def test_what_has_no_kernel_is_refused_by_name(gpu):
    x = np.ones((2, 3), np.float32)
    with pytest.raises(NotImplementedError, match=r"kl_divergence.*GPU"):
        gpu.kl_divergence(x, x)
    with pytest.raises(NotImplementedError, match=r"sample.*GPU"):
        gpu.sample(x, 0)
