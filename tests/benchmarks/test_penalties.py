"""L1 fits beside scikit-learn's solvers, glmnet and cyanure, and cross-validation beside `LogisticRegressionCV`.

glmnet (R's package), cyanure and scikit-learn 1.10's newton-cd solvers take part if they are installed. Each peer runs
at the loosest of its tolerances that ends within 1e-4 of the optimum. If none does, it runs at the tightest, and
`extra_info` says how far above it ended.
SOFTMAXKIT_DATA names further data sets, as in test_estimators.py. Untimed, only iris is run, with saga.
"""

import functools
import importlib.util
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import io, sparse
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV
from softmaxkit_reports._profile._data import read_file
from support.models import objective

pytestmark = pytest.mark.filterwarnings("ignore")
FILES = {Path(path).stem: Path(path) for path in os.environ.get("SOFTMAXKIT_DATA", "").split(os.pathsep) if path}


@functools.cache
def data_set(name):
    if name not in FILES:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    X, y, _ = read_file(FILES[name])
    return X.astype(np.float64), np.unique(y, return_inverse=True)[1]


def ours(X, y, C, l1_ratio, **_):
    yield lambda: SoftmaxRegression(C, l1_ratio=l1_ratio).fit(X, y)


def saga(X, y, C, l1_ratio, **_):
    for tol in 1e-2, 1e-3, 1e-4, 1e-5:
        model = LogisticRegression(C=C, l1_ratio=l1_ratio, solver="saga", tol=tol, max_iter=2000, random_state=0)
        if model.get_params().get("penalty") == "l2":
            model.set_params(penalty="elasticnet")
        yield functools.partial(model.fit, X, y)


def newton_cd(X, y, C, l1_ratio, solver="newton-cd", **_):
    for tol in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6:
        yield functools.partial(LogisticRegression(alpha=1 / C, l1_ratio=l1_ratio, solver=solver, tol=tol).fit, X, y)


def newton_cd_gram(X, y, C, l1_ratio, **_):
    if X.shape[1] * (y.max() + 1) > 20_000:
        pytest.skip("its Hessian would take gigabytes")
    return newton_cd(X, y, C, l1_ratio, "newton-cd-gram")


def cyanure(X, y, C, l1_ratio, **_):
    from cyanure.estimators import Classifier

    strength, is_binary = 1 / (C * len(y)), y.max() == 1
    options = {"loss": "logistic" if is_binary else "multiclass-logistic", "fit_intercept": True, "verbose": False}
    options |= {"penalty": "l1" if l1_ratio == 1 else "elasticnet", "max_iter": 2000}
    options |= {"lambda_1": strength * l1_ratio, "lambda_2": strength * (1 - l1_ratio)}

    def fit(tol):
        model = Classifier(tol=tol, **options).fit(X, y)
        coef = np.reshape(model.coef_, (X.shape[1], -1)).T
        return SimpleNamespace(coef_=coef, intercept_=np.ravel(model.intercept_), classes_=np.unique(y))

    for tol in 1e-1, 1e-2, 1e-3, 1e-4:
        yield functools.partial(fit, tol)


# R stays open, so that a timing holds the fit alone. As glmnet advises, it walks down a path of penalties.
GLMNET = """
suppressMessages({library(glmnet); library(Matrix)})
given <- as.numeric(commandArgs(TRUE)); y <- factor(scan("y.txt", quiet = TRUE))
X <- if (file.exists("X.mtx")) as(readMM("X.mtx"), "CsparseMatrix") else
  matrix(readBin("X.bin", "double", file.size("X.bin") / 8), length(y), byrow = TRUE)
path <- exp(seq(log(given[3]), log(given[1]), length.out = 10)); orders <- file("stdin", "r")
while (length(order <- readLines(orders, 1))) {
  if (order == "weights") {
    weights <- coef(fit); if (!is.list(weights)) weights <- list(weights)
    cat(sprintf("%.17g", sapply(weights, function(w) w[, ncol(w)])))
  } else fit <- glmnet(X, y, family = if (nlevels(y) == 2) "binomial" else "multinomial", alpha = given[2],
                       lambda = path, standardize = FALSE, thresh = as.numeric(order), maxit = 1e6)
  cat("\\n"); flush(stdout())
}
"""


