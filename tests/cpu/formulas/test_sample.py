"""Draws against the exact probabilities, and against the reference's draws from the same seed."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import softmaxkit
import softmaxkit_reference as reference
from support.threads import one_thread

CUTS = [
    {},
    {"top_k": 1},
    {"top_k": 3},
    {"top_k": 50},
    {"top_p": 0.05},
    {"top_p": 0.6},
    {"min_p": 0.3},
    {"min_p": 1.0},
    {"temperature": 1.7, "top_k": 7, "top_p": 0.8, "min_p": 0.2},
]
ROWS = {
    "ordinary": [0.3, -1, 2, 0.5, 1.2, -np.inf, 0, 1.7, -0.4, 0.9],
    "flat": [1.5] * 10,
    "peaked": [0, 0, 7, 0, 0.5, 0, 0, -1, 0, 0],
    "tied": [2, 1, 1, 0, 1, 2, 0, 1, 0.9, 2.5],
}


@pytest.mark.parametrize("cuts", CUTS, ids=str)
@pytest.mark.parametrize("kind", ROWS)
def test_frequencies(kind, cuts):
    row, n = np.float32(ROWS[kind]), 40_000
    exact = reference.sampling_distribution(row, **cuts)
    counts = np.bincount(softmaxkit.sample(np.tile(row, (n, 1)), 1, **cuts), minlength=len(row))
    np.testing.assert_array_equal(counts > 0, exact > 0)
    assert (exact > 0).sum() == 1 or stats.chisquare(counts[exact > 0], n * exact[exact > 0]).pvalue > 1e-4


@pytest.mark.parametrize("cuts", [*CUTS, {"temperature": 0}], ids=str)
@pytest.mark.parametrize("width", [1, 17, 64, 257, 5000])
def test_the_references_draws(rng, width, cuts):
    x = rng.normal(0, 1, (60, width)) * rng.choice([0.1, 3, 30], (60, 1))
    x[::3], x[1::6, 1::2] = x[::3].round(), np.finfo(float).min
    where = rng.random(width) < 0.8
    where[0] = True
    for options in (cuts, cuts | {"where": where}):
        np.testing.assert_array_equal(
            softmaxkit.sample(x, 5, **options), reference.sample(x, 5, **options), strict=True
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8])
def test_dtypes_and_layouts(rng, dtype):
    x = rng.normal(0, 4, (3, 4, 9000)).astype(dtype)
    expected = reference.sample(x.astype(float), 2, top_k=200, top_p=0.9)
    for logits in (x, np.asfortranarray(x)):
        np.testing.assert_array_equal(softmaxkit.sample(logits, 2, top_k=200, top_p=0.9), expected)


def test_a_sum_that_just_reaches_top_p():
    drawn = softmaxkit.sample(np.tile(np.log([0.5, 0.3, 0.2], dtype=np.float32), (500, 1)), 0, top_p=0.8)
    assert set(drawn) == {0, 1}


def test_the_thread_count_changes_no_draw(rng):
    x = rng.normal(size=(5000, 100)).astype(np.float32)
    expected = softmaxkit.sample(x, 3, top_p=0.9)
    with one_thread():
        np.testing.assert_array_equal(softmaxkit.sample(x, np.random.default_rng(3), top_p=0.9), expected)


@pytest.mark.parametrize("row", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_with_nothing_to_draw(row, temperature):
    with pytest.raises(ValueError, match=r"logits\[1\]"):
        softmaxkit.sample([[0, 0], row], temperature=temperature)


def test_a_temperature_that_would_overflow_the_logits():
    assert softmaxkit.sample(np.float32([[10, 30, 20], [-30, -20, -10]]), 0, temperature=2e-38).tolist() == [1, 2]


def test_shapes():
    assert type(softmaxkit.sample([0.0, 1.0])) is np.int64
    assert softmaxkit.sample(np.zeros((0, 3))).shape == (0,)
    with pytest.raises(ValueError, match="no class left"):
        softmaxkit.sample(np.zeros((2, 0)))


@pytest.mark.parametrize("top_k", [2, 100])
def test_far_more_ties_at_a_cut_than_it_asks_for(top_k):
    x = np.tile(np.r_[3.0, 2.0, np.zeros(4000), np.full(200_000, -9.0)], (8, 1))
    options = {"top_k": top_k + 1, "top_p": 0.5}
    np.testing.assert_array_equal(softmaxkit.sample(x, 1, **options), reference.sample(x, 1, **options))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("top_k", [1, 40, 300])
def test_a_long_row_that_shrinks_to_its_candidates(rng, dtype, top_k):
    x = rng.normal(0, 3, (8, 30_011))
    x[0].sort()
    x[1], x[2], x[3, 100:], x[4, 5::512], x[5, -1], x[6, 3:] = -x[0], 1, -np.inf, 20 + x[4, 5::512], 12, -np.inf
    x = x.astype(dtype)
    for options in ({}, {"temperature": 0.7, "top_p": 0.95, "min_p": 0.05, "where": np.arange(30_011) % 3 > 0}):
        for seed in range(3):
            drawn, log_p = softmaxkit.sample(x, seed, top_k=top_k, return_log_prob=True, **options)
            exact = reference.sample(x.astype(float), seed, top_k=top_k, return_log_prob=True, **options)
            np.testing.assert_array_equal(drawn, exact[0])
            np.testing.assert_allclose(log_p, exact[1], 30 * np.finfo(log_p.dtype).eps)


@pytest.mark.parametrize("place", [0, 17, 5000, -1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_long_row_with_nothing_to_draw(rng, place, value):
    x = rng.normal(size=(2, 9001)).astype(np.float32)
    x[1, place] = value
    with pytest.raises(ValueError, match=r"logits\[1\]"):
        softmaxkit.sample(x, top_k=5)


def test_the_log_probability_of_a_class_that_is_nearly_certain():
    assert softmaxkit.sample(np.float32([0, -50]), return_log_prob=True)[1] == pytest.approx(-np.exp(-50), 1e-6, 0)


def test_options_and_seeds_as_lists():
    x = np.tile(np.arange(5.0), (2, 1))
    assert softmaxkit.sample(x, [3, 4], top_k=[None, 1]).tolist() == [softmaxkit.sample(x[0], 3), 4]
    assert softmaxkit.sample(np.asfortranarray(x), np.array([3, 4]), top_k=[None, 1])[1] == 4
    with pytest.raises(ValueError, match=r"^top_k has shape \(3,\)"):
        softmaxkit.sample(x, top_k=[1, 2, 3])
    with pytest.raises(TypeError, match=r"^top_k\[1\] must be an integer"):
        softmaxkit.sample(x, top_k=[1, 2.5])
    with pytest.raises(ValueError, match=r"^rng\[1\] must be"):
        softmaxkit.sample(x, [1, -1])


def test_options_in_fortran_order(rng):
    x, temperature = rng.normal(size=(2, 3, 50)), np.array([[0, 0, 0], [9, 9, 9]])
    options = {
        "temperature": temperature,
        "top_k": 5 * temperature,
        "top_p": temperature * 0 + 1,
        "min_p": temperature * 0,
    }
    transposed = {name: np.asfortranarray(value) for name, value in options.items()}
    np.testing.assert_array_equal(softmaxkit.sample(x, 0, **transposed), reference.sample(x, 0, **options))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("top", [30, -32, 2**24])
def test_min_p_between_neighbouring_numbers(dtype, top):
    row = np.array([top, np.nextafter(dtype(top), dtype(-np.inf))], dtype)
    x, temperature = np.tile(row, (200, 1)), float(row[0] - row[1]) / 2
    assert not softmaxkit.sample(x, 0, temperature=temperature, min_p=0.15).any()
    assert softmaxkit.sample(x, 0, temperature=temperature, min_p=0.12).any()
