"""A weight that no counted row uses has no effect, and may be infinite. No weight may be negative or NaN."""

import numpy as np
import pytest

from support.accuracy import assert_same, assert_ulp

X = np.float32([[1, 0, -2], [0.5, 3, 1], [0, 1, 2]])
SOFT = [[0.5, 0.5, 0], [0, 0, 1.0], [0.25, 0.75, 0]]
# A target and options, with None for the weight in question.
UNUSED = {
    "ignored row": ([0, -100, 1], {"sample_weight": [1, None, 2]}),
    "ignored row, smoothed": ([0, -100, 1], {"sample_weight": [1, None, 2], "label_smoothing": 0.125}),
    "absent class": ([0, -100, 1], {"weight": [1, 2, None], "z_loss": 0.125}),
    "class of a weightless row": ([0, 2, 1], {"weight": [1, 2, None], "sample_weight": [1, 0, 2]}),
    "class outside every distribution": (SOFT, {"weight": [1, 2, None], "sample_weight": [1, 0, 2]}),
    "no counted row": ([-100] * 3, {"weight": [1, 2, None], "label_smoothing": 0.125}),
}
USED = {
    "counted row": ([0, 0, 1], {"sample_weight": [1, None, 2]}),
    "present class": ([0, 2, 1], {"weight": [1, 2, None]}),
    "smoothed class": ([-100, 0, 1], {"weight": [1, 2, None], "label_smoothing": 0.125}),
    "class in a distribution": (SOFT, {"weight": [1, 2, None]}),
}


def loss_with(gpu, case, value, **more):
    target, options = case
    filled = {
        name: np.array([value if entry is None else entry for entry in given], float)
        for name, given in options.items()
        if name.endswith("weight")
    }
    return gpu.cross_entropy_grad(X, np.array(target), **options | filled, **more)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("case", UNUSED)
def test_an_unused_weight_has_no_effect(gpu, case, reduction):
    expected = loss_with(gpu, UNUSED[case], 1, reduction=reduction)
    for value in 1e200, np.inf:
        for actual, right in zip(loss_with(gpu, UNUSED[case], value, reduction=reduction), expected, strict=True):
            assert_same(actual, right)


@pytest.mark.parametrize("value", [-1, np.nan])
@pytest.mark.parametrize("case", ["ignored row", "absent class"])
def test_an_unused_weight_is_still_checked(gpu, case, value):
    with pytest.raises(ValueError, match=r"weight\[[12]\] is"):
        loss_with(gpu, UNUSED[case], value)


@pytest.mark.parametrize("case", USED)
def test_a_weight_that_is_used_must_be_finite(gpu, case):
    with pytest.raises(ValueError, match=r"weight\[[12]\] is inf"):
        loss_with(gpu, USED[case], np.inf)


def test_a_row_whose_class_weighs_nothing_does_not_set_the_scale(gpu):
    case = [0, 2, 1], {"weight": [1, 2, 0], "sample_weight": [1, None, 2]}
    assert_ulp(loss_with(gpu, case, 1e200)[0], loss_with(gpu, case, 1)[0])


def test_smoothing_uses_an_absent_class_at_its_true_weight(gpu):
    loss = gpu.cross_entropy(X[:1], np.array([0]), weight=np.array([1e-20, 1e-20, 1e20]), label_smoothing=3e-4)
    assert loss == pytest.approx(1e36 * (np.log(np.exp([1.0, 0, -2]).sum()) + 2), rel=1e-6)
