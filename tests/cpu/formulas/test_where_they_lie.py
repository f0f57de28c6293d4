"""Rows with gaps between them, and classes on a middle axis, are read with no copy."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit import api
from support.threads import one_thread

VIEWS = {
    "shifted": ((5, 41, 300), np.s_[:, :-1]),
    "shifted, few classes": ((7, 301, 10), np.s_[:, 1:]),
    "padded": ((3, 50, 1030), np.s_[..., :1001]),
    "last position": ((3, 2, 90_001), np.s_[:, -1]),
    "reversed": ((200, 500), np.s_[::-1, :]),
    "uneven gaps": ((5, 9, 700), np.s_[:, :-1, :600]),
}


def extra_bytes(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("name", VIEWS)
def test_rows_with_gaps(rng, name):
    shape, index = VIEWS[name]
    x, other = rng.normal(0, 2, (2, *shape)).astype(np.float32)[:, *index]
    labels, where = rng.integers(x.shape[-1], size=(*x.shape[:-1], 2))[..., 0], other > 0
    for call in [
        lambda x, other: softmaxkit.softmax(x, where=where, return_logsumexp=True),
        lambda x, other: softmaxkit.softmax_backward(x, other),
        lambda x, other: softmaxkit.cross_entropy_grad(x, labels, reduction="none"),
        lambda x, other: softmaxkit.cross_entropy_grad(x, labels.copy())[1],
        lambda x, other: softmaxkit.kl_divergence_grad(x, other, reduction="none"),
    ]:
        with one_thread() if name == "last position" else nullcontext():
            np.testing.assert_equal(call(x, other), call(x.copy(), other.copy()))
            np.testing.assert_equal(call(x.copy(), other), call(x, other.copy()))
    assert softmaxkit.cross_entropy(x, labels) == pytest.approx(reference.cross_entropy(x.astype(float), labels), 1e-6)
    assert name == "uneven gaps" or extra_bytes(lambda: softmaxkit.cross_entropy(x, labels)) < x.nbytes / 4


@pytest.mark.parametrize("shape", [(2, 19, 33, 31), (1, 150, 64, 64), (3, 2, 5), (2, 700, 9, 9)])
@pytest.mark.parametrize("against", ["labels", "distributions", "teacher"])
def test_classes_on_a_middle_axis(rng, shape, against):
    x, other = (np.moveaxis(each, 1, -1) for each in rng.normal(0, 2, (2, *shape)).astype(np.float32))
    labels = np.where(rng.random(x.shape[:-1]) < 0.2, -100, rng.integers(shape[1], size=x.shape[:-1]))
    target = {"labels": labels, "distributions": abs(other), "teacher": other}[against]
    weight, by_row = None if against == "teacher" else rng.uniform(0.5, 2, shape[1]), rng.random(labels.shape)
    arrays, options = (x, target, None, weight, by_row), api.LossOptions(reduction="none")
    losses, gradient = api.wide_loss(arrays, options, True, against == "teacher")
    exact = getattr(reference, "kl_divergence_grad" if against == "teacher" else "cross_entropy_grad")(
        x.astype(float),
        target,
        reduction="none",
        sample_weight=by_row,
        **({} if weight is None else {"weight": weight}),
    )
    np.testing.assert_allclose(losses, exact[0], 1e-5, 1e-6)
    np.testing.assert_allclose(gradient, exact[1], 1e-5, 1e-6 * abs(exact[1]).max())
    assert np.moveaxis(gradient, -1, 1).flags.c_contiguous


def test_the_sum_over_many_runs_does_not_drift(rng):
    row, labels = rng.normal(size=200), np.zeros(20_000, int)
    expected = softmaxkit.cross_entropy(row, 0)
    assert softmaxkit.cross_entropy(np.broadcast_to(row, (20_000, 200)), labels) == pytest.approx(expected, 1e-15, 0)
    row[0] = -np.inf
    assert softmaxkit.cross_entropy(np.broadcast_to(row, (20_000, 200)), labels) == np.inf
