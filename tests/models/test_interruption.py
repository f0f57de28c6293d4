"""Ctrl-C at any moment of a fit leaves the estimator whole, and never has to wait for a whole epoch."""

import copy
import pickle
import sys

import pytest
from numpy.testing import assert_allclose

from softmaxkit import SoftmaxSGD
from softmaxkit.models.solvers.sgd import _descent
from support.models import every_estimator, noisy_classes


def interrupted(train, line):
    """Raise KeyboardInterrupt at this line, of those that the estimators' own modules run. Did it come to that?"""
    remaining = iter(range(line, -1, -1))

    def trace(frame, event, argument):
        if frame.f_globals.get("__package__") != "softmaxkit.models":
            return None
        if event == "line" and not next(remaining):
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        train()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def check_every_moment(model, train):
    before, after = pickle.dumps(model), train(copy.deepcopy(model)).coef_
    line = 0
    while interrupted(lambda: train(model), line) and pickle.dumps(model) == before:
        line += 1 + line // 20
    assert line > 50
    assert_allclose(model.coef_, after)


@every_estimator
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_fit(make, is_fitted):
    X, y = noisy_classes(60)
    check_every_moment(make().fit(X[:, :4], y == 0) if is_fitted else make(), lambda model: model.fit(X, y))


def test_a_stream():
    X, y = noisy_classes(60)
    check_every_moment(SoftmaxSGD(average=True).fit(X, y), lambda model: model.partial_fit(X, y))


def test_a_long_epoch_is_cut_into_calls_that_take_the_same_steps(monkeypatch):
    X, y = noisy_classes(1000)
    model = SoftmaxSGD(max_iter=1, standardize=False, learning_rate="constant", random_state=0)
    expected, sizes, sgd_epoch = model.fit(X, y).coef_, [], _descent.sgd_epoch

    def counted(*arrays, order, **options):
        sizes.append(len(order))
        return sgd_epoch(*arrays, order=order, **options)

    monkeypatch.setattr(_descent, "sgd_epoch", counted)
    monkeypatch.setattr(_descent, "_CHUNK_WORK", 100 * 6 * 3)
    assert_allclose(model.fit(X, y).coef_, expected, atol=1e-6)
    assert max(sizes) <= 100
