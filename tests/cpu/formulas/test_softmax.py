"""The interface of softmax, log_softmax and logsumexp: axes, dtypes, layouts and `out=`."""

import inspect

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp, widen
from support.layouts import LAYOUTS, WRITABLE_LAYOUTS
from support.rows import DTYPES, mixed_rows

each_operation = pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
each_with_out = pytest.mark.parametrize("function", [softmaxkit.softmax, softmaxkit.log_softmax])
SHAPES = [(37, 5), (9, 45), (301, 700), (1, 140_001), (3, 100_003)]


def check(name, x, *args, dtype, limit=8, **options):
    actual = getattr(softmaxkit, name)(x, *args, **options)
    exact = getattr(reference, name)(widen(np.asarray(x, dtype)), *args, **options)
    assert actual.dtype == dtype
    assert_ulp(actual, exact, limit, scale=1 if name == "logsumexp" else 0)


@pytest.mark.parametrize("name", reference.__all__)
def test_signatures_are_the_references(name):
    def described(module):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]

    assert name in softmaxkit.__all__
    assert described(softmaxkit) == described(reference)


@each_operation
@pytest.mark.parametrize("axis", [0, 1, 2, 3, -1, -3, np.int64(1), (0,), (0, 1), (3, 1), (-1, -2), (0, 2, 3), (), None])
def test_axes(name, axis, rng):
    x = rng.normal(0, 3, (3, 19, 1, 35)).astype(np.float32)
    check(name, x, axis, dtype=np.float32)
    check(name, x.T, axis, dtype=np.float32)


@each_operation
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [3, 40, 3001])
def test_hard_rows_along_the_first_axis(name, width, dtype, rng):
    rows = mixed_rows(rng, 4, width, dtype)
    rows[5, 1], rows[17, -1], rows[33] = np.nan, np.inf, -np.inf
    actual = getattr(softmaxkit, name)(rows.T.copy(), axis=0).T
    assert_ulp(actual, getattr(reference, name)(widen(rows)), scale=rows.max(1) if name == "logsumexp" else 0)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), None])
def test_keepdims(axis, rng):
    check("logsumexp", rng.normal(size=(2, 3, 4)), axis, keepdims=True, dtype=np.float64)


def test_one_row_gives_a_scalar_logsumexp():
    assert type(softmaxkit.logsumexp(np.float32([1, 2]))) is np.float32


@each_operation
@pytest.mark.parametrize("axis", [2, -3, (0, 2), (0, 0), (1, -1)])
def test_bad_axis(name, axis):
    with pytest.raises(ValueError, match="axis"):
        getattr(softmaxkit, name)(np.ones((2, 3)), axis)


@each_operation
@pytest.mark.parametrize("axis", [1.0, -1.0, "last"])
def test_axis_of_a_wrong_type(name, axis):
    with pytest.raises(TypeError):
        getattr(softmaxkit, name)(np.ones((2, 3)), axis)


@each_operation
@pytest.mark.parametrize("shape", [(0,), (0, 4), (2, 0), (0, 0), (3, 0, 2)])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_empty(name, shape, axis):
    x = np.empty(shape, np.float32)
    assert_same(getattr(softmaxkit, name)(x, axis), getattr(reference, name)(x, axis))


@pytest.mark.parametrize("x", [2.5, np.float32(2.5), np.array(2.5)])
def test_a_scalar_is_a_row_of_one_class(x):
    assert (softmaxkit.softmax(x), softmaxkit.log_softmax(x), softmaxkit.logsumexp(x)) == (1, 0, 2.5)
    assert np.shape(softmaxkit.softmax(x)) == ()


@each_operation
@pytest.mark.parametrize(
    "x",
    [[[1, 2, 3], [4, 4, 0]], (0.5, 1.5), range(4), np.uint8([0, 255]), np.int64([2**62, 0]), np.array([True, False])],
    ids=["list", "tuple", "range", "uint8", "int64", "bool"],
)
def test_integers_and_lists_give_float64(name, x):
    check(name, x, dtype=np.float64)


@each_operation
@pytest.mark.parametrize("shape", [(300, 5), (9, 45), (40, 7001), (1, 70_001)])
def test_float16_is_computed_in_float32(name, shape, rng):
    x = rng.normal(0, 3, shape).astype(np.float16)
    x[-1, 0] = -np.inf
    check(name, x, dtype=np.float16, limit=0.51)


