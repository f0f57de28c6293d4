PYTHON ?= python3
BIN := .venv/bin

.PHONY: report test test-slow lint gpu-check gpu-first-kernel gpu-tests gpu-verify gpu-profile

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

# These run from the checkout, offline, with the Python of a machine that has a GPU, numba-cuda, torch and pytest.
# Each part is stopped within 6 minutes, and saves its results as they come.
RESULTS ?= build/gpu-check
GPU_SECONDS ?= 320
GPU_PYTHON = PYTHONPATH="$(CURDIR)/kernels:$(CURDIR)/reference:$(CURDIR)/reports" PYTHONUNBUFFERED=1 \
	timeout --signal=INT --kill-after=15 $(GPU_SECONDS) $(UNDER) $(PYTHON)
PYTEST_JOBS = $(shell $(PYTHON) -c "import xdist; print('-n logical --maxprocesses 12')" 2>/dev/null)
LOGGED = 2>&1 | tee "$(RESULTS)/$(@:gpu-%=%).log"

gpu-%: SHELL := bash
gpu-%: .SHELLFLAGS := -o pipefail -c

# One part's failure does not stop the others. They take turns, so that nothing disturbs the timings.
gpu-check:
	$(MAKE) --jobs=1 --keep-going gpu-tests gpu-verify gpu-profile

gpu-first-kernel:
	mkdir -p "$(RESULTS)"
	$(GPU_PYTHON) -P tests/support/gpu/first_kernel.py $(LOGGED)

gpu-tests: gpu-first-kernel
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(GPU_PYTHON) -m pytest -m gpu -v $(PYTEST_JOBS) \
		--continue-on-collection-errors --junitxml="$(RESULTS)/tests.xml" \
		$$(grep -rlE 'mark\.gpu|\(gpu\b' tests --include='test_*.py') $(LOGGED)

gpu-verify: gpu-first-kernel
	$(GPU_PYTHON) -m softmaxkit_reports verify --backend cuda --json "$(RESULTS)/verify.json" $(LOGGED)

gpu-profile: gpu-first-kernel
	$(GPU_PYTHON) -m softmaxkit_reports profile --backend cuda --minutes 4.5 --json "$(RESULTS)/profile.json" $(LOGGED)
