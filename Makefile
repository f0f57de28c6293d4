PYTHON ?= python3
BIN := .venv/bin

.PHONY: report test test-slow lint gpu-check

report: .venv/installed-report
	$(BIN)/softmaxkit report --out build/report

# Compiling takes most of the tests' time, so they run side by side. Idle OpenMP threads must then sleep, not spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n logical --maxprocesses 4 --dist loadfile

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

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

# Runs from the checkout, offline, with the Python of a machine that has a GPU, numba-cuda, torch and pytest.
RESULTS ?= build/gpu-check
PYTEST_JOBS = $(shell $(PYTHON) -c "import xdist; print('-n logical --maxprocesses 12')" 2>/dev/null)

gpu-check: export PYTHONPATH := $(CURDIR)/kernels:$(CURDIR)/reference:$(CURDIR)/reports
gpu-check:
	$(PYTHON) -c "from softmaxkit.api import to_device; to_device([0])"
	mkdir -p "$(RESULTS)"
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTHON) -m pytest -m gpu -q \
		$(PYTEST_JOBS) --junitxml="$(RESULTS)/tests.xml" $$(grep -rlE 'mark\.gpu|\(gpu\b' tests --include='test_*.py')
	$(PYTHON) -m softmaxkit_reports verify --backend cuda --json "$(RESULTS)/verify.json"
	$(PYTHON) -m softmaxkit_reports profile --backend cuda --json "$(RESULTS)/profile.json"
