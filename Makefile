PYTHON ?= python3
BIN := .venv/bin

.PHONY: report test lint gpu-check

report: .venv/installed-report
	$(BIN)/softmaxkit report --out build/report

test: .venv/installed-dev
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One stamp for each extra, renewed when the dependencies change.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
