"""The textbook agrees with the full reference, and its page shows the code and the results as they are."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

import softmaxkit_reference as reference
from softmaxkit_reference import textbook
from support.accuracy import assert_same
from support.linear import linear_problem

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/textbook_digits.py"


def blocks_on_the_page(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/model.md").read_text("utf-8"), re.DOTALL)


def assert_agree(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


@pytest.fixture
def problem(rng):
    return *linear_problem(rng, 9, 4, 3, np.float64), rng.integers(3, size=9)


@pytest.mark.parametrize("offset", [0, 1000])
def test_each_formula(problem, offset):
    X, W, b, labels = problem
    b += offset
    Z, T = textbook.scores(X, W, b), textbook.one_hot(labels, 3)
    loss, dW, db, _ = reference.linear_cross_entropy_grad(X, W, b, labels)

    assert_same(Z, reference.linear_scores(X, W, b))
    assert_same(T, reference.one_hot(labels, 3, dtype=np.float64))
    assert_agree(textbook.predict(X, W, b), reference.predict(X, W, b))
    assert_agree(textbook.softmax(Z), reference.softmax(Z))
    assert_agree(textbook.log_softmax(Z), reference.log_softmax(Z))
    assert_agree(-np.log(textbook.likelihood(textbook.softmax(Z), T)), loss * len(X))
    assert_agree(textbook.cross_entropy(Z, T), loss)
    assert_agree(np.column_stack(textbook.gradient(X, W, b, T)), np.column_stack([dW, db]))


def test_the_loss_survives_a_probability_that_rounds_to_zero():
    assert textbook.cross_entropy(np.array([[0.0, -1000.0]]), np.array([[0, 1]])) == 1000


def test_an_epoch(problem):
    X, W, b, labels = problem
    expected_W, expected_b = W.copy(), b.copy()
    reference.sgd_epoch(X, expected_W, expected_b, labels, lr=0.5)
    textbook.sgd_epoch(X, W, b, textbook.one_hot(labels, 3), lr=0.5)
    assert_agree(np.column_stack([W, b]), np.column_stack([expected_W, expected_b]))


def test_the_page_shows_the_whole_module():
    source = inspect.getsource(textbook)
    *formulas, _ = blocks_on_the_page("python")
    assert "\n\n".join(formulas) == source[source.index("def ") :]


@pytest.mark.slow
def test_the_page_trains_as_the_example_does(capsys, monkeypatch, tmp_path):
    for paragraph in blocks_on_the_page("python")[-1].split("\n\n"):
        pieces = paragraph.splitlines() if paragraph.startswith("import") else [paragraph]
        assert all(piece in EXAMPLE.read_text("utf-8") for piece in pieces)

    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path / "model.png")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert [capsys.readouterr().out] == blocks_on_the_page("text")
    drawn, published = (matplotlib.image.imread(folder / "model.png") for folder in (tmp_path, ROOT / "docs"))
    assert drawn.shape == published.shape
