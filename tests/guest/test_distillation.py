"""The student of the distillation example learns from its teacher, and writes mostly words of the text."""

import re
import runpy
from pathlib import Path
from pydoc_data.topics import topics


def test_distil_and_sample(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/distil_and_sample.py"), run_name="__main__")
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(printed["divergence after"]) < 0.2 * float(printed["divergence before"])

    lines = {printed[f"sample {number}"] for number in (1, 2, 3)}
    known, written = set(re.findall("[a-z]+", " ".join(topics.values()).lower())), " ".join(lines).split()
    assert len(lines) == 3
    assert sum(word in known for word in written) > len(written) / 2