@each_operation
@pytest.mark.filterwarnings("error")
def test_float16_at_its_limits(name):
    check(name, np.float16([[65504, -65504], [65504, 65504], [np.nan, 0]]), dtype=np.float16, limit=0.51)


@each_operation
@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.ones(3, complex), "complex"),
        (np.ones(3, object), "object"),
        (np.ma.masked_array([1.0, 2.0], [True, False]), "(?i)masked"),
        (np.array(["1", "2"]), "U1|str"),
        (None, "object|None"),
    ],
    ids=["complex", "object", "masked", "text", "none"],
)
def test_other_arrays_are_refused(name, x, cause):
    with pytest.raises(TypeError, match=cause):
        getattr(softmaxkit, name)(x)


@each_operation
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_layout_does_not_matter_and_input_is_kept(name, layout, dtype, rng):
    function = getattr(softmaxkit, name)
    for shape in SHAPES[:3]:
        x = rng.normal(0, 3, shape).astype(dtype)
        laid_out = LAYOUTS[layout](x)
        assert_same(function(laid_out), function(x))
        assert (laid_out == x).all()


@each_operation
def test_other_containers(name, rng, tmp_path):
    pandas = pytest.importorskip("pandas")
    function, x = getattr(softmaxkit, name), rng.normal(size=(4, 6))
    np.save(tmp_path / "x.npy", x)
    for container in [np.load(tmp_path / "x.npy", mmap_mode="r"), pandas.DataFrame(x), memoryview(x), x.tolist()]:
        assert_same(function(container), function(x))
    assert_same(function(np.broadcast_to(x[0], x.shape)), function(np.tile(x[0], (4, 1))))


@each_with_out
@pytest.mark.parametrize("dtype", [np.float16, *DTYPES])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_out_may_be_the_input(function, dtype, axis, rng):
    for shape in SHAPES:
        x = rng.normal(0, 3, shape).astype(dtype)
        expected = function(x, axis)
        assert function(x, axis, out=x) is x
        assert_same(x, expected)


@each_with_out
@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_out_in_any_layout(function, layout, rng):
    x = rng.normal(0, 3, (37, 5)).astype(np.float32)
    out, in_place = WRITABLE_LAYOUTS[layout](np.zeros_like(x)), WRITABLE_LAYOUTS[layout](x)
    assert function(x, out=out) is out
    function(in_place, out=in_place)
    assert (out == function(x)).all()
    assert (in_place == out).all()


@each_with_out
@pytest.mark.parametrize("shift", [-45, -1, 1, 45])
def test_out_that_overlaps_the_input(function, shift, rng):
    for shape in SHAPES:
        size = np.prod(shape)
        memory = rng.normal(0, 3, size + 90).astype(np.float32)
        x, out = (memory[start : start + size].reshape(shape) for start in (45, 45 + shift))
        expected = function(x)
        assert_same(function(x, out=out), expected)


@each_with_out
def test_out_that_is_the_input_transposed(function, rng):
    x = rng.normal(size=(40, 40))
    expected = function(x)
    assert_same(function(x, out=x.T), expected)


@each_with_out
@pytest.mark.parametrize("dtype", DTYPES)
def test_nothing_is_written_outside_out(function, dtype, rng):
    for shape in [(n_rows, width) for n_rows in (1, 15, 17) for width in range(1, 36)] + SHAPES:
        x = rng.normal(size=shape).astype(dtype)
        memory = np.full(x.size + 128, 7, dtype)
        function(x, out=memory[64:-64].reshape(shape))
        assert (memory[:64] == 7).all()
        assert (memory[-64:] == 7).all()


@each_with_out
@pytest.mark.parametrize(
    "out",
    [np.zeros((3, 2)), np.zeros(6), np.zeros((2, 2, 3)), np.zeros((2, 3), int), np.broadcast_to(0.0, (2, 3)), [0.0]],
    ids=["transposed", "flat", "larger", "integer", "read-only", "list"],
)
def test_bad_out(function, out):
    with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
        function(np.ones((2, 3)), out=out)
    assert not np.any(out)
