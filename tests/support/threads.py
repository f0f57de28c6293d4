"""Run kernels on the calling thread alone."""

from contextlib import contextmanager

import numba


@contextmanager
def one_thread():
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(threads)
