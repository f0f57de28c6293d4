"""Dask arrays, on a cluster of two worker processes and on the threaded scheduler."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD
from support.models import both_estimators, documents, noisy_classes, objective, unscaled


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def sorted_by_class(n_rows=3000):
    X, y = noisy_classes(n_rows, n_classes=4)
    return unscaled(X)[np.argsort(y)], np.array(["a", "b", "c", "d"])[np.sort(y)]


@pytest.mark.slow
def test_blocks_sorted_by_class_reach_the_local_optimum(client):
    X, y = sorted_by_class()
    local = SoftmaxRegression(class_weight="balanced").fit(X, y)
    model = SoftmaxRegression(class_weight="balanced").fit(da.from_array(X, (280, 4)), da.from_array(y, 1000))
    assert model.objective_ == pytest.approx(local.objective_, rel=1e-8)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)


@pytest.mark.slow
def test_sgd_streams_blocks_sorted_by_class(client):
    X, y = sorted_by_class()
    model = SoftmaxSGD(max_iter=8, random_state=0).fit(da.from_array(X, (750, -1)), da.from_array(y, 750))
    assert model.score(X, y) > SoftmaxRegression(C=1e4 / len(y)).fit(X, y).score(X, y) - 0.02


def bytes_moved(client):
    """What the workers have sent to each other and to the client."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@both_estimators
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_the_data_stays_on_its_workers(client, make):
    X = da.random.default_rng(0).normal(size=(240_000, 20), chunks=(40_000, -1)).persist()
    y = (X[:, 0] > X[:, 1]).compute()
    # A worker that is compiling looks so slow that Dask may hand one of its blocks to the other.
    make(max_iter=5).fit(X, y)
    before = bytes_moved(client)
    model = make(max_iter=5).fit(X, y)
    assert 0 < bytes_moved(client) - before < X.blocks[0].nbytes / 2
    assert (model.predict(X) == y).mean().compute() > 0.95


