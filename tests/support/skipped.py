"""A pytest plugin that notes which tests skipped, so that a later run with more packages can take just those."""

import json
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--save-skipped", type=Path, metavar="FILE", help="list the tests that skip in this file")
    parser.addoption("--only-skipped", type=Path, metavar="FILE", help="run only the tests that this file lists")


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--save-skipped"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(sorted({report.nodeid for report in terminalreporter.stats.get("skipped", [])})))


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("--only-skipped"):
        skipped = set(json.loads(path.read_text()))
        # A module that skips as a whole is listed in place of its tests.
        items[:] = [item for item in items if any(node.nodeid in skipped for node in item.listchain())]
