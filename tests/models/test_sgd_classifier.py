"""Calls written for scikit-learn's `SGDClassifier`, and the page about streams."""

import csv
import re
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import SGDClassifier

from softmaxkit import SoftmaxSGD
from support.models import every_estimator, noisy_classes
from support.processes import TESTS

pytestmark = pytest.mark.filterwarnings("error")
PLAIN = {"learning_rate": "constant", "eta0": 0.05, "momentum": 0, "standardize": False, "shuffle": False}


@pytest.mark.parametrize(
    "options",
    [
        SGDClassifier(loss="log_loss").get_params(),
        {"penalty": None, "n_jobs": -1},
        {"penalty": "elasticnet", "l1_ratio": 0},
        {"average": True, "max_iter": 100, "tol": None},
        {"average": 1000, "warm_start": True},
        {"learning_rate": "adaptive", "eta0": 0.1, "max_iter": 1000},
        {"learning_rate": "invscaling", "eta0": 0.1, "power_t": 0.25},
        {"early_stopping": True, "max_iter": 1000, "tol": 1e-3, "class_weight": "balanced"},
    ],
)
def test_its_calls_run_and_do_as_well(options):
    X, y = noisy_classes(1000)
    options = {**options, "loss": "log_loss", "random_state": 0}
    model = SoftmaxSGD(**options).fit(X, y)
    assert model.score(X, y) >= SGDClassifier(**options).fit(X, y).score(X, y) - 0.01
    assert model.n_iter_ <= 200


@pytest.mark.parametrize(
    "options, advice",
    [
        ({"alpha": "log_loss"}, "Write loss='log_loss'"),
        ({"loss": "hinge"}, "Write loss='log_loss', or keep SGDClassifier"),
        ({"penalty": "l1"}, r"SoftmaxRegression\(C=.*l1_ratio=1\)"),
        ({"penalty": "elasticnet"}, r"SoftmaxRegression\(C=.*l1_ratio=0.15\)"),
        ({"learning_rate": "pa1"}, "hinge loss"),
        ({"learning_rate": "constant", "eta0": 0}, "Leave it out"),
    ],
)
def test_another_model_is_refused_with_what_to_write(options, advice):
    with pytest.raises(ValueError, match=advice):
        SoftmaxSGD(**options).fit(*noisy_classes())


def test_no_penalty_is_alpha_zero():
    first, second = (SoftmaxSGD(random_state=0, **o).fit(*noisy_classes()) for o in ({"penalty": None}, {"alpha": 0}))
    assert_array_equal(first.coef_, second.coef_)


@pytest.mark.parametrize("average, first", [(True, 0), (25, 2)])
def test_average_is_the_mean_of_the_steps_in_a_fit_and_in_a_stream(average, first):
    X, y = noisy_classes()[0][:60], np.arange(60) % 3
    plain, mean = (SoftmaxSGD(average=option, batch_size=10, **PLAIN) for option in (False, average))
    steps = []
    for rows in np.arange(60).reshape(6, 10):
        steps.append(plain.partial_fit(X[rows], y[rows], [0, 1, 2]).coef_)
        mean.partial_fit(X[rows], y[rows], [0, 1, 2])
    assert_allclose(mean.coef_, np.mean(steps[first:], 0), atol=1e-6)
    assert_allclose(mean.set_params(max_iter=1).fit(X, y).coef_, np.mean(steps[first:], 0), atol=1e-6)
    assert mean.t_ == plain.t_ == 61


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_and_given_weights_go_on_where_a_fit_ended(n_classes):
    X, y = noisy_classes(n_classes=n_classes)
    expected = SoftmaxSGD(max_iter=4, **PLAIN).fit(X, y).coef_
    half = SoftmaxSGD(max_iter=2, warm_start=True, **PLAIN).fit(X, y)
    given = SoftmaxSGD(max_iter=2, **PLAIN).fit(X, y, coef_init=half.coef_, intercept_init=half.intercept_)
    assert_allclose(given.coef_, expected, atol=1e-6)
    assert_allclose(half.fit(X, y).coef_, expected, atol=1e-6)
    with pytest.raises(ValueError, match="write coef_init="):
        half.fit(X, y, half.coef_)
    with pytest.raises(ValueError, match="coef_init does not match"):
        half.fit(X, y, coef_init=np.zeros(5))


@every_estimator
def test_sparsify_and_densify_keep_the_predictions(make):
    X, y = noisy_classes()
    model = make().fit(X, y)
    coef, expected = model.coef_, model.predict_proba(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.densify().coef_, coef, strict=True)


def test_the_example_compares_one_pass_over_text(tmp_path, capsys, rng):
    for name, n_rows in ("train", 600), ("test", 200):
        rows = [(" ".join(f"w{word}" for word in rng.integers(0, 80, 6) + 50 * k), k) for k in np.arange(n_rows) % 3]
        with open(tmp_path / name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    runpy.run_path(str(TESTS.parent / "examples/text_stream.py"))["main"](tmp_path / "train", tmp_path / "test", 1)
    shares = re.findall(r"([\d.]+)%", capsys.readouterr().out)
    assert len(shares) == 12
    assert min(map(float, shares[::4])) > 90


@pytest.mark.parametrize("page", ["streams", "model-file"])
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (TESTS.parent / f"docs/{page}.md").read_text("utf-8"), re.DOTALL):
        exec(snippet, names)
    assert names["model"].score(names["X"], names["y"]) > 0.9
