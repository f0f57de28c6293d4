"""A weight that no counted row uses has no effect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from softmaxkit import SoftmaxSGD
from support.models import both_estimators, noisy_classes

pytestmark = pytest.mark.filterwarnings("error")
unused = pytest.mark.parametrize("unused", [np.inf, np.nan, 1e308, 0])


@unused
@both_estimators
@pytest.mark.parametrize("soft", [False, True])
def test_of_a_class_whose_rows_weigh_nothing(make, unused, soft):
    X, y = noisy_classes()
    models = [make(class_weight={0: 2, 1: 1, 2: weight}) for weight in (1, unused)]
    for model in models:
        model.fit_proba(X, np.eye(3)[y], None, y < 2) if soft else model.fit(X, y, y < 2)
    assert_allclose(models[1].coef_, models[0].coef_)


@unused
def test_of_a_class_that_a_batch_lacks(unused):
    X, y = noisy_classes(n_classes=2)
    models = [SoftmaxSGD(class_weight={2: weight}, random_state=0) for weight in (1, unused)]
    assert_allclose(*(model.partial_fit(X, y, [0, 1, 2]).coef_ for model in models))


@both_estimators
def test_of_a_row_whose_class_weighs_nothing(make):
    X, y = noisy_classes()
    options = {"alpha": 1e-4} if isinstance(make(), SoftmaxSGD) else {"C": 1e30}
    weights = [np.where(y == 2, weight, 1e-30) for weight in (1e-30, 1e308)]
    assert_allclose(*(make(class_weight={2: 0}, **options).fit(X, y, weight).coef_ for weight in weights))


@both_estimators
def test_an_infinite_weight_that_is_used_is_refused(make):
    with pytest.raises(ValueError, match="class_weight must be finite"):
        make(class_weight={2: np.inf}).fit(*noisy_classes())
