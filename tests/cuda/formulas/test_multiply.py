"""The gradient's rescaling in a backward pass."""

import numpy as np
import pytest

from softmaxkit.cuda._backend import multiply_in_place
from support.accuracy import assert_same


@pytest.mark.parametrize(("dtype", "part"), [(np.float16, np.s_[:]), (np.float32, np.s_[1:]), (np.float64, np.s_[::2])])
def test_any_dtype_and_layout(gpu, rng, dtype, part):
    x = rng.normal(size=203).astype(dtype)
    placed = gpu.put(x)
    multiply_in_place(placed[part], gpu.put(np.array(-3, np.float32)))
    x[part] *= -3
    assert_same(gpu.get(placed), x)


@pytest.mark.parametrize("factor", [1 + 2.0**-11, 1e-9, 1e5])
def test_the_factor_is_not_rounded_to_the_arrays_dtype(gpu, rng, factor):
    x = (rng.uniform(1, 2, 19) * min(0.25 / factor, 3e4)).astype(np.float16)
    placed = gpu.put(x)
    multiply_in_place(placed, gpu.put(np.array(factor, np.float32)))
    assert_same(gpu.get(placed), (x * np.float32(factor)).astype(np.float16))
