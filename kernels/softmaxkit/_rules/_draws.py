"""The sampler's options and generators, of which there may be one for each row."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ._entries import index_text
from ._options import CONSTANTS, SAMPLE_RULES, Limits
from ._shared import OptionTypeError, refuse

Rows = tuple[int, ...]


def options_table(given: Any, rows: Rows, limits: Limits) -> NDArray[np.float64]:
    """`SampleOptions` along the last axis, which is the only one if all the rows have the same."""
    columns, varies = [], False
    for (name, check), value in zip(SAMPLE_RULES.items(), given, strict=True):
        if type(value) in CONSTANTS or not (isinstance(value, list | tuple) or np.ndim(value)):
            columns.append(check(name, value, limits))
        else:
            columns.append(_for_each_row(name, check, value, rows, limits))
            varies = True
    return np.ascontiguousarray(np.stack(np.broadcast_arrays(*columns), -1) if varies else columns, np.float64)


def _for_each_row(name: str, check: Any, given: Any, rows: Rows, limits: Limits) -> NDArray[Any]:
    # A masked entry becomes None, and a list's items keep their own types.
    values = np.array(
        given.tolist() if np.ma.isMA(given) else given, object if isinstance(given, list | tuple) else None
    )
    if values.shape != rows and (rows or values.shape != (1,)):
        refuse("{} has shape {}; expected a number, or one for each row: {}", name, values.shape, rows)
    if (values := values.reshape(rows)).dtype.kind in "iuf" and values.size:
        with suppress(ValueError):
            for extreme in (values.min(), values.max(), values[values > 0].min(initial=values.max())):
                check(name, extreme, limits)
            return values
    return np.reshape([check(name + index_text(row), value, limits) for row, value in np.ndenumerate(values)], rows)


def random_shares(rng: Any, rows: Rows, table: NDArray[np.float64]) -> NDArray[np.float64]:
    """A number in [0, 1) for each row. A row at temperature 0 takes none from its generator."""
    is_one = type(rng) in (Generator, int) or not (isinstance(rng, list | tuple) or np.ndim(rng))
    if is_one and table.ndim == 1:
        generator = rng if type(rng) is Generator else _generator("rng", rng)
        return generator.random(rows) if table[0] else np.zeros(rows)
    shares, random = np.zeros(rows), np.broadcast_to(table[..., 0] > 0, rows)
    if is_one:
        shares[random] = _generator("rng", rng).random(random.sum())
        return shares
    given = np.array(rng, object)
    if given.shape not in (rows, (math.prod(rows),)):
        refuse("rng has shape {}; a sequence needs a generator or a seed for each row: {}", given.shape, rows)
    generators = [_generator("rng" + index_text(row), each) for row, each in np.ndenumerate(given)]
    shares[random] = [each.random() for each, draws in zip(generators, random.flat, strict=True) if draws]
    return shares


def _generator(name: str, rng: Any) -> Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise OptionTypeError(f"{name} must be a NumPy Generator or a non-negative seed, got {rng!r}") from None
