import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from softmaxkit_reports._errors import UsageError
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._page._render import headline_plot, render_page
from softmaxkit_reports._results._records import Accuracy, Check, Point, SizedError, Timing
from softmaxkit_reports._results._storage import load_results, write_files
from softmaxkit_reports._results._verdicts import verdicts

MARKUP = '"><script>alert(1)</script> $\\frac$ {{ 7 * 7 }} &amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def plots(self):
        """The texts in each."""
        return [set(ElementTree.fromstring(base64.b64decode(link.split(",")[1])).itertext()) for link in self.links]


@pytest.mark.slow
def test_the_quick_report_runs_from_end_to_end(cli, tmp_path):
    status, output, _ = cli("report", "--quick", "--peers", "NumPy", "--out", "new/folder")
    assert status == 0, output
    assert sorted(path.name for path in (tmp_path / "new/folder").iterdir()) == ["index.html", "results.json"]

    results = load_results(tmp_path / "new/folder/results.json")
    assert {c.op for c in results.checks} == {m.point.op for m in results.measurements} == set(OPERATIONS)
    assert not [timing for m in results.measurements for timing in m.timings if timing.problem]
    assert results.training.runs[0].accuracy >= 0.95

    page = Page((tmp_path / "new/folder/index.html").read_text("utf-8"))
    assert "every check passed" in page.text
    assert results.machine.cpu in page.text
    assert len(page.links) >= 10
    assert all(link.startswith("data:image/svg+xml") for link in page.links)


@pytest.mark.slow
def test_a_report_is_built_one_operation_at_a_time(cli, refused, tmp_path):
    for op in ("sgd_update", "one_hot"):
        status, *output = cli("report", "--quick", "--no-peers", "--only", op, "--out", ".")
        assert status == 0, output
    results = load_results(tmp_path / "results.json")
    assert [m.point.op for m in results.measurements] == ["one_hot", "sgd_update"]
    assert [check.op for check in results.checks] == ["one_hot"] * 2 + ["sgd_update"] * 2
    assert "another machine, software or sweep" in refused("report", "--full", "--only", "one_hot", "--out", ".")


def test_the_page_explains_its_words_first_and_sets_no_target(results):
    results.skip("float64 was not checked.")
    text = Page(render_page(results)).text.split("every check passed")[-1]
    assert text.index("point") == text.index("point is") and text.index("peer") == text.index("peer is")
    assert "float64 was not checked." in text
    assert not re.search("target|missed", text, re.IGNORECASE)


def test_users_names_stay_text(results):
    results.training = replace(results.training, classes=(MARKUP, "b"), data=MARKUP)
    results.checks.append(Check("softmax", "float32", MARKUP, "usual", 1, 0.0, (MARKUP,)))
    results.accuracy.append(replace(results.accuracy[0], name=MARKUP, role="candidate"))
    results.errors_by_size.append(SizedError(Point("softmax", (4, 5)), MARKUP, "candidate", 3.0, 8.0))
    for i, timing in enumerate([Timing(MARKUP, "candidate", None, problem=MARKUP), Timing(MARKUP, "candidate", 1.0)]):
        results.measurements[i] = replace(results.measurements[i], timings=(*results.measurements[i].timings, timing))
    page = Page(render_page(results))
    assert "script" not in page.tags
    assert page.text.count(MARKUP) >= 8
    assert "a check failed" in page.text
    assert not [text for plot in page.plots for text in plot if "alert" in text]


def test_a_point_that_a_peer_wins_is_shown(results):
    first = results.measurements[0]
    results.measurements[0] = replace(first, timings=(first.timings[0], Timing("JAX", "peer", 5e-4)))
    assert "0.50×" in Page(render_page(results)).text.split("Where a peer wins")[1].split("All 5 points")[0]


def test_many_classes_are_cut_to_the_most_confused(results):
    names = tuple(f"class {i}." for i in range(500))
    results.training = replace(results.training, classes=names, confusion=((3, 3, 9), (498, 499, 2)))
    text = Page(render_page(results)).text
    assert "class 498." in text
    assert "class 250." not in text


def test_the_headline_plot_states_the_mean(results):
    assert "4.0×" in ElementTree.fromstring(headline_plot(results)).itertext()


def test_the_headline_covers_the_update_and_what_has_a_yardstick(results):
    first, second = results.measurements[:2]
    results.measurements = [
        replace(first, point=Point("sgd_update", (10, 10))),
        replace(second, ordinary_seconds=1e-4, yardstick="out="),
        replace(second, point=Point("logsumexp", (10, 10), variant="masked"), ordinary_seconds=1e-4),
    ]
    texts = set(ElementTree.fromstring(headline_plot(results)).itertext())
    assert {"sgd_update", "softmax"} <= texts and "logsumexp" not in texts
    assert "SGD update" in Page(render_page(results)).text


def test_each_dtype_has_its_own_bound(results):
    results.accuracy.append(Accuracy("softmax", "bfloat16", "ordinary", "softmaxkit", "library", 0.5))
    plots = Page(render_page(results)).plots
    assert [text for plot in plots for text in plot if "bound" in text] == ["bound, 8 ULP", "bound, 1 ULP"]


def test_a_machine_that_became_busy_is_said_to_be(results):
    assert not results.warning
    results.measurements[-1] = replace(results.measurements[-1], background_load=0.5)
    assert "using 50% of the processor at 1 of 5 points" in Page(render_page(results)).text
    assert "busy" in headline_plot(results)


def test_the_peak_is_never_below_blas(results):
    assert replace(results.limits[0], peak_flops_per_second={"float32": 1.0}).peak("float32") == 1e11


@pytest.mark.parametrize("lacking", ["checks", "limits", "measurements", "accuracy", "limits measurements accuracy"])
def test_a_stopped_run_gets_a_page_that_claims_no_pass(results, lacking):
    partial = replace(results, unfinished=True, training=None, **{name: [] for name in lacking.split()})
    text = Page(render_page(partial)).text
    assert "stopped early" in text and "every check passed" not in text


@pytest.mark.parametrize("change", [{"accuracy": 0.94}, {"losses": (1.0, 0.51)}])
def test_bad_training_fails_the_report(results, change):
    assert all(verdict.ok for verdict in verdicts(results))
    kernels, reference = results.training.runs
    results.training = replace(results.training, runs=(replace(kernels, **change), reference))
    assert sum(not verdict.ok for verdict in verdicts(results)) == 1


def test_a_failed_write_leaves_the_earlier_files(tmp_path):
    page = tmp_path / "index.html"
    page.write_text("earlier")
    with pytest.raises(UsageError, match="cannot write"):
        write_files({page: "later", page / "results.json": "later"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
