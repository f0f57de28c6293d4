"""SoftmaxRegressionCV gives what a grid search over SoftmaxRegression gives."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import f1_score, get_scorer, log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV, load
from support.models import noisy_classes

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "n_features, n_classes, container, cv, scoring",
    [
        (6, 2, np.asarray, 3, "roc_auc"),
        (6, 3, np.asarray, GroupKFold(3), "neg_log_loss"),
        (6, 3, sparse.csr_array, TimeSeriesSplit(2), None),
        (6, 3, np.asarray, 2, lambda model, X, y: -log_loss(y, model.predict_proba(X))),
        (700, 3, np.asarray, 2, "neg_log_loss"),
    ],
)
def test_equals_separate_fits(n_features, n_classes, container, cv, scoring):
    X, y = noisy_classes(200, n_features, n_classes)
    X, y, groups = container(X), np.array(list("cab"))[y], np.arange(200) % 9 if isinstance(cv, GroupKFold) else None
    Cs, ratios = [1, 0.01, 0.1, 0.3], [0, 0.9]
    model = SoftmaxRegressionCV(Cs, l1_ratios=ratios, cv=cv, scoring=scoring, tol=1e-11).fit(X, y, groups=groups)
    fits = [[SoftmaxRegression(C, l1_ratio=ratio) for C in Cs] for ratio in ratios]
    scores = np.array(
        [[cross_val_score(fit, X, y, groups=groups, cv=cv, scoring=scoring) for fit in row] for row in fits]
    )
    assert_allclose(model.scores_, scores.transpose(2, 0, 1), atol=1e-3)
    i, j = ratios.index(model.l1_ratio_), Cs.index(model.C_)
    assert scores[i, j].mean() >= scores.mean(2).max() - 1e-3
    assert_allclose(model.coef_path_, [fit.fit(X, y).coef_ for fit in fits[i]], atol=1e-3)
    assert_array_equal(model.coef_path_[j], model.coef_)
    assert model.objective_ == pytest.approx(fits[i][j].objective_, rel=1e-7)


def test_the_default_scores_are_close_to_the_exact_ones_on_raw_columns():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    model = SoftmaxRegressionCV().fit(X, y)
    assert_allclose(model.Cs_, np.logspace(-4, 4, 10))
    exact = [cross_val_score(SoftmaxRegression(C), X, y, scoring="neg_log_loss") for C in model.Cs_]
    assert_allclose(model.scores_[:, 0].T, exact, rtol=2e-3)


def test_sample_weights_count_in_the_scores_and_class_weights_do_not(rng):
    X, y = noisy_classes()
    weight, train, test = rng.random(400), np.arange(300), np.arange(300, 400)
    model = SoftmaxRegressionCV([2], cv=[(train, test)], class_weight={0: 4}).fit(X, y, weight)
    fold = SoftmaxRegression(2, class_weight={0: 4}).fit(X[train], y[train], weight[train])
    expected = log_loss(y[test], fold.predict_proba(X[test]), sample_weight=weight[test])
    assert model.scores_.item() == pytest.approx(-expected, rel=1e-4)


def test_one_hot_soft_targets_equal_labels():
    X, y = noisy_classes()
    assert_allclose(SoftmaxRegressionCV(3).fit_proba(X, np.eye(3)[y]).scores_, SoftmaxRegressionCV(3).fit(X, y).scores_)


def test_a_fold_that_lacks_a_class():
    X, y = noisy_classes()
    plain = SoftmaxRegressionCV(3, cv=KFold(2)).fit(X, y)
    y[0] = 3
    with pytest.warns(UserWarning, match=r"Fold 0 has no training row of the classes \[3\]"):
        model = SoftmaxRegressionCV(3, cv=KFold(2)).fit(X, y)
    assert_allclose(model.scores_[0], plain.scores_[0], atol=0.02)
    with pytest.raises(ValueError, match="Fold 0 trains only on the classes"):
        model.set_params(cv=KFold(3)).fit(*datasets.load_iris(return_X_y=True))
    assert model.n_features_in_ == 6


def test_a_scorer_is_told_of_the_classes_that_a_fold_lacks():
    X, y = noisy_classes()
    y[[10, 300]] = 3
    with pytest.warns(UserWarning, match="least populated"):
        own, default = (
            SoftmaxRegressionCV(3, scoring=scoring).fit(X, y)
            for scoring in (make_scorer(log_loss, greater_is_better=False, response_method="predict_proba"), "auto")
        )
    assert_allclose(own.scores_, default.scores_)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scoring", ["roc_auc", lambda model, X, y: -log_loss(y, model.predict_proba(X))])
def test_a_fold_on_which_the_score_is_not_defined_has_no_say(scoring):
    X, y = noisy_classes(n_classes=2)
    y[np.flatnonzero(y == 1)[3:]] = 0
    with pytest.warns(UserWarning, match="the others choose|least populated|one class"):
        model = SoftmaxRegressionCV(4, scoring=scoring).fit(X, y)
    assert np.isnan(model.scores_).all((1, 2)).sum() == 2
    assert model.Cs_[np.nanmean(model.scores_, 0).argmax()] == model.C_


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_of_one_row_counts_as_a_mistake(n_classes):
    X, y = noisy_classes(n_classes=n_classes)
    y[y == 1], y[0] = 0, 1
    model = SoftmaxRegressionCV([1], cv=KFold(2), scoring="accuracy").fit(X, y)
    right = SoftmaxRegression().fit(X, y, np.arange(400) >= 200).predict(X[:200])
    assert model.scores_[0].item() == pytest.approx(np.mean(right == y[:200]))


def test_the_second_of_two_classes_is_the_positive_one():
    X, y = noisy_classes(n_classes=2)
    named, numbered = (SoftmaxRegressionCV(2, scoring="f1").fit(X, labels) for labels in (np.array(["n", "p"])[y], y))
    assert_array_equal(named.scores_, numbered.scores_)


@pytest.mark.parametrize("scoring", ["auto", None, "neg_log_loss", "roc_auc", make_scorer(f1_score)], ids=str)
def test_score_uses_a_scoring_that_was_given(scoring, rng):
    (X, y), weight = noisy_classes(n_classes=2), rng.random(400)
    model = SoftmaxRegressionCV(2, scoring=scoring).fit(X, y)
    scorer = get_scorer("accuracy" if scoring in ("auto", None) else scoring)
    assert model.score(X, y, weight) == pytest.approx(scorer(model, X, y, sample_weight=weight))


def test_a_fold_is_scored_on_the_classes_that_it_has():
    X, y = noisy_classes(120, n_classes=2)
    y[:3] = 2, 2, 3
    with pytest.warns(UserWarning, match="least populated"):
        assert np.isfinite(SoftmaxRegressionCV(2, scoring="roc_auc_ovr").fit(X, y).scores_).all()
    model = SoftmaxRegressionCV([1], cv=[(range(80), range(80, 120))], scoring="roc_auc_ovr").fit(X, y)
    scores = SoftmaxRegression().fit(X[:80], y[:80]).decision_function(X[80:])
    assert model.scores_.item() == pytest.approx(roc_auc_score(y[80:], scores[:, 1] - scores[:, 0]))


def test_score_tells_the_scorer_the_classes():
    X, y = noisy_classes()
    model, has = SoftmaxRegressionCV(2, scoring="neg_log_loss").fit(X, y), y > 0
    expected = log_loss(y[has], model.predict_proba(X[has]), labels=[0, 1, 2])
    assert model.score(X[has], y[has]) == pytest.approx(-expected)
    names = np.where(has, "p", "n")
    model.set_params(scoring="f1").fit(X, names)
    assert model.score(X, names) == pytest.approx(f1_score(names, model.predict(X), pos_label="p"))


def test_labels_1_and_2_are_scored_as_in_scikit_learn():
    pytest.importorskip("sklearn", "1.8")
    X, y = noisy_classes(n_classes=2)
    ours, theirs = (
        kind(Cs=[0.01, 1], l1_ratios=[0], scoring="f1", tol=1e-10, use_legacy_attributes=False).fit(X, y + 1)
        for kind in (SoftmaxRegressionCV, LogisticRegressionCV)
    )
    assert_allclose(ours.scores_, theirs.scores_)
    assert ours.score(X, y + 1) == pytest.approx(theirs.score(X, y + 1))


def test_a_pickle_of_the_first_release_still_scores_by_accuracy():
    model = SoftmaxRegressionCV(2, scoring="neg_log_loss").fit(*noisy_classes())
    assert pickle.loads(pickle.dumps(model)).score(*noisy_classes()) < 0
    del model.alphas
    assert pickle.loads(pickle.dumps(model)).score(*noisy_classes()) > 0.5


def test_metadata_goes_to_whatever_asks_for_it(rng):
    (X, y), weight, groups = noisy_classes(n_classes=2), rng.random(400), np.arange(400) % 6
    options = {"Cs": 2, "cv": GroupKFold(3)}
    expected = SoftmaxRegressionCV(scoring="f1", **options).fit(X, y, weight, groups)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        expected.fit(X, y, importance=weight)
    with config_context(enable_metadata_routing=True):
        model = SoftmaxRegressionCV(scoring="f1", **options).set_fit_request(sample_weight=True)
        make_pipeline(model).fit(X, y, groups=groups, sample_weight=weight)
        assert_array_equal(model.scores_, expected.scores_)
        model.set_params(scoring=make_scorer(f1_score).set_score_request(sample_weight="importance"))
        assert_array_equal(model.fit(X, y, weight, groups, importance=weight).scores_, expected.scores_)
        assert model.score(X, y, importance=weight) == pytest.approx(
            f1_score(y, model.predict(X), sample_weight=weight)
        )
        assert (model.fit(X, y, weight, groups).scores_ != expected.scores_).any()


def test_alphas_are_the_inverses_of_Cs():
    X, y = noisy_classes()
    by_alpha, by_C = (
        SoftmaxRegressionCV(alphas=[8, 0, 0.5]).fit(X, y),
        SoftmaxRegressionCV([0.125, np.inf, 2]).fit(X, y),
    )
    for name in "scores_", "coef_", "alphas_", "Cs_", "alpha_", "C_":
        assert_array_equal(getattr(by_alpha, name), getattr(by_C, name))
    assert_allclose(SoftmaxRegressionCV(alphas=3).fit(X, y).alphas_, [1e4, 1, 1e-4])


def test_of_equal_candidates_the_first_is_chosen():
    assert SoftmaxRegressionCV([5, 1], scoring=lambda model, X, y: 0).fit(*noisy_classes()).C_ == 5


@pytest.mark.parametrize("n_classes, fit_intercept, width", [(2, True, 6), (3, False, 6), (3, True, 5000)])
def test_without_refit_the_model_is_the_mean_of_the_folds_best(n_classes, fit_intercept, width, tmp_path):
    X, y = noisy_classes(n_classes=n_classes)
    X, Cs = sparse.hstack([sparse.csr_array((400, width - 6)), X], "csr"), np.array([0.01, 0.3, 10])
    model = SoftmaxRegressionCV(Cs, cv=KFold(3), refit=False, fit_intercept=fit_intercept, tol=1e-11).fit(X, y)
    best = model.scores_[:, 0].argmax(1)
    fits = [
        SoftmaxRegression(C, fit_intercept=fit_intercept).fit(X[train], y[train])
        for C, (train, _) in zip(Cs[best], KFold(3).split(X), strict=True)
    ]
    weights = np.array([np.c_[fit.coef_, fit.intercept_] for fit in fits])
    assert_allclose(model.coefs_paths_[range(3), 0, best], weights[..., : width + fit_intercept], atol=1e-4)
    assert_allclose(np.c_[model.coef_, model.intercept_], weights.mean(0), atol=1e-4)
    assert pytest.approx(Cs[best].mean()) == model.C_
    model.save(tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").coefs_paths_, model.coefs_paths_)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"Cs": []}, "Cs must be a list of at least one"),
        ({"Cs": 0}, "Cs"),
        ({"Cs": [1, -1]}, "Cs must be positive"),
        ({"Cs": [np.nan]}, "Cs must be positive"),
        ({"alphas": [-1], "Cs": 10}, "alphas must be finite and not negative"),
        ({"l1_ratios": []}, "l1_ratios"),
        ({"l1_ratios": [0, 2]}, "l1_ratios must lie"),
        ({"cv": []}, "no folds"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": lambda model, X, y: np.nan}, "NaN for every candidate"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SoftmaxRegressionCV(**{"Cs": 2, **options}).fit(*noisy_classes())


def test_reports_folds_that_stop_short_and_shows_progress(capsys):
    with pytest.warns(ConvergenceWarning) as caught:
        SoftmaxRegressionCV([1, 10], cv=3, max_iter=1, verbose=1).fit(*noisy_classes())
    assert "6 of the 6 fits" in str(caught[-1].message)
    assert "8/8" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_no_fold_copies_X(l1_ratio, rng):
    X = rng.normal(size=(20_000, 400))
    y, model = X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > 0, SoftmaxRegressionCV([1e-3, 3e-3], l1_ratios=[l1_ratio])
    model.fit(X[:5000], y[:5000])
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("heavy", [1e9, 1e200])
def test_a_held_out_rows_weight_does_not_change_the_folds_fit(heavy, l1_ratio):
    X, y = noisy_classes()
    fold, weight = (np.arange(9, 400), np.arange(9)), np.append(heavy, np.ones(399))
    model = SoftmaxRegressionCV([1], l1_ratios=[l1_ratio], cv=[fold], refit=False).fit(X, y, weight)
    assert_allclose(model.coef_, SoftmaxRegression(l1_ratio=l1_ratio).fit(X[9:], y[9:]).coef_, atol=1e-2)
