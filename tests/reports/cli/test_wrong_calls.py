"""A wrong call gives one line that names the cause, and exit status 2."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("frobnicate", "frobnicate"),
        ("report --fast", "--fast"),
        ("report --quick --full", "not allowed"),
        ("report --candidate numpy:exp", "--op"),
        ("report --candidate numpy:exp --op softmax --shape 4x5x6", "softmax takes --shape NxK"),
        ("report --candidate numpy:exp --op softmax --shape 1000000000x1000000", "memory"),
        ("profile --out a_file", "cannot write"),
        ("report --data missing.npz", "missing.npz: No such file"),
        ("report --data .", "directory"),
        ("report --out a_file", "cannot write"),
        ("report --out a_file/below", "cannot write"),
        ("verify --op sofmax", "sofmax"),
        ("verify --level lax", "lax"),
        ("verify --dtype int8", "--dtype"),
        ("verify --ndim 3", "--ndim"),
        ("verify --json .", "folder"),
        ("verify --candidate numpy:exp", "--op"),
        ("verify --candidate numpy:exp --op softmax --backend cuda", "NumPy arrays"),
        ("verify --candidate numpy --op softmax", "module:function"),
        ("verify --candidate no_such_module:f --op softmax", "no_such_module"),
        ("verify --candidate numpy:no_such_function --op softmax", "no_such_function"),
        ("verify --candidate numpy:pi --op softmax", "not a function"),
        ("verify --candidate broken_module:f --op softmax", "two lines"),
        ("verify --candidate nowhere/numpy.py:exp --op softmax", "No such file"),
        ("profile --shape 10", "NxK"),
        ("profile --shape 0x10", "positive"),
        ("profile --shape 10xten", "10xten"),
        ("profile --shape 10x10x10 --op softmax", "softmax takes --shape NxK"),
        ("profile --shape 10x10 --op sgd_epoch", "NxDxK"),
        ("profile --shape 1000000000x1000000", "memory"),
        ("profile --shape 1000000000x1x1000000", "memory"),
        ("profile --shape 1x1000000000000x2 --variant sparse", "memory"),
        ("profile --op logsumexp --variant out", "no point"),
        ("profile --op softmax --batch 4", "sgd_epoch only"),
        ("profile --threads 0", "positive"),
        ("profile --threads 100000", "cores"),
        ("profile --peers Keras", "Keras"),
        ("profile --peers Liger", "--backend cpu"),
        ("profile --peers NumPy --no-peers", "not allowed"),
        ("profile --minutes 1", "cuda only"),
        ("profile --backend cuda --minutes soon", "positive"),
        ("profile --op softmax --candidate numpy:exp --variant autograd", "dense arrays"),
        ("profile --op softmax --candidate numpy:exp numpy:nothing", "nothing"),
        ("compare a_file", "NEW"),
        ("compare missing.json a_file", "missing.json"),
    ],
)
def test_wrong_call(refused, tmp_path, command, cause):
    (tmp_path / "a_file").write_text("")
    (tmp_path / "broken_module.py").write_text("raise RuntimeError('two\\nlines')")
    assert cause in refused(*command.split())
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("command", ["", "report", "verify", "profile", "compare"])
def test_help(cli, capsys, command):
    with pytest.raises(SystemExit) as stop:
        cli(*command.split(), "--help")
    assert stop.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: softmaxkit {command}")


@pytest.mark.slow
def test_a_closed_pipe_ends_the_run_quietly():
    command = [sys.executable, "-m", "softmaxkit_reports", "verify", "--quick", "--op", "one_hot"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
