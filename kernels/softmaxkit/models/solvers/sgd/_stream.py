"""What `SoftmaxSGD` keeps between calls, so that `partial_fit` can go on."""

from typing import NamedTuple

import numpy as np

from ...data._blocks import Array
from ...data._moments import Moments
from ._basis import Basis
from ._descent import State


class Stream(NamedTuple):
    """The weights are kept in standardised units, and stay as they are when new rows move the scales.

    Keeping the raw weights instead would preserve the huge values that a few early rows with little variance lead to.
    These fields and those of `Moments` are part of the file format.
    """

    moments: Moments
    n_rows: int
    #: Settled by the first call, since it fixes the units of V.
    standardize: bool
    seed: int
    rows_stepped: int
    V: Array
    b: Array | None
    velocity_V: Array | None
    velocity_b: Array | None

    def unpack(self, basis: Basis, momentum: float, n_epochs_done: int) -> State:
        velocity = None
        if momentum and self.velocity_V is None:
            velocity = np.zeros_like(self.V), None if self.b is None else np.zeros_like(self.b)
        elif momentum:
            velocity = basis.rotate(self.velocity_V), self.velocity_b
        rng = np.random.default_rng([self.seed, n_epochs_done])
        return State(basis.rotate(self.V), self.b, velocity, rng, self.rows_stepped)

    def pack(self, state: State, basis: Basis) -> "Stream":
        velocity_V, velocity_b = state.velocity or (None, None)
        return self._replace(
            rows_stepped=state.rows_stepped,
            V=basis.rotate(state.V, back=True),
            b=state.b,
            velocity_V=basis.rotate(velocity_V, back=True),
            velocity_b=velocity_b,
        )
