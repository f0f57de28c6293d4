"""Each operation, written once for every dtype, vector width and layout."""

from . import _softmax  # noqa: F401  (it gives the row operations their formulas)
