"""Models and features of 16 bits."""

import ml_dtypes
import numpy as np
import pytest

import softmaxkit_reference as reference
from softmaxkit import api
from support.gpu.backends import TorchArrays
from support.linear import linear_problem


@pytest.mark.parametrize("shape", [(9, 5, 29), (35, 400, 70)], ids=["fused", "wide"])
def test_a_bfloat16_head(gpu, rng, shape):
    problem = [array.astype(ml_dtypes.bfloat16) for array in linear_problem(rng, *shape, np.float32)]
    labels = rng.integers(shape[2], size=shape[0])
    exact = reference.linear_cross_entropy_grad(*(array.astype(float) for array in problem), labels, input_grad=True)
    is_torch = isinstance(gpu, TorchArrays)
    placed = [gpu.put(array.astype(np.float32)).bfloat16() if is_torch else gpu.put(array) for array in problem]
    loss, *gradients = api.linear_gradients(*placed, gpu.put(labels), wanted=(np.dtype(np.float64), True, True, True))
    # Scores rounded to 16 bits would be a thousand times further off.
    assert api.to_host(loss) == pytest.approx(exact.loss, rel=1e-6)
    for actual, expected in zip(gradients, exact[1:], strict=True):
        assert actual.dtype == placed[1].dtype
        np.testing.assert_allclose(api.to_host(actual).astype(float), expected, atol=2**-7 * np.abs(expected).max())


@pytest.mark.parametrize("classes", [5, 40], ids=["fused", "wide"])
def test_a_frozen_head_still_gives_the_gradient_of_its_input(gpu, rng, classes):
    problem = (*linear_problem(rng, 7, 6, classes, np.float32), rng.integers(classes, size=7))
    result = api.linear_gradients(*gpu.send(problem), wanted=(np.dtype(np.float64), False, False, True))
    assert result.dW is result.db is None
    np.testing.assert_array_equal(gpu.get(result.dX), gpu.linear_cross_entropy_grad(*problem, input_grad=True).dX)
