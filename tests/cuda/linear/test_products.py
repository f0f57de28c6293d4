"""Which matrix products a wide model asks for."""

import ml_dtypes
import numpy as np
import pytest

from softmaxkit import api
from softmaxkit.cuda._tuning import Tuning
from softmaxkit.cuda.linear._model import Model
from softmaxkit.cuda.linear._wide import slab_rows
from support.gpu.offline import HostArray, RecordingQueue, launching_on

# NumPy holds bfloat16 as its bits.
NARROW, WIDE = ("uint16", "uint16", "float32"), ("float32",) * 3


def products(features, weights, supported=True, dW=True):
    dtypes = []
    with launching_on(RecordingQueue()) as queue:
        queue.multiplies_bfloat16 = supported
        queue.matmul = lambda *arrays, add=False: dtypes.append(tuple(array.dtype.name for array in arrays))
        X, W, labels = np.zeros((4, 3), features), np.zeros((40, 3), weights), np.zeros(4, int)
        api.linear_gradients(
            HostArray(X), HostArray(W), None, HostArray(labels), wanted=(np.dtype(float), dW, True, True)
        )
    return dtypes


@pytest.mark.parametrize(
    ("features", "weights", "supported", "expected"),
    [
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, True, NARROW),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, False, WIDE),
        (np.float32, ml_dtypes.bfloat16, True, WIDE),
        # A mean's gradient would underflow in float16.
        (np.float16, np.float16, True, WIDE),
    ],
)
def test_a_bfloat16_head_is_multiplied_in_bfloat16_and_summed_in_float32(features, weights, supported, expected):
    assert products(features, weights, supported) == [expected] * 3


def test_a_frozen_head_saves_a_product():
    assert products(np.float32, np.float32, dW=False) == [WIDE] * 2


def test_a_language_model_is_multiplied_in_tall_slabs():
    queue = RecordingQueue()
    queue.tuning = Tuning(132)
    assert slab_rows(queue, Model(None, None, None, None, features=4096, classes=128_256), 8192) == 2048
