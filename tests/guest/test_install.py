"""What a new user does first: the README's examples after their install lines, and `make test` on a fresh clone."""

import os
import re
import shlex
import subprocess
import tomllib
import venv

import pytest

from support.processes import TESTS, run_python

ROOT = TESTS.parent


def readme_examples():
    """Each Python block, with the install lines of the last shell block before it that has any."""
    examples, install = [], ""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M):
        if language == "sh":
            install = "\n".join(re.findall(r"^.*pip install .*", code, re.M)) or install
        elif language == "python":
            examples.append(pytest.param(install, code, id=f"example-{len(examples) + 1}"))
    return examples


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="the install lines are for a POSIX shell")
@pytest.mark.parametrize(("install", "code"), readme_examples())
def test_an_example_runs_after_its_install_line(tmp_path, install, code):
    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    # An example that needs torch gets the release that the other tests run on.
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    (tmp_path / "pins.txt").write_text("\n".join(pin for pin in extras["dev"] if pin.startswith("torch==")))
    (tmp_path / "example.py").write_text(code, "utf-8")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": f"{tmp_path / 'venv' / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(tmp_path / "pins.txt"),
    }
    for command, folder in (install, ROOT), ("python example.py", tmp_path):
        result = subprocess.run(["sh", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"


def test_the_readme_has_examples():
    assert readme_examples()


def test_a_second_run_takes_just_the_tests_that_skipped(tmp_path):
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('extra')\ndef test_a(): pass\n")
    (tmp_path / "test_part.py").write_text(
        "import pytest\ndef test_b(): pytest.importorskip('extra')\ndef test_c(): pass\n"
    )
    run = "-m", "pytest", "-v", "-p", "support.skipped", tmp_path
    assert "1 passed, 2 skipped" in run_python(*run, f"--save-skipped={tmp_path / 'skipped.json'}")
    (tmp_path / "extra.py").touch()
    output = run_python(*run, f"--only-skipped={tmp_path / 'skipped.json'}")
    assert re.findall(r"::(\w+) PASSED", output) == ["test_b", "test_a"]


def test_only_the_want_of_an_optional_package_is_a_skip(tmp_path):
    (tmp_path / "hide.py").write_text("import sys\nsys.modules['torch'] = None\n")
    (tmp_path / "test_whole.py").write_text("from torch.nn import functional\ndef test_a(): pass\n")
    (tmp_path / "test_part.py").write_text(
        "import pytest\n"
        "@pytest.fixture\ndef tensor(): import torch\n"
        "def test_b(tensor): pass\n"
        "def test_c(): import softmaxkit.torch\n"
        "@pytest.mark.xfail(raises=ModuleNotFoundError)\ndef test_d(): import misspelt\n"
    )
    options = "-o", f"pythonpath={shlex.join([str(tmp_path), str(TESTS)])}", "-p", "hide", "-p", "support.optional"
    assert "3 skipped, 1 xfailed" in run_python("-m", "pytest", *options, tmp_path)
