"""The estimators' example and the snippets in their docs run, and a first small fit compiles nothing."""

import re
import runpy

import pytest
from matplotlib.image import imread
from sklearn.datasets import load_wine

import softmaxkit
from softmaxkit.cpu.runtime._compile import Kernel
from support.processes import TESTS


@pytest.mark.slow
def test_the_example_draws_its_picture(tmp_path, capsys):
    runpy.run_path(str(TESTS.parent / "examples/regularisation_path.py"))["main"](tmp_path / "path.png")
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(printed["held-out accuracy"]) > 0.93
    assert int(printed["features kept"].split()[0]) < 25
    assert imread(tmp_path / "path.png").std() > 0


@pytest.mark.parametrize("page", ["estimators", "penalties", "dask"])
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (TESTS.parent / f"docs/{page}.md").read_text("utf-8"), re.DOTALL):
        exec(snippet, names)
    assert names["model"].score(names["X"], names["y"]) > 0.9


def test_a_fit_on_a_small_table_calls_no_kernel(monkeypatch):
    def refuse(kernel, name):
        pytest.fail("a kernel was used")

    monkeypatch.setattr(Kernel, "__getattribute__", refuse)
    assert softmaxkit.SoftmaxRegression().fit(*load_wine(return_X_y=True)).objective_ < 0.07
