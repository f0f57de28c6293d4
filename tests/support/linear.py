"""Problems for the linear functions, and their comparison with the reference."""

import numpy as np

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_ulp, largest, widen
from support.losses import exactly

# In ULP of a result's largest entry. The rounding of the products sets it.
LINEAR_ULP = 48


def linear_problem(rng, n_rows, n_features, n_classes, dtype):
    """X, W and b whose scores are of order 1."""
    X = rng.normal(size=(n_rows, n_features))
    W = rng.normal(size=(n_classes, n_features)) / np.sqrt(max(n_features, 1))
    return X.astype(dtype), W.astype(dtype), rng.normal(size=n_classes).astype(dtype)


def check_predictions(X, W, b):
    scores = exactly(reference.linear_scores, X, W, b)
    note = f"with X {X.shape} and W {W.shape}"
    linear = softmaxkit.linear_scores(X, W, b), scores
    scores = np.hstack([0 * scores, scores]) if len(W) == 1 else scores
    for actual, exact in [linear, (softmaxkit.predict_proba(X, W, b), reference.softmax(scores))]:
        assert type(actual) is np.ndarray
        assert actual.dtype == W.dtype
        assert_close(actual, exact, LINEAR_ULP, note=note)
    # Rounding may decide a near tie either way, so compare the winners' scores.
    predicted = softmaxkit.predict(X, W, b)
    assert predicted.dtype == np.int64
    assert (predicted >= 0).all()
    assert_close(scores[np.arange(len(scores)), predicted].astype(W.dtype), scores.max(1), LINEAR_ULP, note=note)


def check_gradient(X, W, b, target, *, input_grad=True, **options):
    exact = exactly(reference.linear_cross_entropy_grad, X, W, b, target, input_grad=input_grad, **options)
    actual = softmaxkit.linear_cross_entropy_grad(X, W, b, target, input_grad=input_grad, **options)
    note = f"with X {X.shape} and W {W.shape}"
    assert actual._fields == exact._fields
    for name, value, expected in zip(exact._fields, actual, exact, strict=True):
        if expected is None:
            assert value is None
        else:
            assert value.dtype == W.dtype
            # db is one more column of dW, and its few entries may all cancel.
            beside = [expected, exact.dW] if name == "db" else [expected]
            assert_ulp(value, expected, LINEAR_ULP, scale=max(map(largest, beside)), note=f"{name} {note}")
    assert_close(softmaxkit.linear_cross_entropy(X, W, b, target, **options), exact.loss, LINEAR_ULP, note=note)


def check_epoch(X, W, b, target, *, velocity=None, **options):
    """Run one epoch in place, beside the reference on widened copies."""

    def widened(arrays):
        return [None if array is None else widen(array) for array in arrays]

    state = [W, b, *(velocity or ())]
    exact = widened(state)
    exact_loss = reference.sgd_epoch(X, *exact[:2], target, velocity=tuple(exact[2:]) or None, **options)
    loss = softmaxkit.sgd_epoch(X, W, b, target, velocity=velocity, **options)

    note = f"with X {X.shape}, W {W.shape} and batches of {options.get('batch_size', 1)}"
    assert loss.dtype == W.dtype.type
    assert_close(loss, exact_loss, LINEAR_ULP, note=f"loss {note}")
    for name, actual, expected in zip(["W", "b", "vW", "vb"], state, exact, strict=False):
        if actual is not None:
            assert_close(actual.astype(actual.dtype.type), expected, 2 * LINEAR_ULP, note=f"{name} {note}")
