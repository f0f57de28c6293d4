import pytest

from softmaxkit_reports._cli._main import main
from softmaxkit_reports._results._records import (
    Accuracy,
    Check,
    Limits,
    Machine,
    Measurement,
    Point,
    Results,
    Run,
    Timing,
    Training,
)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder. Returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Check that a call is refused in one line, and return that line."""

    def run(*words):
        status, _, errors = cli(*words)
        assert status == 2
        assert len(errors.splitlines()) == 1
        return errors

    return run


@pytest.fixture
def results():
    """A small made-up run: five points at which the library is 1, 2, 4, 8 and 16 times as fast as JAX."""
    measurements = [
        Measurement(
            Point("softmax", (1_000, 10**i + 1)),
            threads=2,
            bytes=8_000 * 10**i,
            flops=0,
            timings=(
                Timing("softmaxkit", "library", 1e-3, 0.02, extra_bytes=0),
                Timing("NumPy", "peer", 0.1),
                Timing("JAX", "peer", 1e-3 * 2**i),
            ),
            limit_seconds=5e-4,
            limit="copy",
        )
        for i in range(5)
    ]
    runs = (Run("softmaxkit", "library", (1.0, 0.5), 1e-3, 0.96), Run("reference", "reference", (1.0, 0.5), 0.1, 0.96))
    return Results(
        "report",
        "2026-01-01T00:00:00+00:00",
        Machine("A processor", 2, "generic", "Linux x86_64", "", {"softmaxkit": "0.1.0", "numba": "0.63"}),
        [Check("softmax", "float32", "softmaxkit", "strict", 100, 4.0, ())],
        [Limits(2, (2**15, 2**29), (1e11, 2e10), (1e11, 3e10), {"float32": 1e11, "float64": 5e10}, "a BLAS")],
        measurements,
        [Accuracy("softmax", "float32", "ordinary", "softmaxkit", "library", 3.0)],
        Training("data.npz", 100, 25, 4, ("a", "b"), 32, 0.1, 0.95, runs, ((0, 0, 12), (0, 1, 1), (1, 1, 12))),
    )
