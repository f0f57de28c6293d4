"""A remembered plan serves only the calls that it was made for."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference


def test_arrays_that_differ_in_one_respect(rng):
    x = rng.normal(size=(6, 6))
    for _ in range(2):
        for same in (x, x.T, x[::-1], x.astype(">f8"), x.view(np.int64) >> 60, x[:3], x[None], x.reshape(4, 9)):
            np.testing.assert_allclose(softmaxkit.softmax(same), reference.softmax(same), 1e-14)


def test_an_array_that_changes_in_place():
    x = np.zeros((2, 3))
    softmaxkit.softmax(x, out=x)
    x.resize(3, 2)
    assert (softmaxkit.softmax(np.zeros((3, 2)), out=x) == 0.5).all()


def test_an_option_that_changes_in_place():
    x, temperature, axis = np.array([[0.0, 1.0], [2.0, 5.0]]), np.array(1.0), [0]
    for temperature[()], axis[0] in [(1.0, 0), (2.0, 0), (2.0, 1)]:
        exact = reference.softmax(x, axis[0], temperature=float(temperature))
        np.testing.assert_allclose(softmaxkit.softmax(x, axis, temperature=temperature), exact, 1e-14)


def test_options_that_come_and_go_at_one_address():
    x = np.array([0.0, 1.0])
    for step in range(1, 1500):
        temperature = (float, np.float64)[step % 2](step)
        assert softmaxkit.softmax(x, temperature=temperature)[0] == pytest.approx(1 / (1 + np.exp(1 / step)), 1e-14)


def test_out_comes_back_whatever_its_class(tmp_path):
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=(2, 3))
    assert softmaxkit.softmax(np.zeros((2, 3)), out=out) is out
    assert softmaxkit.cross_entropy_grad(np.zeros((2, 3)), [0, 1], out=out)[1] is out


@pytest.mark.filterwarnings("error")
def test_broadcast_inputs_and_a_scalar_out():
    x, where = np.broadcast_arrays(np.zeros((1, 2)), np.ones((3, 1), bool))
    assert (softmaxkit.softmax(x, where=where) == 0.5).all()
    out = np.empty(())
    assert softmaxkit.softmax(np.array(3.0), out=out) is out
