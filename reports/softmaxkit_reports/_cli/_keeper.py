"""Write a run's files, and keep what it has measured if it does not finish."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .._results._records import Results
from .._results._storage import check_writable, to_json, write_files

Writer = Callable[[Results], str]
# Saving along the way takes no more than this share of a run.
_SAVING_SHARE = 0.02


class Keeper:
    """An unfinished run never replaces a file. Where one exists, `results.json` becomes `results.unfinished.json`."""

    def __init__(self, results: Results, files: dict[Path, Writer]) -> None:
        check_writable(*files)
        self._results, self._files, self._next_save = results, files, 0.0
        self._meanwhile = {_unfinished(path) if path.exists() else path: write for path, write in files.items()}

    @contextmanager
    def running(self) -> Iterator[None]:
        self._results.unfinished = True
        try:
            yield
        except BaseException:
            if self._files and (self._results.checks or self._results.measurements):
                self._write_figures()
                _write(self._meanwhile, self._results)
                print(
                    f"softmaxkit: the results so far are in {' and '.join(map(str, self._meanwhile))}", file=sys.stderr
                )
            raise
        self._results.unfinished = False

    def save(self) -> None:
        """For an end that gives no warning, such as SIGKILL."""
        if (start := time.monotonic()) >= self._next_save:
            self._write_figures()
            self._next_save = start + (time.monotonic() - start) / _SAVING_SHARE

    def finish(self, results: Results, others: dict[Path, Writer] | None = None) -> None:
        """`others` are the files that only a finished run has."""
        _write(self._files | (others or {}), results)
        for path in self._files:
            _unfinished(path).unlink(missing_ok=True)

    def _write_figures(self) -> None:
        _write({path: write for path, write in self._meanwhile.items() if write is to_json}, self._results)


def _write(files: dict[Path, Writer], results: Results) -> None:
    write_files({path: write(results) for path, write in files.items()})


def _unfinished(path: Path) -> Path:
    return path.with_name(f"{path.stem}.unfinished{path.suffix}")
