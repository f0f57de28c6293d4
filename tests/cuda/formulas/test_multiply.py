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
