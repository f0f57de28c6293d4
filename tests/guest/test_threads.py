"""Threads and worker processes, under each of Numba's threading layers."""

import pytest

from support.processes import run_function


@pytest.fixture(params=["omp", "workqueue"])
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
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map_async(work, range(3)).get(300) == [0, 1, 2]
    assert joblib.Parallel(n_jobs=2)(joblib.delayed(work)(seed) for seed in range(3)) == [0, 1, 2]
    work()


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


def test_a_fork_while_another_thread_is_in_a_kernel(run):
    # OpenBLAS's own pool, which the check uses, can deadlock in such a fork.
    run(fork_during_calls, OPENBLAS_NUM_THREADS=1)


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


def test_an_odd_count_of_threads_gives_right_results():
    run_function(more_threads_than_two, NUMBA_NUM_THREADS=7, OMP_WAIT_POLICY="passive")


def share_of_other_threads(limit):
    import time

    import numba
    import numpy as np

    import softmaxkit

    if limit:
        numba.set_num_threads(limit)
    x, labels = np.ones((8000, 1000), np.float32), np.zeros(8000, int)
    for call in [
        lambda: softmaxkit.softmax(x, out=x),
        lambda: softmaxkit.linear_cross_entropy_grad(x, x[:10], None, labels),
        lambda: softmaxkit.linear_cross_entropy_grad(x[:1000], x[:500], None, labels[:1000]),
    ]:
        call()
        own, everyone = time.thread_time(), time.process_time()
        for _ in range(10):
            call()
        print(1 - (time.thread_time() - own) / (time.process_time() - everyone))


@pytest.mark.parametrize(("variable", "limit"), [(2, None), (2, 1), (1, None)])
def test_thread_counts_are_honoured(variable, limit, run):
    output = run(share_of_other_threads, limit, NUMBA_NUM_THREADS=variable, OPENBLAS_THREAD_TIMEOUT=4)
    shares = [float(line) for line in output.split()]
    assert min(shares) > 0.2 if (limit or variable) > 1 else max(shares) < 0.05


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


def beside_torch():
    import torch

    from support.workload import work

    torch.set_num_threads(1)
    torch.ones(10**6).sum()
    work()
    assert torch.get_num_threads() == 1


def test_torchs_thread_count_is_left_alone():
    pytest.importorskip("torch")
    run_function(beside_torch, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=2)
