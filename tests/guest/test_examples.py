"""The examples, and those in the docstrings, run and give the results that they claim."""

import doctest
import re
import runpy

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference
from support.processes import TESTS


def figures(example, capsys):
    runpy.run_path(str(TESTS.parent / "examples" / example), run_name="__main__")
    return dict(line.split(": ") for line in capsys.readouterr().out.splitlines())


@pytest.mark.slow
def test_jitted_sampler(capsys):
    printed = figures("jitted_sampler.py", capsys)
    assert printed["steps that stayed put"] == "0"
    assert float(printed["largest error in the first step's frequencies"]) < 0.01


def test_training_loop(capsys):
    assert float(figures("training_loop.py", capsys)["held-out accuracy"]) >= 0.95


def test_torch_head(capsys):
    pytest.importorskip("torch")
    assert float(figures("torch_head.py", capsys)["held-out accuracy"]) >= 0.95


@pytest.mark.slow
def test_train_network(capsys):
    pytest.importorskip("torch")
    accuracies = [float(line.split()[-1]) for line in figures("train_network.py", capsys).values()]
    assert 0.95 <= min(accuracies) >= max(accuracies) - 0.01


@pytest.mark.parametrize("name", [*softmaxkit_reference.__all__, "warmup"])
def test_docstring(name):
    names = {"np": np, "softmaxkit": softmaxkit, **vars(softmaxkit)}
    (examples,) = doctest.DocTestFinder().find(getattr(softmaxkit, name), globs=names)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed


def snippets(page):
    return "".join(re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs" / page).read_text("utf-8"), re.DOTALL))


def test_the_snippets_of_the_functions():
    exec(snippets("functions.md"), names := {})
    assert names["tokens"].shape == (2,)


@pytest.mark.slow
def test_the_jitted_snippet(capsys):
    exec(snippets("integration.md"), {"__name__": __name__})
    assert capsys.readouterr().out == "[1.38629436 1.38629436]\n"


def test_the_torch_snippet():
    pytest.importorskip("torch")
    exec(snippets("torch.md") + snippets("optimiser.md"), names := {})
    assert names["images"].grad.any()
    assert names["head"].weight.grad.any()
    assert names["next_tokens"].shape == (4,)
