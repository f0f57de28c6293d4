"""The CPU's entry points, as `_calls.Backend` describes them."""

from numpy import copy as copy_of

from .launch._arrays import assign as fill
from .launch._arrays import with_zero_row
from .launch._epoch import epoch
from .launch._linear import linear_loss, predict
from .launch._loss import loss, one_hot
from .launch._rows import along_rows
from .launch._sample import sample
from .launch._update import extent, update, update_table

__all__ = [
    "along_rows",
    "copy_of",
    "epoch",
    "extent",
    "fill",
    "linear_loss",
    "loss",
    "one_hot",
    "predict",
    "sample",
    "update",
    "update_table",
    "with_zero_row",
]
