"""The reference's sampler: its cuts against shares worked out by hand, and its draws against NumPy's own."""

import numpy as np
import pytest
import scipy.stats

import softmaxkit_reference as reference
from support.accuracy import assert_same

INF, NAN = np.inf, np.nan
SHARES = [2, 8, 1, 4, 4, 1]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, [4, 64, 1, 16, 16, 1]),
        ({"where": np.arange(6) != 1}, [2, 0, 1, 4, 4, 1]),
        ({"top_k": 1}, [0, 1, 0, 0, 0, 0]),
        ({"top_k": 2}, [0, 8, 0, 4, 4, 0]),
        ({"top_k": 4}, [2, 8, 0, 4, 4, 0]),
        ({"top_k": 5}, SHARES),
        ({"top_k": 99}, SHARES),
        ({"top_k": 3, "where": np.arange(6) < 2}, [2, 8, 0, 0, 0, 0]),
        ({"top_p": 1e-300}, [0, 1, 0, 0, 0, 0]),
        ({"top_p": 0.41}, [0, 8, 0, 4, 4, 0]),
        ({"top_p": 0.81}, [2, 8, 0, 4, 4, 0]),
        ({"top_p": 1 - 2**-53}, SHARES),
        ({"min_p": 0.2}, [2, 8, 0, 4, 4, 0]),
        ({"min_p": 1}, [0, 1, 0, 0, 0, 0]),
        # In another order, or without renormalising, each of these would keep other classes.
        ({"temperature": 0.5, "top_p": 0.6}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 0.5, "min_p": 0.2}, [0, 64, 0, 16, 16, 0]),
        ({"top_k": 3, "top_p": 0.45}, [0, 1, 0, 0, 0, 0]),
        ({"top_p": 0.45, "min_p": 0.3}, [0, 8, 0, 4, 4, 0]),
    ],
)
def test_cuts(options, kept):
    actual = reference.sampling_distribution(np.log(SHARES) + np.array([[0], [5]]), **options)
    np.testing.assert_allclose(actual, [np.divide(kept, sum(kept))] * 2, 1e-14)


def test_top_p_of_one_keeps_a_class_too_rare_to_change_the_sum():
    assert reference.sampling_distribution([0, -100], top_p=1)[1] == pytest.approx(np.exp(-100), abs=0)


def test_a_flat_row_is_one_tie():
    assert_same(reference.sampling_distribution(np.zeros(4), top_k=1, top_p=0.1, min_p=1), np.full(4, 0.25))


def test_frequencies():
    draws = reference.sample(np.tile(np.log(SHARES), (20_000, 1)), 0, top_k=4)
    counts = np.bincount(draws, minlength=6)
    assert counts[2] == counts[5] == 0
    assert scipy.stats.chisquare(counts[counts > 0], np.array([2, 8, 4, 4]) / 18 * 20_000).pvalue > 0.01


def test_each_row_takes_one_number_in_c_order(rng):
    logits = np.asfortranarray(rng.normal(size=(5, 6, 7)))
    ours, numpys = np.random.default_rng(1), np.random.default_rng(1)
    expected = [[numpys.choice(7, p=e / e.sum()) for e in rows] for rows in np.exp(logits)]
    assert_same(reference.sample(logits, ours), np.int64(expected))
    assert_same(reference.sample(logits, 1), np.int64(expected))
    assert ours.random() == numpys.random()


def test_temperature_zero_takes_the_first_maximum_and_no_number(rng):
    before = rng.bit_generator.state
    assert_same(reference.sample([NAN, 1, 3, 3], rng, temperature=0, where=np.arange(4) > 0), np.int64(2))
    assert rng.bit_generator.state == before


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (0, 0)])
def test_no_rows(shape):
    assert_same(reference.sample(np.empty(shape), top_k=1, top_p=0.5), np.empty(shape[:-1], np.int64))


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(
    ("logits", "where", "message"),
    [
        ([[0, 0], [0, NAN]], None, r"logits\[1\] holds NaN"),
        ([0, INF], None, r"logits holds \+inf"),
        ([[-INF, -INF]], None, "no class left"),
        ([[0, 0]], False, "no class left"),
        ([[]], None, "no class left"),
        (0, None, "axis of classes"),
    ],
)
def test_a_row_with_no_distribution_is_refused(logits, where, message, temperature):
    with pytest.raises(ValueError, match=message):
        reference.sample(logits, where=where, temperature=temperature)


@pytest.mark.parametrize(
    ("name", "value"),
    [("top_k", -2), ("top_k", 2.0), ("top_p", 0), ("top_p", 1.1), ("top_p", NAN), ("min_p", -0.1), ("min_p", 1.1)],
)
def test_a_bad_cut_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        reference.sample([0, 0], **{name: value})
