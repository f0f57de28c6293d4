PYTHON ?= python3
BIN := .venv/bin

.PHONY: report history test test-skipped test-slow test-oldest oldest lint
.PHONY: gpu-check gpu-first-kernel gpu-profile gpu-tests gpu-verify

report: .venv/installed-report
	$(BIN)/softmaxkit report --out build/report

# Evenly spaced commits, from the newest back. Those that have results already are not run again.
COMMITS ?= 12
history: .venv/installed-dev
	$(BIN)/asv run ALL --steps $(COMMITS) --bench history --skip-existing-successful
	$(BIN)/asv publish
	$(BIN)/python asv_bench/draw_history.py .asv/html .asv/html/history.png

# Compiling takes most of the tests' time, so they run side by side. Idle OpenMP threads must then sleep, not spin.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n logical --maxprocesses 4 --dist loadfile -p support.skipped
SKIPPED := build/skipped.json

test: .venv/installed-dev
	$(PYTEST) -m "not slow" --save-skipped=$(SKIPPED)

# What the last `make test` skipped, now with the optional packages.
test-skipped: .venv/installed-ci
	$(PYTEST) -m "not slow" --only-skipped=$(SKIPPED)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

# Every test, on the oldest versions that pyproject.toml allows. On Linux, that torch takes about 6 GB.
OLDEST ?= build/oldest
test-oldest oldest: BIN = $(OLDEST)/bin

test-oldest: oldest
	$(PYTEST)

oldest: | $(OLDEST)/bin/uv
	rm -f $(OLDEST)/floors.txt
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct pyproject.toml \
		$(addprefix --extra=,report dask peers $(if $(filter Linux,$(shell uname)),cu13)) \
		--no-deps --output-file $(OLDEST)/floors.txt
	$(BIN)/uv pip install --python $(BIN)/python --constraints $(OLDEST)/floors.txt --editable ".[test,peers]"

$(OLDEST)/bin/uv:
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install uv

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

# These run from the checkout, offline, with the Python of a machine that has a GPU, numba-cuda, torch and pytest.
# Each part saves its results as they come. The limit is for a part that hangs: three times what the longest should need.
RESULTS ?= build/gpu-check
GPU_SECONDS ?= 900
GPU_PYTHON = PYTHONPATH="$(CURDIR)/kernels:$(CURDIR)/reference:$(CURDIR)/reports" PYTHONUNBUFFERED=1 \
	timeout --signal=INT --kill-after=15 $(GPU_SECONDS) $(UNDER) $(PYTHON)
PYTEST_JOBS = $(shell $(PYTHON) -c "import xdist; print('-n logical --maxprocesses 12')" 2>/dev/null)
LOGGED = 2>&1 | tee "$(RESULTS)/$(@:gpu-%=%).log"

gpu-%: SHELL := bash
gpu-%: .SHELLFLAGS := -o pipefail -c

# The most valuable part comes first: the profile checks each result that it times. The tests then compile most kernels
# side by side, which shortens the verification. The parts take turns, and one's failure does not stop the others.
gpu-check:
	$(MAKE) --jobs=1 --keep-going gpu-profile gpu-tests gpu-verify

gpu-first-kernel:
	mkdir -p "$(RESULTS)"
	$(GPU_PYTHON) -P tests/support/gpu/first_kernel.py $(LOGGED)

# A conftest.py that uses the marker stands for its folder.
gpu-tests: gpu-first-kernel
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(GPU_PYTHON) -m pytest -m gpu -v $(PYTEST_JOBS) \
		--continue-on-collection-errors --junitxml="$(RESULTS)/tests.xml" \
		$$(grep -rl 'mark\.gpu' tests --include='*.py' | sed 's/conftest.py//') $(LOGGED)

gpu-verify: gpu-first-kernel
	$(GPU_PYTHON) -m softmaxkit_reports verify --backend cuda --json "$(RESULTS)/verify.json" $(LOGGED)

gpu-profile: gpu-first-kernel
	$(GPU_PYTHON) -m softmaxkit_reports profile --backend cuda --minutes 4.5 --json "$(RESULTS)/profile.json" $(LOGGED)
