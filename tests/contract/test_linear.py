"""The shapes and dtypes of a linear model."""

import numpy as np
import pytest

import softmaxkit_reference as reference


@pytest.fixture
def model(rng):
    def model(n_rows, dtype=np.float32):
        return tuple(rng.normal(size=shape).astype(dtype) for shape in [(n_rows, 4), (3, 4), 3])

    return model


@pytest.mark.parametrize("name", ["linear_scores", "predict_proba"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("one_row", [False, True])
def test_predictions_have_the_dtype_of_the_weights(array_front, model, name, dtype, one_row):
    X, W, b = model(1 if one_row else array_front.rows, dtype)
    for features in (X, X.astype(np.float64)):
        result = array_front.call(name, features, W, b)
        assert result.dtype == dtype
        np.testing.assert_allclose(
            result, getattr(reference, name)(X, W.astype(float), b), atol=30 * np.finfo(dtype).eps
        )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_loss_and_gradients_have_the_dtype_of_the_weights(python_front, model, dtype):
    X, W, b = model(python_front.rows, dtype)
    labels = np.arange(len(X)) % 3
    exact = reference.linear_cross_entropy_grad(X, W.astype(float), b, labels, input_grad=True)
    for actual, wanted in zip(
        python_front.linear_cross_entropy_grad(X, W, b, labels, input_grad=True), exact, strict=True
    ):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, wanted, atol=300 * np.finfo(np.float32).eps + 4 * np.finfo(dtype).eps)


def test_predict(array_front, model):
    X, W, _ = model(array_front.rows, np.float64)
    np.testing.assert_array_equal(array_front.predict(X, W), (X @ W.T).argmax(1), strict=True)
    with pytest.raises(ValueError, match="no class to predict"):
        array_front.predict(X, W[:0])


@pytest.mark.parametrize("name", ["linear_scores", "predict", "predict_proba"])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_shapes_that_do_not_match(array_front, model, name, n_rows):
    X, W, b = model(n_rows)
    for wrong, arrays in [("X", (X[:, :2], W, b)), ("X", (X[0], W, b)), ("W", (X, W[0], b)), ("b", (X, W, b[:2]))]:
        with pytest.raises(ValueError, match=f"^{wrong} has shape"):
            array_front.call(name, *arrays)


@pytest.mark.parametrize("has_bias", [True, False])
def test_one_row_of_weights_is_the_log_odds_of_class_1(array_front, model, has_bias):
    X, W, b = model(array_front.rows, np.float64)
    W, b = W[1:2], b[1:2] if has_bias else None
    odds = np.exp(X @ W.T + (b if has_bias else 0))
    for module in (array_front, reference):
        np.testing.assert_allclose(module.predict_proba(X, W, b), np.hstack([1 / (1 + odds), odds / (1 + odds)]), 1e-12)
        np.testing.assert_array_equal(module.predict(X, W, b), odds[:, 0] > 1)
        np.testing.assert_allclose(module.linear_scores(X, W, b), np.log(odds), atol=1e-12)


def test_one_row_of_weights_cannot_be_trained(array_front, model):
    X, W, b = model(array_front.rows)
    for name, options in [("linear_cross_entropy", {}), ("linear_cross_entropy_grad", {}), ("sgd_epoch", {"lr": 1})]:
        with pytest.raises(ValueError, match=r"W has one row.*np\.vstack"):
            array_front.call(name, X, W[:1], b[:1], np.zeros(len(X), int), **options)


@pytest.mark.parametrize("n_classes", [1, 3, 40])
@pytest.mark.parametrize("feature", [np.nan, np.inf])
def test_a_row_with_a_nan_score_has_no_class(array_front, n_classes, feature):
    X, W = np.ones((array_front.rows, 2)), np.ones((n_classes, 2))
    X[-2:, 0], W[-1, 0] = feature, 0
    with pytest.raises(ValueError, match=rf"X\[{len(X) - 2}\] hold NaN"):
        array_front.predict(X, W)
