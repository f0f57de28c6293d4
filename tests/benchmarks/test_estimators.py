"""Time the estimators' default fits beside scikit-learn's, on data as it comes, and record what each reaches.

SOFTMAXKIT_DATA may list more data, as a PATH lists folders: .npz files such as `softmaxkit report --data` takes.
Add `--benchmark-json FILE` for each fit's objective and held-out accuracy, under `extra_info`.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from softmaxkit import SoftmaxRegression, SoftmaxSGD
from softmaxkit_reports._profile._data import read_file
from softmaxkit_reports._profile._pools import settle

pytestmark = [
    pytest.mark.slow,
    pytest.mark.benchmark(max_time=0.5, min_rounds=2),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

FILES = [Path(name) for name in os.environ.get("SOFTMAXKIT_DATA", "").split(os.pathsep) if name]
EPOCHS = 20


def perceptron(rows):
    """scikit-learn's only softmax by SGD. It divides its penalty by the batch's size."""
    options = {"alpha": min(200, rows) / rows, "max_iter": EPOCHS, "n_iter_no_change": EPOCHS, "random_state": 0}
    return MLPClassifier(hidden_layer_sizes=(), **options)


# Each one's group, and a model with the penalty of C=1 for so many rows.
CONTENDERS = {
    "SoftmaxRegression": ("fit", lambda rows: SoftmaxRegression()),
    "LogisticRegression": ("fit", lambda rows: LogisticRegression()),
    "LogisticRegression-1-thread": ("fit", lambda rows: LogisticRegression()),
    "SoftmaxSGD": ("SGD", lambda rows: SoftmaxSGD(alpha=1 / rows, max_iter=EPOCHS, random_state=0)),
    "MLPClassifier": ("SGD", perceptron),
    "MLPClassifier-1-thread": ("SGD", perceptron),
}


@pytest.fixture(scope="module", params=["iris", "wine", "breast_cancer", "digits", *FILES], ids=lambda p: Path(p).stem)
def data(request):
    """Its name, the rows to fit and those held out: the file's own choice, or every fourth."""
    source = request.param
    X, y, held = read_file(source) if source in FILES else (*getattr(datasets, f"load_{source}")(return_X_y=True), None)
    held = np.arange(len(y)) % 4 == 0 if held is None else held
    return Path(source).stem, (X[~held], y[~held]), (X[held], y[held])


def objective(model, X, y):
    W = model.coefs_[0] if isinstance(model, MLPClassifier) else model.coef_
    return log_loss(y, model.predict_proba(X)) + float(np.square(W).sum()) / (2 * len(y))


@pytest.mark.parametrize("name", CONTENDERS)
def test_fit(benchmark, data, name):
    (source, (X, y), held_out), (group, make) = data, CONTENDERS[name]
    model = make(len(y))
    with threadpool_limits(1 if name.endswith("1-thread") or benchmark.disabled else None):
        model.fit(X, y)
        settle()
        benchmark.group = f"{group} on {source}"
        benchmark(model.fit, X, y)
    benchmark.extra_info.update(objective=objective(model, X, y), accuracy=model.score(*held_out))
    assert np.isfinite(benchmark.extra_info["objective"])
    if name.startswith("Softmax"):
        assert benchmark.extra_info["accuracy"] > np.unique(held_out[1], return_counts=True)[1].max() / len(held_out[1])
    if name == "SoftmaxRegression" and len(model.classes_) > 2:
        assert benchmark.extra_info["objective"] <= 1.001 * objective(LogisticRegression().fit(X, y), X, y)
