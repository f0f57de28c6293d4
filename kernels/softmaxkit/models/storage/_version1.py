"""The stream as version 0.1.0 kept it, in its files and its pickles."""

from typing import Any

from ..data._moments import Moments
from ..solvers.sgd import _stream


class Stream:
    """Builds today's stream. `V` and `b` were a second copy of the weights, and are dropped."""

    def __new__(
        cls,
        moments: Moments,
        n_rows: int,
        standardize: bool,
        seed: int,
        rows_stepped: int,
        V: Any,
        b: Any,
        velocity_V: Any,
        velocity_b: Any,
    ) -> Any:
        n_features = len(moments.mean)
        density = moments.n_stored / n_rows / n_features
        return _stream.Stream(
            moments, n_rows, density, n_features, None, 1.0, seed, rows_stepped, standardize, velocity_V, velocity_b
        )
