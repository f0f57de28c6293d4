"""Rebuild an estimator from its file."""

import os
import zlib
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ._regression import SoftmaxRegression
from ._sgd import SoftmaxSGD
from .storage import _file

_ESTIMATORS: dict[str, Any] = {"SoftmaxRegression": SoftmaxRegression, "SoftmaxSGD": SoftmaxSGD}
# What zipfile, NumPy and the rebuilding raise for bytes that are missing or changed.
_DAMAGE = BadZipFile, zlib.error, EOFError, OSError, RuntimeError, TokenError, LookupError, TypeError, AttributeError


def load(path: str | os.PathLike[str]) -> SoftmaxRegression | SoftmaxSGD:
    """Read a model that `save` wrote. It predicts bit for bit as it did, and nothing in the file is run.

    A truncated or foreign file, or one from a newer release, raises `ValueError`.
    """
    with open(path, "rb") as file:
        try:
            return _rebuild(*_file.read(file))
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded as a softmaxkit model: {error}") from error
        except _DAMAGE as error:
            raise ValueError(f"{path} cannot be loaded as a softmaxkit model: it is truncated or damaged") from error


def _rebuild(name: str, params: dict[str, Any], fitted: dict[str, Any]) -> SoftmaxRegression | SoftmaxSGD:
    model = _ESTIMATORS[name](**params)
    for attribute in model._stored:
        if attribute in fitted:
            setattr(model, attribute, fitted[attribute])

    # Compiled code trusts these shapes.
    n_classes, n_features = len(model.classes_), model.n_features_in_
    n_rows = 1 if n_classes == 2 else n_classes
    expected = [(model.coef_, (n_rows, n_features)), (model.intercept_, (n_rows,))]
    if isinstance(model, SoftmaxSGD):
        stream, moments = model._stream, model._stream.moments
        expected += [(array, (n_classes, n_features)) for array in (stream.V, stream.velocity_V) if array is not None]
        expected += [(array, (n_features,) * array.ndim) for array in (moments.scatter,)]
        expected += [(array, (n_features,)) for array in (moments.mean, moments.low, moments.high)]
    if any(array.shape != shape or array.dtype not in (np.float32, np.float64) for array, shape in expected):
        raise ValueError("it is damaged: its arrays do not fit together")
    return model
