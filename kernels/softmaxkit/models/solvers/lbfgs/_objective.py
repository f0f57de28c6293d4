"""J = Σ wᵢ ℓᵢ / Σ wᵢ + l2/2 ‖W‖² as a function of θ, the weights of the standardised columns.

θ is (K, D + 1) with the intercepts last, and has one row for two classes. Only the parameters are transformed: the
kernels read X as it is.
"""

import numpy as np

from .... import linear_cross_entropy_grad
from ....api import linear_gradients
from ...data._blocks import Array, DataBlock, Dataset, add_each
from ...data._device import fetch, place
from ...data._moments import Moments, offset_ratio
from .. import _log_odds
from .._binary import row_for_each_class
from . import _quasi_newton as cpu


class Objective:
    def __init__(
        self, data: Dataset, moments: Moments, l2: float, fit_intercept: bool, label_smoothing: float, device: str
    ) -> None:
        self.data, self.moments, self.l2, self.fit_intercept = data, moments, l2, fit_intercept
        self.label_smoothing = float(label_smoothing)
        self._options = self.label_smoothing, device, moments.weight
        self._placed = data if device == "cpu" else data.map(_place_block, device)
        self.centre = moments.mean if fit_intercept else np.zeros_like(moments.mean)
        self.mean_square = moments.variance + (moments.mean - self.centre) ** 2
        # A constant column says nothing that the intercept does not, so its weights stay at exactly 0.
        self.inverse_scale = (self.mean_square > 0) / np.sqrt(self.mean_square + l2 + (self.mean_square == 0))
        self.penalty = np.append(l2 * self.inverse_scale**2, 0)
        self.live = np.append(self.inverse_scale > 0, fit_intercept)
        self.use(np.dtype(np.float64))

    def use(self, dtype: np.dtype) -> None:
        """Choose the precision of the kernels and of θ."""
        self.dtype = dtype
        self._scale, self._shift = self.inverse_scale.astype(dtype), (self.centre * self.inverse_scale).astype(dtype)
        self._to_raw, self._from_raw = cpu.to_raw(dtype).entry, cpu.from_raw(dtype).entry
        #: The relative rounding error of the loss and the gradient, which offsets in X magnify.
        self.noise = float(np.finfo(dtype).eps) * (1 + offset_ratio(self.centre, self.inverse_scale))

    def standardised(self, W: Array, b: Array) -> Array:
        """The θ of that model, with each column summing to zero over the classes if there are several rows."""
        V = np.divide(W, self.inverse_scale, out=np.zeros(W.shape), where=self.live[:-1])
        theta = np.column_stack([V, (b + np.einsum("kd,d->k", W, self.centre)) * self.fit_intercept])
        return theta if len(theta) == 1 else theta - theta.mean(0)

    def weights(self, theta: Array) -> tuple[Array, Array]:
        """W and b for the raw columns."""
        W, b = np.empty((len(theta), len(self._scale)), self.dtype), np.empty(len(theta), self.dtype)
        self._to_raw(theta, self._scale, self._shift, W, b)
        return W, b

    def __call__(self, theta: Array) -> tuple[float, Array]:
        loss, dW, db = self._placed.reduce(_block_gradient, add_each, *self.weights(theta), *self._options)
        gradient, dW, db = np.empty_like(theta), np.ascontiguousarray(dW, self.dtype), np.asarray(db, self.dtype)
        penalty = self._from_raw(dW, db, self._scale, self._shift, theta, self.penalty, gradient)
        if not self.fit_intercept:
            gradient[:, -1] = 0
        return loss + penalty, gradient

    def raw_gradient(self, gradient: Array) -> Array:
        """From the gradient in θ to that in W and b, without the constant columns."""
        raw = gradient.astype(np.float64)
        raw[:, :-1] += raw[:, -1:] * self._shift
        raw[:, :-1] *= self.live[:-1] / np.where(self.live[:-1], self.inverse_scale, 1)
        return raw


def _place_block(rows: DataBlock, device: str) -> DataBlock:
    return rows._replace(X=place(rows.X, device), target=place(rows.target, device))


def _block_gradient(
    rows: DataBlock, W: Array, b: Array, label_smoothing: float, device: str, total_weight: float
) -> tuple[float, Array, Array]:
    """This block's share of the mean loss and its gradient."""
    if len(W) == 1 and device == "cpu":
        weights = W[0].astype(np.float64, copy=False)
        loss, dw, slope = _log_odds.loss_and_gradient(rows, weights, float(b[0]), 1 / total_weight, label_smoothing)
        return loss, dw[None], np.array([slope])
    share, n_rows = rows.total_weight() / total_weight, len(W)
    if not share:
        return 0.0, np.zeros_like(W), np.zeros_like(b)
    gradient = linear_gradients if device == "cpu" else linear_cross_entropy_grad
    W, b, weight = (place(array, device) for array in (row_for_each_class(W), row_for_each_class(b), rows.weight))
    loss, dW, db, _ = gradient(rows.X, W, b, rows.target, sample_weight=weight, label_smoothing=label_smoothing)
    loss, dW, db = float(fetch(loss, device)), fetch(dW, device)[-n_rows:], fetch(db, device)[-n_rows:]
    return (loss, dW, db) if share == 1 else (share * loss, share * dW, share * db)
