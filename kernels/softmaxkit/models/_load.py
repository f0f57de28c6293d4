"""Rebuild an estimator from its file."""

import os
from typing import Any

from ._regression import SoftmaxRegression
from ._regression_cv import SoftmaxRegressionCV
from ._sgd import SoftmaxSGD
from .storage import _file

_ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD)}


def load(path: str | os.PathLike[str]) -> SoftmaxRegression | SoftmaxRegressionCV | SoftmaxSGD:
    """Read a model that `save` wrote. It predicts bit for bit as it did, and nothing in the file is run.

    A damaged or foreign file, or one from a newer release, raises `ValueError`.
    """
    with open(path, "rb") as file:
        try:
            return _rebuild(*_file.read(file))
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded as a softmaxkit model: {error}") from error
        except MemoryError:
            raise
        # Changed bytes can make zipfile, its decompressors and NumPy raise almost anything.
        except Exception as error:
            raise ValueError(f"{path} cannot be loaded as a softmaxkit model: it is truncated or damaged") from error


def _rebuild(name: str, params: dict[str, Any], fitted: dict[str, Any]) -> Any:
    model = _ESTIMATORS[name](**params)
    if unknown := fitted.keys() - set(model._stored):
        raise ValueError(f"it is damaged: {name} has no attribute {min(unknown)}")
    # As for a pickle, so that what an earlier release meant is translated in one place.
    model.__setstate__(params | fitted)
    return model
