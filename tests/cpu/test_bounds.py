"""No kernel reads or writes past either end of an array: here, doing so would hit a forbidden page."""

from support.processes import run_function


def between_guard_pages(family):
    import ctypes
    import itertools
    import mmap

    import numpy as np
    from scipy import sparse

    import softmaxkit

    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def guarded(array):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
        for start in (0, size + mmap.PAGESIZE):
            assert protect(memory.ctypes.data + start, mmap.PAGESIZE, 0) == 0
        moved = np.ndarray(array.shape, array.dtype, memory, mmap.PAGESIZE + (size - array.nbytes) * at_the_end)
        moved[...] = array
        return moved

    def ones(*shape):
        return guarded(np.ones(shape, dtype))

    def rows():
        x = ones(n_rows, n_classes)
        for axis in (0, 1):
            softmaxkit.softmax(x, axis, out=x)
            softmaxkit.log_softmax(x, axis, out=x)
            softmaxkit.logsumexp(x, axis)
        for target, smoothing in [(labels, 0), (labels, 0.1), (ones(n_rows, n_classes), 0)]:
            softmaxkit.cross_entropy(x, target, label_smoothing=smoothing, **weights)
            softmaxkit.cross_entropy_grad(x, target, out=x, label_smoothing=smoothing, **weights)
        softmaxkit.sgd_update(x, ones(*x.shape), lr=0.1, momentum=0.5, velocity=ones(*x.shape))
        softmaxkit.one_hot(guarded(labels.clip(0)), n_classes)

    def linear():
        for n_features in (1, 5, 19):
            dense = ones(n_rows, n_features)
            csr = sparse.csr_array(dense)
            csr.data, csr.indices, csr.indptr = map(guarded, (csr.data, csr.indices, csr.indptr))
            for X, target in itertools.product(
                [dense, guarded(dense.astype(np.uint8)), csr], [labels, ones(n_rows, n_classes)]
            ):
                W, b, order = ones(n_classes, n_features), ones(n_classes), guarded(np.arange(n_rows))
                softmaxkit.predict(X, W, b)
                softmaxkit.predict_proba(X, W, b)
                softmaxkit.linear_scores(X, W, b)
                if n_classes == 1:
                    continue
                softmaxkit.linear_cross_entropy_grad(X, W, b, target, input_grad=True, **weights)
                for batch_size in (1, 7):
                    softmaxkit.sgd_epoch(X, W, b, target, lr=0.01, batch_size=batch_size, order=order, **weights)

    dtypes = [np.float32, np.float64] if family == "rows" else [np.float32]
    widths = [*range(1, 20), 31, 33, 47, 49, 100, 2049] if family == "rows" else [1, 2, 3, 10, 17, 33, 131]
    for at_the_end, dtype, n_rows, n_classes in itertools.product([True, False], dtypes, [1, 9, 32, 35], widths):  # noqa: B007
        labels = guarded(np.where(np.arange(n_rows) % 4 == 2, -100, n_classes - 1))
        weights = {"weight": ones(n_classes), "sample_weight": ones(n_rows)}
        rows() if family == "rows" else linear()


def test_row_operations():
    run_function(between_guard_pages, "rows")


def test_linear_functions():
    run_function(between_guard_pages, "linear")
