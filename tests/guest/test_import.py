"""Importing changes nothing, and needs only NumPy and Numba."""

import re
import sys

import pytest

from support.processes import PACKAGE, run_function

OPTIONAL = [
    "cuda",
    "cupy",
    "dask",
    "jax",
    "matplotlib",
    "numba_cuda",
    "pandas",
    "scipy",
    "sklearn",
    "threadpoolctl",
    "torch",
    "tqdm",
]


def side_effects(optional):
    import gc
    import logging
    import multiprocessing
    import os
    import signal
    import sys
    import warnings

    import numba
    import numpy as np

    def state():
        tiny = np.float32(1e-38)
        return {
            "environment": dict(os.environ),
            "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
            "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
            "subnormals and rounding": (
                float(tiny / 64 * 64),
                float(np.float32(1) + tiny),
                float(np.float32(1) - tiny),
            ),
            "warnings": list(warnings.filters),
            "logging": (logging.root.level, list(logging.root.handlers)),
            "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), signal.getsignal(signal.SIGINT)),
            "processes": (multiprocessing.get_start_method(allow_none=True), gc.isenabled()),
            "threads": len(os.listdir("/proc/self/task")),
            "optional packages": [name for name in [*optional, "numba.cuda"] if name in sys.modules],
        }

    before = state()
    import softmaxkit

    assert state() == before, [name for name, value in state().items() if value != before[name]]
    assert not numba.np.ufunc.parallel._is_initialized

    softmaxkit.softmax(np.float32([0, -100]))
    assert not numba.np.ufunc.parallel._is_initialized, "a small call started the pool"
    softmaxkit.softmax(np.zeros((4000, 1000), np.float32))
    for name in ("environment", "numpy", "subnormals and rounding", "interpreter", "processes"):
        assert state()[name] == before[name], name


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_no_side_effects():
    run_function(side_effects, OPTIONAL)


def side_effects_of_fits():
    import multiprocessing
    import os

    import numpy as np
    from threadpoolctl import threadpool_info

    from softmaxkit import SoftmaxRegression, SoftmaxSGD

    def thread_counts():
        return {library["filepath"]: library["num_threads"] for library in threadpool_info()}

    X = np.random.default_rng(0).normal(size=(3000, 50)).astype(np.float32)
    before, threads = thread_counts(), len(os.listdir("/proc/self/task"))
    for estimator in (SoftmaxRegression(), SoftmaxSGD(random_state=0)):
        estimator.fit(X, X[:, :3].argmax(1)).predict_proba(X)
    assert before.items() <= thread_counts().items()
    assert multiprocessing.get_start_method(allow_none=True) is None
    print(len(os.listdir("/proc/self/task")) - threads)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_fits_have_no_side_effects_and_obey_omp_num_threads():
    run_function(side_effects_of_fits)
    threads_started = run_function(
        side_effects_of_fits, OMP_NUM_THREADS=1, NUMBA_NUM_THREADS=None, OPENBLAS_NUM_THREADS=None
    )
    assert int(threads_started) == 0


def without_extras(optional):
    import importlib
    import sys

    import numpy as np

    sys.modules.update(dict.fromkeys(optional))
    import softmaxkit
    from support.workload import work

    work()
    # A wide product is where a dependence on SciPy, through Numba's BLAS bindings, would creep in.
    X, W = np.ones((300, 200), np.float32), np.zeros((500, 200), np.float32)
    np.testing.assert_allclose(
        softmaxkit.linear_cross_entropy_grad(X, W, None, np.zeros(300, int)).loss, np.log(500), 1e-6
    )
    for feature in (lambda: softmaxkit.SoftmaxRegression, lambda: importlib.import_module("softmaxkit.torch")):
        try:
            feature()
        except ImportError as error:
            print(error)


def test_kernels_need_no_extra_and_other_features_name_theirs():
    estimator, adapter = run_function(without_extras, OPTIONAL).splitlines()
    assert "softmaxkit[sklearn]" in estimator
    assert "softmaxkit[torch]" in adapter


def test_types_are_shipped():
    assert (PACKAGE / "py.typed").is_file()


def test_numbas_private_names_stay_in_one_module():
    private = re.compile(r"\bnumba\.(core|cpython|misc|np|parfors)\b|from numba import .*\b(core|cpython|misc|np)\b")
    users = [path for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))]
    modules = {path.relative_to(PACKAGE).as_posix() for path in users}
    # The CUDA back end has a module of its own, which tests/cuda checks.
    assert {module for module in modules if not module.startswith("cuda/")} == {"cpu/_numba.py"}
