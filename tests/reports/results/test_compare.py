import json
from dataclasses import replace
from pathlib import Path

import pytest

from softmaxkit_reports._results._records import Timing
from softmaxkit_reports._results._storage import load_results, to_json


@pytest.fixture
def edited(results, tmp_path):
    """Write old.json, and a new.json that a function has edited. Returns the command's arguments."""

    def write(edit):
        document = json.loads(to_json(results))
        (tmp_path / "old.json").write_text(json.dumps(document))
        edit(document)
        (tmp_path / "new.json").write_text(json.dumps(document))
        return "compare", "old.json", "new.json"

    return write


def scale_times(factor, points=slice(None), contenders=slice(1)):
    def edit(document):
        for measurement in document["measurements"][points]:
            for timing in measurement["timings"][contenders]:
                timing["seconds"] *= factor

    return edit


def library(document):
    return document["measurements"][0]["timings"][0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda document: None,
        scale_times(1.2, slice(1)),
        scale_times(1.08),
        scale_times(0.3),
        scale_times(3, contenders=slice(1, None)),
        lambda document: document["measurements"].reverse(),
        lambda document: library(document).update(seconds=1.4e-3, spread=0.3),
        lambda document: document["checks"][0].update(worst_ulp=4.4),
        lambda document: document.update(added_later=[1]),
    ],
)
def test_noise_and_gains_pass(cli, edited, edit):
    status, output, errors = cli(*edited(edit))
    assert (status, "REGRESSION" in output, "machines differ" in errors) == (0, False, False)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (scale_times(1.5, slice(2, 3)), "softmax 1000x101 float32, 2 threads: 1.00 ms -> 1.50 ms"),
        (scale_times(1.2), "softmax, mean of 5 points, 1.20× slower"),
        (scale_times(2, contenders=slice(None)), "2.00× slower"),
        (lambda document: library(document).update(seconds=2e-3, spread=5), "2.00× slower"),
        (lambda document: library(document).update(seconds=None, problem="wrong result"), "wrong result"),
        (lambda document: document["checks"][0].update(worst_ulp=7), "4.0 -> 7.0 ULP"),
        (lambda document: document["checks"][0].update(failures=["shift: overflow"]), "shift: overflow"),
        (lambda document: document["accuracy"][0].update(worst_ulp=60), "loss of accuracy"),
        (lambda document: document["training"]["runs"][0].update(accuracy=0.9), "96.0% -> 90.0%"),
    ],
)
def test_regressions_fail(cli, edited, edit, words):
    status, output, _ = cli(*edited(edit))
    assert status == 1
    assert words in output


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda document: document["machine"].update(cpu="Another"), "machines differ"),
        (lambda document: document["machine"].update(cores=64), "cores 2 -> 64"),
        (lambda document: document["machine"]["versions"].update(numba="1.0"), "numba 0.63 -> 1.0"),
        (lambda document: document["limits"][0].update(background_load=0.6), "60% of the processor"),
        (lambda document: document.update(unfinished=True), "stopped early"),
        (lambda document: document["measurements"].pop(), "lacks 1 of"),
        (scale_times(2, contenders=slice(1, None)), "busy"),
    ],
)
def test_warnings(cli, edited, edit, words):
    status, _, errors = cli(*edited(edit))
    assert status == 0
    assert words in errors


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda document: document.clear(), "not a softmaxkit results file"),
        (lambda document: document.update(format_version=2), "format version 2"),
        (lambda document: document.pop("machine"), "has no 'machine'"),
        (lambda document: document.update(measurements=3), "results.measurements is 3"),
        (lambda document: library(document).update(seconds="fast"), "measurements[0].timings[0].seconds"),
        (lambda document: library(document).update(seconds=float("nan")), "seconds is NaN"),
        (lambda document: library(document).update(seconds=-1), "seconds is -1"),
        (lambda document: document.update(measurements=[], checks=[], accuracy=[], training=None), "in common"),
    ],
)
def test_unusable_files_are_refused(refused, edited, edit, words):
    assert words in refused(*edited(edit))


@pytest.mark.parametrize("content", [b"", b'{"format": "softmaxkit-res', b"\xff\x00PK", b"[]", b"[" * 100_000], ids=len)
def test_other_files_are_refused(refused, tmp_path, content):
    (tmp_path / "other.json").write_bytes(content)
    assert "other.json" in refused("compare", "other.json", "other.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_survive_the_file(results, tmp_path, encoding):
    (tmp_path / "results.json").write_text(to_json(results), encoding)
    assert load_results(tmp_path / "results.json") == results


def test_a_version_1_file_still_opens(results):
    assert load_results(Path(__file__).with_name("results_v1.json")) == results


def test_a_published_version_1_file_loses_nothing():
    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    file = Path(__file__).with_name("results_v1_published.json")
    assert within(json.loads(file.read_text()), json.loads(to_json(load_results(file))))


def test_several_candidates_are_compared_by_name(cli, results, tmp_path):
    first = results.measurements[0]
    for file, times in (("old.json", {"a:f": 1.0, "a:g": 5.0}), ("new.json", {"a:g": 5.0, "a:f": 2.0})):
        candidates = (Timing(name, "candidate", seconds) for name, seconds in times.items())
        results.measurements[0] = replace(first, timings=(*first.timings, *candidates))
        (tmp_path / file).write_text(to_json(results))
    status, output, _ = cli("compare", "old.json", "new.json")
    assert (status, output.count("REGRESSION: a:f softmax"), "a:g" in output) == (1, 1, False)
