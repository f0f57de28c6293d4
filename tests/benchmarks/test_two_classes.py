"""Default fits of two classes beside scikit-learn's lbfgs and liblinear, with an L2 and an L1 penalty.

Data with more classes is fitted on whether the label is odd. SOFTMAXKIT_DATA names further data sets, as in
test_estimators.py. Untimed, only the smallest table is run.
"""

import functools
import os
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from softmaxkit import SoftmaxRegression
from softmaxkit_reports._profile._data import read_file
from softmaxkit_reports._profile._pools import settle
from support.models import noisy_classes, objective

pytestmark = [pytest.mark.benchmark(max_time=0.1, min_rounds=2), pytest.mark.filterwarnings("ignore")]

FILES = {Path(path).stem: Path(path) for path in os.environ.get("SOFTMAXKIT_DATA", "").split(os.pathsep) if path}
NAMES = ["200x5", "breast_cancer", "digits", "5000x20", "2000x100", "10000x768", *FILES]
# Each one's solver, and its limit on BLAS's threads.
PEERS = {"liblinear": ("liblinear", 1), "lbfgs": ("lbfgs", None), "lbfgs-1-thread": ("lbfgs", 1)}


@functools.lru_cache(1)
def data_set(name):
    if name in FILES:
        X, y, _ = read_file(FILES[name])
    elif name[0].isdigit():
        X, y = noisy_classes(*map(int, name.split("x")), 2)
    else:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X) if name == "breast_cancer" else X, np.unique(y, return_inverse=True)[1] % 2


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", NAMES if metafunc.config.option.benchmark_only else NAMES[:1], scope="module")


@pytest.mark.parametrize(
    "penalty, contender", [*(("l2", each) for each in ["ours", *PEERS]), ("l1", "ours"), ("l1", "liblinear")]
)
def test_two_classes(benchmark, name, penalty, contender):
    (X, y), l1_ratio = data_set(name), int(penalty == "l1")
    model, threads = SoftmaxRegression(l1_ratio=l1_ratio), None
    best = model.fit(X, y).objective_
    if contender != "ours":
        solver, threads = PEERS[contender]
        model = LogisticRegression(solver=solver, random_state=0)
        # Before scikit-learn 1.8, the penalty must be named.
        model.set_params(
            **{"penalty": penalty} if model.get_params().get("penalty") == "l2" else {"l1_ratio": l1_ratio}
        )
    with threadpool_limits(threads):
        settle()
        benchmark.group = f"two classes of {name}, {penalty}"
        benchmark(model.fit, X, y)
    excess = objective(model, X, y, (1 - l1_ratio) / len(y), l1=l1_ratio / len(y)) / best - 1
    benchmark.extra_info["excess"] = excess
    assert excess > -1e-8, "a peer found a better model"
