"""Temperature, masks, entropy and the backward passes."""

import numpy as np
import pytest

import softmaxkit_reference as reference

FORWARD = ["softmax", "log_softmax", "logsumexp", "entropy"]
BAD_FACTORS = [0.0, -1.0, np.inf, np.nan, 1e-60]


def assert_near(actual, exact):
    assert np.shape(actual) == np.shape(exact)
    np.testing.assert_allclose(actual, exact, 2e-5, 2e-6)


@pytest.mark.parametrize("name", FORWARD)
def test_temperature_and_mask(front, batch, rng, name):
    x, _ = batch(front)
    where = rng.random(x.shape) < 0.7
    where[1], x[~where] = False, np.nan
    options = {"temperature": 0.7, "where": where}
    assert_near(front.call(name, x, **options), getattr(reference, name)(x.astype(float), **options))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mask_broadcasts(front, batch, axis):
    x, _ = batch(front)
    for where in (np.arange(5)[None] != 2, np.arange(len(x))[:, None] != 2):
        assert_near(front.softmax(x, axis, where=where), reference.softmax(x.astype(float), axis, where=where))


@pytest.mark.parametrize("shape", [(1, 4), (2, 5)])
def test_a_mask_that_does_not_broadcast(writing_front, batch, shape):
    x, _ = batch(writing_front)
    out = np.zeros_like(x)
    with pytest.raises(ValueError, match="where has shape"):
        writing_front.softmax(x, out=out, where=np.ones(shape, bool))
    assert not out.any()


def test_a_mask_holds_booleans(front, batch):
    with pytest.raises((ValueError, *front.type_error), match="where must hold booleans"):
        front.softmax(batch(front)[0], where=np.zeros(5, np.float32))


@pytest.mark.parametrize("temperature", [*BAD_FACTORS, None])
def test_a_bad_temperature(front, batch, temperature):
    with pytest.raises((ValueError, *front.type_error), match="temperature must be"):
        front.softmax(batch(front)[0], temperature=temperature)


def test_return_logsumexp(writing_front, batch):
    x, _ = batch(writing_front)
    out = np.empty((len(x), 10), np.float32)[:, ::2]
    p, log_total = writing_front.softmax(x, out=out, return_logsumexp=True)
    assert np.shares_memory(p, out)
    assert_near(out, reference.softmax(x.astype(float)))
    assert_near(log_total, reference.logsumexp(x.astype(float)))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward(writing_front, batch, name):
    y, upstream, name = getattr(reference, name)(batch(writing_front)[0]), batch(writing_front)[0], f"{name}_backward"
    exact = getattr(reference, name)(y.astype(float), upstream, temperature=2.0)
    with pytest.raises(ValueError, match="upstream has shape"):
        writing_front.call(name, y, upstream[:2], out=y, temperature=2.0)
    writing_front.call(name, y, upstream, out=upstream, temperature=2.0)
    assert_near(upstream, exact)
