"""Benchmarks for asv. They use the public interface and their own data only, so that they run on any commit."""

import os
from pathlib import Path

# Commits take turns in one environment. With a cache for each, none can run code that another compiled.
if "ASV_COMMIT" in os.environ and "ASV_ENV_DIR" in os.environ:
    os.environ["NUMBA_CACHE_DIR"] = str(Path(os.environ["ASV_ENV_DIR"], "numba-cache", os.environ["ASV_COMMIT"]))