@pytest.mark.slow
def test_a_worker_lost_during_the_fit(client, monkeypatch):
    X, y = sorted_by_class()
    lost = []

    def lose_a_worker(bar):
        if not lost:
            held = client.has_what()
            lost.append(max(held, key=lambda worker: len(held[worker])))
            assert held[lost[0]]
            client.restart_workers(lost, timeout=120)

    monkeypatch.setattr("tqdm.tqdm.update", lose_a_worker)
    model = SoftmaxRegression(verbose=1).fit(da.from_array(X, (500, -1)), y)
    assert lost[0] not in client.nthreads()
    assert model.objective_ == pytest.approx(SoftmaxRegression().fit(X, y).objective_, rel=1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function"])
def test_predictions_are_lazy(method, n_classes):
    X, y = noisy_classes(n_classes=n_classes)
    predict, reads = getattr(SoftmaxRegression().fit(X, y.astype(str)), method), []
    blocks = da.from_array(X, ((150, 0, 250), -1)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    lazy, expected = predict(blocks), predict(X)
    assert not reads
    assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, expected.shape, expected.dtype)
    (assert_array_equal if method == "predict" else assert_allclose)(lazy.compute(), expected)


def test_weights_soft_targets_and_blocks_of_unknown_or_no_size(rng):
    X, _ = noisy_classes()
    P, weight = softmax(X[:, :3], 1), rng.random(400) * (np.arange(400) >= 100)
    kept = (np.arange(400) < 300) & (rng.random(400) < 0.8)
    lazy = [da.from_array(array, 100)[da.from_array(kept, 100)] for array in (X, P, weight)]
    model = SoftmaxRegression().fit_proba(lazy[0], lazy[1], sample_weight=lazy[2])
    assert_allclose(model.coef_, SoftmaxRegression().fit_proba(X[kept], P[kept], None, weight[kept]).coef_, atol=1e-3)


def test_sparse_blocks():
    X, y = documents(900)
    model = SoftmaxRegression().fit(da.from_array(X.toarray(), (300, -1)).map_blocks(sparse.csr_array), y)
    assert objective(model, X, y, 1 / len(y)) == pytest.approx(SoftmaxRegression().fit(X, y).objective_, rel=1e-6)


def test_early_stopping_and_partial_fit():
    X, y = noisy_classes(2000)
    blocks = da.from_array(unscaled(X), (500, -1))
    stopped = SoftmaxSGD(early_stopping=True, max_iter=200, random_state=0).fit(blocks, y)
    streamed = SoftmaxSGD(random_state=0).partial_fit(blocks, y, [0, 1, 2])
    assert stopped.n_iter_ < 200
    assert min(stopped.score(blocks, y), streamed.score(blocks, y)) > SoftmaxRegression().fit(X, y).score(X, y) - 0.03


@both_estimators
def test_bad_blocks_are_named_by_their_row_in_the_whole(make):
    X, y = noisy_classes()
    with pytest.raises(ValueError, match="inconsistent"):
        make().fit(da.from_array(X, 100), y[1:])
    X[250, 4] = np.nan
    with pytest.raises(ValueError, match=r"X\[250, 4\] is NaN"):
        make().fit(da.from_array(X, 100), y)


@pytest.fixture
def joined():
    X, y = noisy_classes(1200, 3)
    features = pd.DataFrame(X, columns=list("abc")).assign(key=range(1200))
    labels = pd.DataFrame({"key": range(1200), "y": y, "weight": 1.0 + y})
    return dd.from_pandas(features, npartitions=4).merge(dd.from_pandas(labels, npartitions=4), on="key")


def arguments(frame):
    return frame[list("abc")], frame["y"], frame["weight"]


@pytest.mark.parametrize("on_a_cluster", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_columns_of_one_join_stay_in_step(joined, on_a_cluster, request):
    if on_a_cluster:
        request.getfixturevalue("client")
    local = arguments(joined.compute())
    model, expected = SoftmaxRegression().fit(*arguments(joined)), SoftmaxRegression().fit(*local)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-7)
    assert model.score(*arguments(joined)) == pytest.approx(model.score(*local))
    for X, y in (joined[list("abc")].values, joined["y"].values), (joined[list("abc")], joined["y"].values):
        with pytest.raises(ValueError, match=r"different orders.*persist"):
            model.fit(X, y)


def test_arrays_from_a_source_that_changes_each_time_stay_in_step():
    X, _ = noisy_classes()
    shuffled = da.from_array(X, (100, -1)).map_blocks(lambda block: np.random.default_rng().permutation(block))
    y = shuffled[:, 0] > 0
    assert SoftmaxRegression().fit(shuffled, y).score(shuffled, y) > 0.97


def test_a_task_that_runs_twice_gives_the_same_model():
    def try_first(key, graph, state):
        graph[key](state["cache"])

    X, y = noisy_classes()
    expected = SoftmaxSGD(max_iter=2, random_state=0).fit(da.from_array(X, (200, -1)), y).coef_
    with Callback(pretask=try_first):
        assert_array_equal(SoftmaxSGD(max_iter=2, random_state=0).fit(da.from_array(X, (200, -1)), y).coef_, expected)


def test_score_takes_blocks_of_unknown_size():
    X, y = noisy_classes()
    kept, model = da.from_array(X[:, 0] > 0, 100), SoftmaxRegression().fit(X, y)
    lazy = [da.from_array(array, 100)[kept] for array in (X, y, 1.0 + y)]
    assert model.score(*lazy) == pytest.approx(model.score(*dask.compute(*lazy)))


@pytest.mark.parametrize(
    "model, spoil, message",
    [
        (SoftmaxRegression(l1_ratio=1), np.asarray, "L1 penalty.*Dask"),
        (SoftmaxRegressionCV(), np.asarray, "SoftmaxRegressionCV.*Dask"),
        (SoftmaxRegression(), lambda y: np.ma.masked_equal(y, 1), "masked"),
        (SoftmaxRegression(), lambda y: da.ma.masked_equal(da.from_array(y, 70), 1), "masked"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(model, spoil, message):
    X, y = noisy_classes()
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(X, 100), spoil(y))
