"""The contract holds on narrower vector units, with and without fused multiply-add."""

import pytest
from llvmlite import binding

from softmaxkit.cpu._tuning import PROCESSORS
from support.processes import run_function

TARGETS = {"generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}}
if binding.get_host_cpu_features().get("avx2"):
    TARGETS["AVX2"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


def meet_the_contract(dtype):
    import numpy as np
    from scipy import sparse

    from softmaxkit.cpu import _instruction_set
    from support.linear import check_epoch, check_gradient, check_predictions, linear_problem
    from support.rows import NARROW, check_row_operations, mixed_labels, mixed_rows

    rng = np.random.default_rng(0)
    for width in [*NARROW, 49, 100, 1025, 9001]:
        x = mixed_rows(rng, 7 if width < 1000 else 1, width, dtype)
        x[3, 0], x[4, -1], x[5] = np.nan, np.inf, -np.inf
        check_row_operations(x, mixed_labels(rng, x))
    for shape in [(21, 19, 3), (67, 33, 10), (1001, 130, 21)] if dtype == "float32" else []:
        X, W, b = linear_problem(rng, *shape, dtype)
        labels = rng.integers(len(W), size=len(X))
        check_predictions(X, W, b)
        check_gradient(X, W, b, labels)
        check_gradient(sparse.csr_array(X), W, b, labels, input_grad=False)
        check_epoch(X, W, b, labels, lr=0.02, batch_size=len(X) // 20)
    print(_instruction_set.VECTOR_BYTES)


def fused_operations_and_halves():
    import ml_dtypes
    import numpy as np

    import softmaxkit
    import softmaxkit_reference as reference

    def check(name, x, *others, tolerance=1e-5, **options):
        actual, exact = (
            getattr(softmaxkit, name)(x, *others, **options),
            getattr(reference, name)(x.astype(float), *others, **options),
        )
        for got, wanted in zip(actual, exact, strict=True) if name.endswith("grad") else [(actual, exact)]:
            np.testing.assert_allclose(
                got.astype(float), wanted, tolerance, 1e-6, err_msg=f"{name} {x.shape} {x.dtype}"
            )

    rng = np.random.default_rng(0)
    for width in (3, 101):
        (x, other), labels = rng.normal(0, 2, (2, 21, width)).astype(np.float32), rng.integers(width, size=21)
        check("entropy", x, temperature=0.5, where=other > 0)
        check("softmax_backward", softmaxkit.softmax(x), other)
        check("cross_entropy_grad", x, labels, softcap=3.0, z_loss=0.25)
        check("kl_divergence_grad", x, other)
        check("sample", x, 0, top_k=20, top_p=0.9)
        for dtype in (np.float16, ml_dtypes.bfloat16):
            check("softmax", x.astype(dtype), tolerance=float(ml_dtypes.finfo(dtype).eps))


def digest_as_on(maker):
    import hashlib

    import numpy as np

    import softmaxkit
    from softmaxkit.cpu import _tuning

    _tuning.PROCESSOR, rng, digest = _tuning.PROCESSORS[maker], np.random.default_rng(0), hashlib.sha256()
    streamed = max(row.streamed_bytes for row in _tuning.PROCESSORS.values()) // 4
    for n_classes in (100, 1500, 3000, 20_000):
        x = rng.standard_normal((streamed // n_classes + 1, n_classes), np.float32)
        for rows, out in ((x[:50], None), (x, np.empty_like(x))):
            digest.update(softmaxkit.softmax(rows, out=out))
            digest.update(softmaxkit.cross_entropy_grad(rows, np.arange(len(rows)) % n_classes, out=out)[1])
    print(digest.hexdigest())


@pytest.mark.slow
def test_every_makers_tuning_gives_the_same_bits():
    assert len({run_function(digest_as_on, maker) for maker in PROCESSORS}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_fused_operations_and_halves(target):
    run_function(fused_operations_and_halves, **TARGETS[target])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", TARGETS)
def test_target(target, dtype):
    vector_bytes = int(run_function(meet_the_contract, dtype, **TARGETS[target]))
    assert vector_bytes == {"generic": 16, "AVX2": 32}[target]