class GlmnetFit:
    """The weights are fetched only when they are looked at, outside the timing."""

    def __init__(self, ask, threshold, X, y):
        self.ask, self.width, self.classes_ = ask, X.shape[1] + 1, np.unique(y)
        ask(threshold)

    @functools.cached_property
    def table(self):
        return np.array(self.ask("weights").split(), float).reshape(-1, self.width)

    coef_ = property(lambda self: self.table[:, 1:])
    intercept_ = property(lambda self: self.table[:, 0])


def glmnet(X, y, C, l1_ratio, folder, stack):
    io.mmwrite(folder / "X.mtx", X) if sparse.issparse(X) else X.tofile(folder / "X.bin")
    np.savetxt(folder / "y.txt", y, "%d")
    (folder / "fit.R").write_text(GLMNET)
    targets, strength = np.eye(y.max() + 1)[y], 1 / (C * len(y))
    all_zero = abs(X.T @ (targets - targets.mean(0))).max() / len(y) / l1_ratio
    command = ["Rscript", "fit.R", *map(str, (strength, l1_ratio, max(all_zero, 2 * strength)))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, **pipes))

    def ask(order):
        print(order, file=process.stdin, flush=True)
        return process.stdout.readline()

    for threshold in 1e-5, 1e-6, 1e-7, 1e-8, 1e-10, 1e-12:
        yield functools.partial(GlmnetFit, ask, threshold, X, y)


def installed_peers():
    has_glmnet = shutil.which("Rscript") and not subprocess.call(["Rscript", "-e", "suppressMessages(library(glmnet))"])
    newer = [newton_cd, newton_cd_gram] * ("alpha" in LogisticRegression().get_params())
    return newer + [glmnet] * bool(has_glmnet) + [cyanure] * bool(importlib.util.find_spec("cyanure"))


def pytest_generate_tests(metafunc):
    is_timed = metafunc.config.option.benchmark_only
    metafunc.parametrize("name", ["iris", "wine", "breast_cancer", "digits", *FILES] if is_timed else ["iris"])
    if "contender" in metafunc.fixturenames:
        metafunc.parametrize("contender", [ours, saga, *(installed_peers() if is_timed else [])])


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5], ids=["lasso", "net"])
def test_l1_fit(benchmark, name, l1_ratio, contender, tmp_path):
    X, y = data_set(name)
    C = 0.05 if X.size > 1e6 and not sparse.issparse(X) else 1.0
    strength, best = 1 / (C * len(y)), SoftmaxRegression(C, l1_ratio=l1_ratio).fit(X, y).objective_
    with ExitStack() as stack:
        for fit in contender(X, y, C, l1_ratio, folder=tmp_path, stack=stack):
            excess = objective(fit(), X, y, strength * (1 - l1_ratio), l1=strength * l1_ratio) / best - 1
            if excess < 1e-4:
                break
        assert excess > -1e-7, "a peer found a better model"
        benchmark.group, benchmark.extra_info["excess"] = f"{name}, C={C}, l1_ratio={l1_ratio}", excess
        benchmark.pedantic(fit, rounds=5 if X.size < 1e5 else 1)


sklearn_cv = functools.partial(LogisticRegressionCV, scoring="neg_log_loss")


@pytest.mark.parametrize(
    ("make", "threads"),
    [(SoftmaxRegressionCV, None), (sklearn_cv, None), (sklearn_cv, 1)],
    ids=["ours", "sklearn", "sklearn-1-thread"],
)
def test_cross_validation(benchmark, name, make, threads):
    X, X_test, y, y_test = train_test_split(*data_set(name), stratify=data_set(name)[1], random_state=0)
    benchmark.group = f"{name}, cross-validation"
    rounds = 3 if X.size < 1e5 else 1
    with threadpool_limits(threads):
        model = benchmark.pedantic(lambda: make().fit(X, y), rounds=rounds, warmup_rounds=X.size < 2e5)
    benchmark.extra_info["held-out loss"] = loss = log_loss(y_test, model.predict_proba(X_test))
    assert loss < np.log(y.max() + 1) / 2
