"""Threads and worker processes, under each of Numba's threading layers."""

import os
import sys

import numba
import pytest

from softmaxkit.cpu.runtime._pool import thread_limit
from support.processes import run_function

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or GNU OpenMP")
# Numba's wheels for macOS bring no OpenMP library.
LAYERS = ["workqueue"] if sys.platform == "darwin" else ["omp", pytest.param("workqueue", marks=pytest.mark.slow)]


@pytest.fixture(params=LAYERS)
def run(request):
    """Idle OpenMP threads are made to sleep, so that processor time measures work."""
    environment = {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": 2, "OMP_WAIT_POLICY": "passive"}
    return lambda function, *arguments, **more: run_function(function, *arguments, **environment | more)


def many_threads():
    from concurrent.futures import ThreadPoolExecutor

    from support.workload import work

    # Even the first call, which loads the kernels and starts the pool, is made from several threads at once.
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(18))) == list(range(18))


def test_many_python_threads(run):
    run(many_threads)


def workers():
    import multiprocessing

    import joblib

    from support.workload import work

    work()
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map_async(work, range(3)).get(300) == [0, 1, 2]
    assert joblib.Parallel(n_jobs=2)(joblib.delayed(work)(seed) for seed in range(3)) == [0, 1, 2]
    work()


@pytest.mark.slow
def test_workers_after_the_parent_used_the_kernels(run):
    run(workers)


def fork_before_import():
    import os
    import signal

    import numba
    import numpy as np

    numba.njit(parallel=True)(lambda x: x.sum())(np.ones(10))
    if os.fork() == 0:
        signal.alarm(300)
        from support.workload import work

        os._exit(work())
    assert os.wait()[1] == 0


@pytest.mark.slow
@needs_linux
def test_a_forked_child_that_imports_after_its_parent_started_the_pool(run):
    run(fork_before_import)


def fork_during_calls():
    import os
    import signal
    import threading

    from support.workload import work

    def keep_working():
        while not done.is_set():
            work()

    work()
    done = threading.Event()
    thread = threading.Thread(target=keep_working, daemon=True)
    thread.start()
    for _ in range(4):
        if os.fork() == 0:
            signal.alarm(300)
            os._exit(work())
        assert os.wait()[1] == 0
    done.set()
    thread.join()


@needs_fork
def test_a_fork_while_another_thread_is_in_a_kernel(run):
    # OpenBLAS's own pool, which the check uses, can deadlock in such a fork.
    run(fork_during_calls, OPENBLAS_NUM_THREADS=1)


def fork_during_a_compile():
    import os
    import signal
    import threading

    import numpy as np
    from numba.core import event

    import softmaxkit

    class Signal(event.Listener):
        def on_start(self, event):
            compiling.set()

        on_end = on_start

    compiling, x = threading.Event(), np.zeros(2, np.float32)
    event.register("numba:run_pass", Signal())
    threading.Thread(target=softmaxkit.logsumexp, args=(x,)).start()
    assert compiling.wait(300)
    if os.fork() == 0:
        signal.alarm(300)
        os._exit(softmaxkit.softmax(x).tolist() != [0.5, 0.5])
    assert os.wait()[1] == 0


@pytest.mark.slow
@needs_fork
def test_a_fork_while_another_thread_compiles(tmp_path):
    run_function(fork_during_a_compile, NUMBA_CACHE_DIR=tmp_path)


