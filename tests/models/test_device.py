"""device="cuda" trains the same models: on a GPU, and in Numba's simulator."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from softmaxkit import SoftmaxRegression
from support.models import both_estimators, noisy_classes, unscaled

SIMULATED = """
import warnings
import numpy as np
from softmaxkit import SoftmaxRegression, SoftmaxSGD
from softmaxkit.models.data import _device
from softmaxkit.models.solvers import _exact

warnings.simplefilter("ignore")
# The CPU takes the same steps only if it too uses L-BFGS.
_exact._SMALL_HESSIAN = 0
fetched = []
_device.to_host = lambda array, to_host=_device.to_host: fetched.append(array) or to_host(array)
X = np.random.default_rng(0).integers(0, 200, (12, 2), np.uint8)
y, weight = np.arange(12) % 3, np.arange(12) % 2 + 1
exact, sgd = SoftmaxRegression(max_iter=2), SoftmaxSGD(max_iter=2, batch_size=8, random_state=0)
for model, y in (exact, y), (sgd, y), (exact, y % 2):
    expected = model.set_params(device="cpu").fit(X, y, weight).predict_proba(X)
    np.testing.assert_allclose(model.set_params(device="cuda").fit(X, y, weight).predict_proba(X), expected, atol=1e-5)
    assert fetched, "nothing came back from the device"
    fetched.clear()
"""


@pytest.mark.slow
def test_in_the_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run([sys.executable, "-c", SIMULATED], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@both_estimators
# On a large table the CPU takes its SGD steps in chunks, and so by another path to the optimum.
@pytest.mark.parametrize("shape", [(200, 6, 2), (600, 40, 10)])
@pytest.mark.parametrize("form", [unscaled, np.float32, lambda X: np.asfortranarray(X * 20 + 128).astype(np.uint8)])
def test_a_gpu_fit_equals_the_cpus(make, shape, form, rng):
    X, y = noisy_classes(*shape)
    X, weight = form(X), rng.random(len(y))
    model = make() if make is SoftmaxRegression else make(max_iter=3)
    expected = model.fit(X, y, weight).predict_proba(X)
    assert_allclose(model.set_params(device="cuda").fit(X, y, weight).predict_proba(X), expected, atol=5e-3)


@pytest.mark.gpu
@both_estimators
def test_soft_targets_on_a_gpu(make, rng):
    X, _ = noisy_classes()
    P = rng.dirichlet(np.ones(4), len(X))
    expected = make(label_smoothing=0.1).fit_proba(X, P).coef_
    assert_allclose(make(label_smoothing=0.1, device="cuda").fit_proba(X, P).coef_, expected, atol=1e-4)
