"""The report about a user's function, and what a run leaves behind when it is stopped."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from softmaxkit_reports._cli._keeper import Keeper
from softmaxkit_reports._cli._main import _parser
from softmaxkit_reports._cli._selection import installed_operations, report_points, selected_field
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile._accuracy import measure_errors
from softmaxkit_reports._profile._contenders import Entry
from softmaxkit_reports._profile._sizes import error_points
from softmaxkit_reports._results._records import Point
from softmaxkit_reports._results._storage import load_results, to_json

FUNCTIONS = """
import os, pathlib, time
import numpy as np

def single(x):
    assert x.dtype == np.float32
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)

def running_total(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.cumsum(-1)[:, -1:]

def crashes_in_float64(x):
    return single(x) if x.dtype == np.float32 else os._exit(9)

def hangs_at_77(x):
    if x.shape == (77, 77):
        pathlib.Path("hanging").touch()
        time.sleep(600)
    return single(x)
"""
SMALL = "--op", "softmax", "--quick", "--no-peers", "--threads", "1"


@pytest.fixture(autouse=True)
def functions(cli, tmp_path):
    (tmp_path / "reported.py").write_text(FUNCTIONS)


@pytest.mark.parametrize("op", installed_operations())
@pytest.mark.parametrize("dtypes", [[], ["float32"], ["bfloat16"]])
def test_a_candidate_for_any_operation_is_timed_at_growing_sizes_in_its_dtypes(op, dtypes):
    words = ["report", "--quick", "--op", op, "--candidate", "a:f", *["--dtype"] * len(dtypes), *dtypes]
    options = _parser().parse_args(words)
    points, field = report_points(options), selected_field(options)
    assert {point.dtype for point in points} == set(dtypes or ["float32", "float64"])
    assert len({point.shape for point in points}) >= 3
    assert all(field.at(point).candidates == ("a:f",) for point in points)


def test_errors_are_found_on_the_first_rows_of_a_large_shape():
    timed = [Point("softmax", (10**7, 1_024)), Point("softmax", (3, 5), variant="masked")]
    assert error_points(timed, own_shapes=True) == [Point("softmax", (64, 1_024)), Point("softmax", (3, 5))]


@pytest.mark.slow
def test_the_error_of_a_running_total_grows_with_the_row():
    def errors(classes):
        found = measure_errors(Point("softmax", (2, classes)), Entry(("reported:running_total",), ()))
        return {error.role: error.worst_ulp for error in found}

    short, long = errors(8), errors(100_000)
    assert long["library"] <= 8 and 10 * short["candidate"] < long["candidate"]


@pytest.mark.slow
@pytest.mark.parametrize("op", ["cross_entropy_grad", "sgd_update", "sgd_epoch", "one_hot", "sample"])
def test_each_kind_of_result_has_an_error_unless_it_is_exact_or_drawn(op):
    point = Point(op, (40, 6, 3), batch=8) if OPERATIONS[op].takes_batch else Point(op, (40, 6))
    found = measure_errors(point, Entry((f"softmaxkit_reference:{op}",), ("NumPy",)))
    assert [error.role for error in found] == ["library", "candidate", "peer"] * (op not in ("one_hot", "sample"))
    assert np.all([0 < error.worst_ulp < 100 for error in found])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["report", "profile"])
def test_the_page_is_about_the_candidate(cli, command):
    choices = "--candidate", "reported:single", "--dtype", "float32", "--shape", "8x10", "64x300", "--out", "page"
    status, output, _ = cli(command, *SMALL, *choices)
    assert status == 0, output
    assert "2/2 64x300" in output
    results, page = load_results(Path("page/results.json")), Path("page/index.html").read_text("utf-8")
    assert [(check.name, check.dtype) for check in results.checks] == [("reported:single", "float32")]
    assert {error.point.shape for error in results.errors_by_size} == {(8, 10), (64, 300)}
    assert "<title>reported:single: every check passed" in page
    assert "Time against size" in page and "Error against size" in page and "Training" not in page


@pytest.mark.slow
def test_a_crash_is_a_failed_check_and_what_came_before_is_kept(cli):
    status, _, errors = cli("report", *SMALL, "--candidate", "reported:crashes_in_float64", "--shape", "8x10")
    results = load_results(Path("build/report/results.json"))
    assert status == 1 and "crashed" in errors
    assert [[failure[:5] for failure in check.failures] for check in results.checks] == [[], ["crash"]]
    assert results.unfinished and [m.point.dtype for m in results.measurements] == ["float32"]
    assert "--dtype" in Path("build/report/index.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with a parent that was killed outright")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_signal_keeps_the_results_and_leaves_no_worker(name):
    words = "profile", *SMALL, "--candidate", "reported:hangs_at_77", "--shape", "8x10", "77x77", "--json", "out.json"
    with subprocess.Popen([sys.executable, "-m", "softmaxkit_reports", *words], stdout=subprocess.DEVNULL) as process:
        while not Path("hanging").exists() and process.poll() is None:
            time.sleep(0.05)
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(getattr(signal, name))
    assert process.returncode == {"SIGTERM": 143, "SIGKILL": -9}[name]
    for _ in range(600):
        if not _is_alive(worker):
            break
        time.sleep(0.05)
    assert not _is_alive(worker)
    results = load_results(Path("out.json"))
    assert results.unfinished and [m.point.shape for m in results.measurements] == [(8, 10)]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_stopped_run_never_replaces_an_earlier_file(results):
    file = Path("results.json")
    file.write_text("earlier")
    keeper = Keeper(results, {file: to_json})
    with pytest.raises(KeyboardInterrupt), keeper.running():
        raise KeyboardInterrupt
    assert file.read_text() == "earlier"
    assert load_results(Path("results.unfinished.json")) == results and results.unfinished

    with keeper.running():
        keeper.save()
    keeper.finish(results)
    assert [path.name for path in Path().glob("results*")] == ["results.json"]
    assert json.loads(file.read_text())["unfinished"] is False
