"""Hold a backend to the GPU's contract."""

import numpy as np

import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_ulp, widen
from support.linear import LINEAR_ULP
from support.losses import exactly, target_and_options
from support.rows import mixed_labels

GPU_ULP = {"float16": 1, "float32": 16, "float64": 16}


@np.errstate(all="ignore")
def check_rows(gpu, x, rng):
    """All five row operations on the matrix `x`."""
    z, labels, limit = widen(x), mixed_labels(rng, x), GPU_ULP[x.dtype.name]
    note = f"on {x.dtype}{list(x.shape)}"
    assert_ulp(gpu.softmax(x), reference.softmax(z), limit, note=f"softmax {note}")
    assert_ulp(gpu.log_softmax(x), reference.log_softmax(z), limit, note=f"log_softmax {note}")
    top = np.where(np.isfinite(x.max(1)), x.max(1), 0)
    assert_ulp(gpu.logsumexp(x), reference.logsumexp(z), limit, scale=top, note=f"logsumexp {note}")
    exact_losses, exact_gradient = reference.cross_entropy_grad(z, labels, reduction="none")
    losses, gradient = gpu.cross_entropy_grad(x, labels, reduction="none")
    assert_ulp(losses, exact_losses, limit, note=f"losses {note}")
    assert_ulp(gradient, exact_gradient, limit, note=f"gradient {note}")


@np.errstate(all="ignore")
def check_row_options(gpu, x, names=("softmax", "log_softmax", "entropy"), **options):
    """The options cost no accuracy: the bound is that of the plain operations."""
    z, limit = widen(x), GPU_ULP[x.dtype.name]
    note = f"on {x.dtype}{list(x.shape)}"
    if "softmax" in names:
        p, log_sum = gpu.softmax(x, return_logsumexp=True, **options)
        exact_p, exact_log_sum = reference.softmax(z, return_logsumexp=True, **options)
        assert_ulp(p, exact_p, limit, note=f"softmax {note}")
        top = np.where(options.get("where", True), z, -np.inf).max(-1) / options.get("temperature", 1)
        assert_ulp(log_sum, exact_log_sum, limit, scale=np.where(np.isfinite(top), top, 0), note=f"logsumexp {note}")
    for name in {"log_softmax", "entropy"}.intersection(names):
        assert_ulp(
            getattr(gpu, name)(x, **options), getattr(reference, name)(z, **options), limit, note=f"{name} {note}"
        )


def check_backward(gpu, x, rng, names=("softmax", "log_softmax"), temperature=1.0):
    """Each entry is held to the size of the terms that it is the sum of."""
    u = rng.normal(size=x.shape).astype(x.dtype)
    for name in names:
        result = getattr(reference, name)(widen(x)).astype(x.dtype)
        p, size = widen(result) if name == "softmax" else np.exp(widen(result)), np.abs(widen(u))
        terms = (
            p * (size + (p * size).sum(-1, keepdims=True))
            if name == "softmax"
            else size + p * size.sum(-1, keepdims=True)
        )
        exact = exactly(getattr(reference, f"{name}_backward"), result, u, temperature=temperature)
        actual = getattr(gpu, f"{name}_backward")(result, u, temperature=temperature)
        assert actual.dtype == x.dtype
        assert_ulp(actual, exact, 4, scale=terms / temperature, note=f"{name}_backward on {x.dtype}{list(x.shape)}")


def special_rows(rng, width, dtype, positions):
    """NaN, +inf and −inf at each position, rows with nothing or one thing unmasked, and an ordinary row last."""
    x = rng.normal(0, 3, (3 * len(positions) + 4, width)).astype(dtype)
    for i, position in enumerate(positions):
        x[3 * i : 3 * i + 3, position] = np.nan, np.inf, -np.inf
    x[-4:-2] = -np.inf
    x[-3, -1] = 1
    x[-2, [0, -1]] = np.inf, np.nan
    return x


def check_loss(gpu, x, names, rng, reduction, **more_options):
    target, options = target_and_options(names, rng, *x.shape, x.dtype)
    options |= more_options
    limit = GPU_ULP[x.dtype.name]
    exact_loss, exact_gradient = exactly(reference.cross_entropy_grad, x, target, reduction=reduction, **options)
    loss, gradient = gpu.cross_entropy_grad(x, target, reduction=reduction, **options)
    assert loss.dtype == gradient.dtype == x.dtype
    assert_ulp(loss, exact_loss, limit, note=f"{names} {x.shape}")
    assert_close(gradient, exact_gradient, limit, note=f"{names} {x.shape}")


def check_gradient(gpu, X, W, b, target, **options):
    exact = exactly(reference.linear_cross_entropy_grad, X, W, b, target, input_grad=True, **options)
    actual = gpu.linear_cross_entropy_grad(X, W, b, target, input_grad=True, **options)
    for name, value, expected in zip(exact._fields, actual, exact, strict=True):
        if expected is None:
            assert value is None
        else:
            assert value.dtype == W.dtype
            assert_close(value, expected, LINEAR_ULP, note=f"{name} with X {X.shape} and W {W.shape}")


def check_epoch(gpu, X, W, b, target, *, velocity=None, **options):
    state = [W, b, *(velocity or ())]
    exact = [None if array is None else widen(array) for array in state]
    placed = gpu.send(tuple(state))
    exact_loss = reference.sgd_epoch(X, *exact[:2], target, velocity=tuple(exact[2:]) or None, **options)
    assert_close(gpu.sgd_epoch(X, *placed[:2], target, velocity=placed[2:] or None, **options), exact_loss, LINEAR_ULP)
    for name, actual, expected in zip(["W", "b", "vW", "vb"], gpu.fetch(placed), exact, strict=False):
        if actual is not None:
            assert_close(actual, expected, 2 * LINEAR_ULP, note=f"{name} with X {X.shape} and W {W.shape}")
