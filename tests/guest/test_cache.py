"""What gets compiled, where it is kept, and that it is never stale."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import PACKAGE, run_function, run_python

pytestmark = pytest.mark.slow
needs_permissions = pytest.mark.skipif(sys.platform != "linux", reason="makes folders read-only as Linux does")


def first_calls(*dtypes):
    """Print log(2) as each dtype's logsumexp gives it, then whether anything was compiled."""
    import numpy as np
    from numba.core import event

    with event.install_recorder("numba:run_pass") as passes:
        import softmaxkit

        for dtype in dtypes:
            print(f"{softmaxkit.logsumexp(np.zeros(2, dtype)):.4f}")
    print("compiled" if passes.buffer else "loaded")


@pytest.fixture
def install(tmp_path):
    """A private copy of the package, with a cold cache."""
    shutil.copytree(PACKAGE, tmp_path / "softmaxkit", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def run_in(install, *dtypes, **options):
    defaults = {"source_root": install, "NUMBA_CACHE_DIR": None, "HOME": install / "home", "XDG_CACHE_HOME": None}
    return run_function(first_calls, *dtypes, **defaults | options).split()


def run_read_only(install, *dtypes):
    paths = [install, *install.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Permissions bind root only once it gives up its right to override them.
    launcher = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    try:
        output = run_in(install, *dtypes, launcher=launcher)
        assert set(install.rglob("*")) == set(paths[1:])
        return output
    finally:
        for path in paths:
            path.chmod(0o755)


def test_only_what_is_called_is_compiled_and_only_once_unless_damaged(install):
    assert run_in(install) == ["loaded"]
    assert run_in(install, "float32") == ["0.6931", "compiled"]
    assert run_in(install, "float32") == ["0.6931", "loaded"]

    # One formula, and the driver that runs it.
    cached, _ = install.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:4096] + bytes(4096) + cached.read_bytes()[8192:])
    assert run_in(install, "float32") == ["0.6931", "compiled"]


def test_an_edit_of_a_helper_never_runs_old_code(install):
    assert run_in(install, "float32") == ["0.6931", "compiled"]
    # The kernel's own file stays as it was, and that is all that Numba's cache looks at.
    helper = install / "softmaxkit/cpu/simd/_elementary.py"
    helper.write_text(helper.read_text("utf-8") + "\n\ndef log1p(x):\n    return x * 5\n", "utf-8")
    assert run_in(install, "float32") == ["5.0000", "compiled"]


def test_a_zipped_program_caches(install):
    archive = shutil.make_archive(install / "program", "zip", install, "softmaxkit")
    assert run_in(install, "float32", source_root=archive) == ["0.6931", "compiled"]
    assert run_in(install, "float32", source_root=archive) == ["0.6931", "loaded"]


@needs_permissions
def test_a_read_only_install_uses_the_cache_that_it_was_built_with_and_compiles_the_rest(install):
    run_in(install, "float32")
    assert run_read_only(install, "float32") == ["0.6931", "loaded"]
    assert run_read_only(install, "float64") == ["0.6931", "compiled"]


def test_several_processes_compiling_at_once(install):
    orders = [("float32", "float64"), ("float64", "float32")]
    with ThreadPoolExecutor(len(orders)) as pool:
        outputs = list(pool.map(lambda dtypes: run_in(install, *dtypes), orders))
    assert [output[:2] for output in outputs] == [["0.6931", "0.6931"]] * len(orders)
    assert run_in(install, "float32", "float64") == ["0.6931", "0.6931", "loaded"]


CACHED_CALLER = """
import numba, numpy as np, softmaxkit

@numba.njit(cache=True)
def first(x):
    return softmaxkit.softmax(x)[0, 0]

print(f"{first(np.zeros((20, 2), np.float32)):.4f}", len(first.stats.cache_hits))
"""


def test_users_may_cache_their_own_callers(tmp_path):
    script = tmp_path / "caller.py"
    script.write_text(CACHED_CALLER)
    assert [run_python(script).split() for _ in range(2)] == [["0.5000", "0"], ["0.5000", "1"]]


def calls_after_warmup():
    import numpy as np
    from numba.core import event

    import softmaxkit

    softmaxkit.warmup()
    # This event also covers loading from the cache.
    with event.install_recorder("numba:compiler_lock") as compiles:
        for dtype in (np.float32, np.float64):
            for n_rows, width in [(1, 3), (40, 10), (3000, 10), (3000, 300)]:
                x, labels, W = np.ones((n_rows, width), dtype), np.zeros(n_rows, int), np.ones((width, width), dtype)
                for function in (softmaxkit.softmax, softmaxkit.log_softmax, softmaxkit.logsumexp):
                    function(x)
                for function in (softmaxkit.cross_entropy, softmaxkit.cross_entropy_grad):
                    function(x, labels)
                for function in (softmaxkit.linear_scores, softmaxkit.predict, softmaxkit.predict_proba):
                    function(x, W, W[0])
                softmaxkit.linear_cross_entropy(x, W, W[0], labels)
                softmaxkit.sgd_update(W, softmaxkit.linear_cross_entropy_grad(x, W, W[0], labels).dW, lr=0.1)
                softmaxkit.sgd_epoch(x, W, None, labels, lr=0.1, batch_size=32)
                assert not compiles.buffer, (dtype, n_rows, width)
            long_row = np.ones((1, 200_000), dtype)
            softmaxkit.softmax(long_row)
            softmaxkit.cross_entropy_grad(long_row, [0], label_smoothing=0.1)
            large_model = np.ones((2000, 600), dtype)
            softmaxkit.linear_cross_entropy_grad(large_model[:40], large_model, None, np.zeros(40, int))
            assert not compiles.buffer, dtype


def test_warmup_leaves_nothing_to_compile_for_ordinary_calls():
    run_function(calls_after_warmup)


def everything_without_the_compiler():
    import numba
    import numpy as np

    import softmaxkit
    from support.workload import work

    @numba.njit
    def halves(x):
        return softmaxkit.softmax(x)

    work()
    assert halves(np.zeros(2, np.float32)).tolist() == [0.5, 0.5]
    X, y = np.float32([[0, 1], [1, 0]] * 20), np.array([0, 1] * 20)
    assert softmaxkit.sample(X, top_k=1).tolist() == (1 - y).tolist()
    for estimator in (softmaxkit.SoftmaxRegression(), softmaxkit.SoftmaxSGD()):
        assert estimator.fit(X, y).score(X, y) == 1
    assert numba.config.DISABLE_JIT
    assert not hasattr(halves, "py_func")


def test_numba_disable_jit_with_a_cold_cache(tmp_path):
    run_function(everything_without_the_compiler, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path)
