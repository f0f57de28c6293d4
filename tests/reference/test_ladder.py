"""The ladder's steps compute a softmax, its command runs, and its page shows the code and the faults as they are."""

import doctest
import importlib
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import softmaxkit_reference as reference
from support.accuracy import assert_same, assert_ulp, widen

ROOT = Path(__file__).parents[2]
LADDER = ROOT / "examples/ladder"


def blocks_on_the_page(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/ladder.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.syspath_prepend(LADDER)
    return importlib.import_module("steps")


def test_the_page_shows_every_step(steps):
    source = inspect.getsource(steps)
    shown, written = "".join(blocks_on_the_page("python")), source[source.index("def step1") :]
    assert [*filter(None, shown.splitlines())] == [*filter(None, written.splitlines())]


@pytest.mark.slow
def test_every_step_is_a_softmax(steps, rng):
    x = rng.uniform(-10, 10, (5, 37)).astype(np.float32) + np.float32([[0], [1000], [-1000], [0], [0]])
    x[-1, ::2] = -1e9
    functions = [function for name, function in vars(steps).items() if name.startswith("step")]
    assert len(functions) == 6
    for softmax in functions:
        assert_ulp(softmax(x), reference.softmax(widen(x)), 50, note=repr(softmax))
    assert_same(steps.step3_parallel(x), steps.step2_loop(x))


@pytest.mark.slow
def test_the_faults_on_the_page_are_real(steps):
    session = doctest.DocTestParser().get_doctest("".join(blocks_on_the_page("pycon")), vars(steps), "ladder", None, 0)
    result = doctest.DocTestRunner().run(session)
    assert result.attempted
    assert not result.failed


@pytest.mark.slow
def test_the_command_times_and_verifies(steps, capsys):
    runpy.run_path(str(LADDER / "__main__.py"))["climb"](["step1_numpy"], ["--shape", "8x10", "--threads", "1"])
    printed, *_, header, row = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"step +8x10, threads=1 +worst error, ULP +usual +strict", header)
    error = re.fullmatch(r"step1_numpy +[\d,]+ µs +([\d.]+) +passes +fails", row)[1]
    assert f"worst error {error} ULP" in printed