def more_threads_than_two():
    import numpy as np
    from scipy import sparse

    from support.linear import check_epoch, check_gradient, check_predictions, linear_problem
    from support.rows import check_row_operations, hard_rows, mixed_labels

    rng = np.random.default_rng(0)
    for shape in [(100_003, 3), (1001, 301), (3, 200_003), (9, 100_003)]:
        x = hard_rows("confident", rng, shape, np.float32)
        check_row_operations(x, mixed_labels(rng, x))
    for shape in [(3001, 200, 10), (5, 3000, 300), (901, 100, 300)]:
        X, W, b = linear_problem(rng, *shape, np.float32)
        labels = rng.integers(len(W), size=len(X))
        for features in (X, sparse.csr_array(X)):
            check_predictions(features, W, b)
            check_gradient(features, W, b, labels)
            check_epoch(features, W, b, labels, lr=0.01, batch_size=len(X) // 2 + 1, l2=0.25, momentum=0.5)


@pytest.mark.slow
def test_an_odd_count_of_threads_gives_right_results():
    run_function(more_threads_than_two, NUMBA_NUM_THREADS=7, OMP_WAIT_POLICY="passive")


def share_of_other_threads():
    import time

    import numba
    import numpy as np

    import softmaxkit

    def share(call):
        call()
        own, everyone = time.thread_time(), time.process_time()
        for _ in range(10):
            call()
        return 1 - (time.thread_time() - own) / (time.process_time() - everyone)

    x, labels = np.ones((8000, 1000), np.float32), np.zeros(8000, int)
    calls = [
        lambda: softmaxkit.softmax(x, out=x),
        lambda: softmaxkit.linear_cross_entropy_grad(x, x[:10], None, labels),
        lambda: softmaxkit.linear_cross_entropy_grad(x[:1000], x[:500], None, labels[:1000]),
    ]
    assert min(map(share, calls)) > 0.2
    numba.set_num_threads(1)
    assert max(map(share, calls)) < 0.05


def test_numbas_thread_count_is_honoured(run):
    run(share_of_other_threads, OPENBLAS_THREAD_TIMEOUT=4)


@pytest.mark.parametrize(
    ("openmp", "own", "expected"),
    [("1", None, 1), (" 3,2", None, 3), ("99", None, 8), ("1", "8", 8), *((bad, None, 8) for bad in ("", "0", "x"))],
)
def test_the_variables_that_limit_threads(openmp, own, expected, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": openmp} | ({"NUMBA_NUM_THREADS": own} if own else {}))
    assert thread_limit.__wrapped__() == expected


def threads_started_on_eight_cores():
    import os

    os.sched_getaffinity = lambda process: range(8)
    import numba

    from support.workload import work

    work()
    print(len(os.listdir("/proc/self/task")), numba.get_num_threads())


@needs_linux
@pytest.mark.parametrize("count", [1, 3])
def test_no_more_threads_start_than_omp_num_threads(count):
    environment = {"NUMBA_NUM_THREADS": None, "NUMBA_THREADING_LAYER": "omp", "OPENBLAS_NUM_THREADS": 1}
    output = run_function(threads_started_on_eight_cores, OMP_NUM_THREADS=count, **environment)
    assert output.split() == [str(count), "8"]


def progress_during_calls():
    import sys
    import threading
    import time

    import numpy as np

    import softmaxkit

    def tick():
        while True:
            ticks.append(None)
            time.sleep(1e-4)

    x, labels, ticks = np.ones((4000, 1000), np.float32), np.zeros(4000, int), []
    W = np.zeros((10, 1000), np.float32)
    # No thread is ever made to hand over the GIL, so a tick shows that a call let go of it.
    sys.setswitchinterval(1000)
    threading.Thread(target=tick, daemon=True).start()
    for call in [
        lambda: softmaxkit.softmax(x, out=x),
        lambda: softmaxkit.cross_entropy_grad(x, labels, out=x),
        lambda: softmaxkit.sgd_update(x, x, lr=0.1),
        lambda: softmaxkit.linear_cross_entropy_grad(x, W, None, labels),
        lambda: softmaxkit.sgd_epoch(x, W, None, labels, lr=0.1),
    ]:
        call()
        before, calls = len(ticks), 0
        while len(ticks) < before + 5:
            call()
            calls += 1
            assert calls < 2000


def test_kernels_release_the_gil():
    run_function(progress_during_calls, NUMBA_NUM_THREADS=1)


def beside_another_user_of_openmp():
    import ctypes
    import os
    import signal

    openmp = ctypes.CDLL("libgomp.so.1")
    openmp.omp_set_num_threads(3)
    from support.workload import work

    work()
    assert (openmp.omp_get_max_threads(), openmp.omp_get_max_active_levels()) == (3, 1)
    if os.fork() == 0:
        signal.alarm(60)
        ran = []
        openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ran.append), None, 2, 0)
        os._exit(len(ran) != 2)
    assert os.wait()[1] == 0
    work()


@needs_linux
def test_another_user_of_openmp_keeps_its_settings_and_can_run_in_a_forked_child():
    run_function(beside_another_user_of_openmp, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=2)
