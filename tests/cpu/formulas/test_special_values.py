"""NaN and the infinities, at every position of every width that takes another path."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp
from support.losses import exactly
from support.rows import DTYPES, MIDDLE, NARROW, check_row_operations

pytestmark = pytest.mark.parametrize("dtype", DTYPES)

INF, NAN = np.inf, np.nan

# The planted value, and what fills the rest of its row (None: ordinary logits).
PLANTS = {
    "nan": (NAN, None),
    "negative-nan": (-NAN, None),
    "inf": (INF, None),
    "masked": (-INF, None),
    "outlier": (1e30, None),
    "only-unmasked": (-3.5, -INF),
    "all-masked": (-INF, -INF),
    "nan-among-masked": (NAN, -INF),
    "inf-among-masked": (INF, -INF),
    "nan-among-inf": (NAN, INF),
    "masked-among-inf": (-INF, INF),
}


def planted_rows(plant, positions, width, dtype, rng):
    """A planted row for each position, each followed by an ordinary row that must stay untouched."""
    value, filler = PLANTS[plant]
    x = rng.normal(0, 2, (2 * len(positions), width)).astype(dtype)
    if filler is not None:
        x[::2] = filler
    x[np.arange(0, len(x), 2), positions] = value
    return x


@pytest.mark.parametrize("plant", PLANTS)
def test_every_position(plant, dtype, rng):
    for width in NARROW + [width for width in MIDDLE if width < 130]:
        # Enough rows to fill whole tiles as well as a tail.
        positions = np.arange(max(width, 19)) % width
        x = planted_rows(plant, positions, width, dtype, rng)
        # Planted rows fall in the even lanes and then in the odd; the label is on the plant and then beside it.
        check_row_operations(x, positions.repeat(2))
        check_row_operations(x[::-1].copy(), (positions.repeat(2)[::-1] + 1) % width)


@pytest.mark.parametrize("plant", PLANTS)
def test_edges_of_wide_rows(plant, dtype, rng):
    for width in [257, 1000, 4097]:
        positions = np.r_[0, 15, 16, 63, 64, width // 2, width - 17, width - 2, width - 1]
        check_row_operations(planted_rows(plant, positions, width, dtype, rng), positions.repeat(2))


@pytest.mark.parametrize("plant", ["nan", "inf", "outlier", "only-unmasked", "all-masked", "nan-among-masked"])
def test_chunks_of_one_long_row(plant, dtype, rng):
    width = 140_001
    for position in [0, width - 1]:
        check_row_operations(planted_rows(plant, [position], width, dtype, rng)[:1], np.array([position]))


def test_a_bad_long_row_leaves_its_neighbours_alone(dtype, rng):
    x = rng.normal(0, 2, (3, 100_003)).astype(dtype)
    x[1, 50_001], x[2, 50_002] = NAN, -INF
    check_row_operations(x, np.array([50_001, 0, 50_002]))


@pytest.mark.parametrize("width", [5, 40, 1001, 140_001])
def test_masked_stretches(width, dtype, rng):
    """A chunk that is wholly masked meets -inf minus -inf."""
    x = rng.normal(0, 2, (2, width)).astype(dtype)
    x[0, : 3 * width // 4] = x[1, width // 4 :] = -INF
    check_row_operations(x, np.array([width - 1, 0]), alone=True)
    assert not softmaxkit.softmax(x)[np.isinf(x)].any()


@pytest.mark.parametrize("width", [3, 17, 100])
@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("smoothing", [0, 0.125, 1])
def test_with_distributions_and_smoothing(smoothing, plant, width, dtype, rng):
    positions = np.arange(19) % width
    x = planted_rows(plant, positions, width, dtype, rng)
    check_with_distributions(x, (positions.repeat(2) + rng.integers(2, size=len(x))) % width, smoothing)


@pytest.mark.parametrize("plant", ["nan", "masked", "only-unmasked"])
def test_one_long_row_with_distributions_and_smoothing(plant, dtype, rng):
    x = planted_rows(plant, [80_000], 80_003, dtype, rng)[:1]
    check_with_distributions(x, np.array([80_000]), 0 if plant == "only-unmasked" else 0.125)


def check_with_distributions(x, labels, smoothing):
    width, dtype = x.shape[1], x.dtype
    weight = (np.arange(width) % 3).astype(dtype)
    for target in [labels, reference.one_hot(labels, width, dtype=dtype)]:
        for options in [{}, {"weight": weight}]:
            options |= {"label_smoothing": smoothing, "reduction": "none"}
            exact_loss, exact_grad = exactly(reference.cross_entropy_grad, x, target, **options)
            loss, grad = softmaxkit.cross_entropy_grad(x, target, **options)
            note = f"with a {target.ndim}-D target and {list(options)}"
            assert_ulp(softmaxkit.cross_entropy(x, target, **options), exact_loss, 10, note=note)
            assert_ulp(loss, exact_loss, 10, note=note)
            assert_ulp(grad, exact_grad, scale=2, note=note)


@pytest.mark.parametrize("width", [3, 17, 100, 100_003])
@pytest.mark.parametrize("way", ["ignore_index", "sample_weight", "sample_weight-with-distributions"])
@pytest.mark.parametrize("smoothing", [0, 0.125])
def test_ignored_rows_are_skipped_whatever_they_hold(smoothing, way, width, dtype, rng):
    n_rows = 41 if width < 1000 else 3
    x, target = rng.normal(0, 2, (n_rows, width)).astype(dtype), rng.integers(width, size=n_rows)
    x[::2] = rng.choice([NAN, INF, -INF], (len(x[::2]), 1))
    if way.endswith("distributions"):
        target = reference.one_hot(target, width, dtype=dtype)
    exact = exactly(reference.cross_entropy, x[1::2], target[1::2], label_smoothing=smoothing)
    options = {"label_smoothing": smoothing}
    if way == "ignore_index":
        target[::2] = -100
    else:
        options["sample_weight"] = np.arange(n_rows) % 2

    loss, grad = softmaxkit.cross_entropy_grad(x, target, out=np.full_like(x, NAN), **options)
    assert_ulp(loss, exact)
    assert_ulp(softmaxkit.cross_entropy(x, target, **options), exact)
    assert not grad[::2].any()
    assert np.isfinite(grad).all()
    assert not softmaxkit.cross_entropy(x, target, reduction="none", **options)[::2].any()


@pytest.mark.parametrize("value", [NAN, INF])
def test_one_bad_row_spoils_the_mean_but_no_other_gradient(value, dtype, rng):
    x, labels = rng.normal(0, 2, (50, 7)).astype(dtype), rng.integers(7, size=50)
    _, clean = softmaxkit.cross_entropy_grad(x, labels)
    x[20, 3], clean[20] = value, NAN
    loss, grad = softmaxkit.cross_entropy_grad(x, labels)
    assert np.isnan(loss)
    assert np.isnan(softmaxkit.cross_entropy(x, labels))
    assert_ulp(grad, clean)


@pytest.mark.filterwarnings("error")
def test_no_floating_point_warning_or_error(dtype):
    x = np.array([[NAN, 0], [INF, 0], [-INF, -INF], [0, -1e4]], dtype)
    with np.errstate(all="raise"):
        assert_same(softmaxkit.logsumexp(x), np.array([NAN, INF, -INF, 0], dtype))
        assert np.isnan(softmaxkit.softmax(x)[:3]).all()
        assert np.isnan(softmaxkit.cross_entropy(x, np.full(4, -100)))
