"""Choose among a routine's layouts when jitted code runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...cpu._tuning import single_max_classes, tile_max_classes
from ...cpu.layouts._shares import LAYOUTS, layout_number
from ...cpu.runtime._compile import jit
from ._registration import helper, new_variant

helper(layout_number)


def by_shape(link: Callable[[str], Any], dtype: np.dtype, unreached: tuple[str, ...] = ()) -> Any:
    """A jitted `(n_rows, n_classes) -> routine`. Layouts that a call's types leave `unreached` are not compiled."""
    rows, tiles, singles = (link("rows" if layout in unreached else layout) for layout in LAYOUTS)
    tile_classes, single_classes = tile_max_classes(dtype), single_max_classes(dtype)

    def routine(n_rows: int, n_classes: int) -> Any:
        number = layout_number(n_rows, n_classes, tile_classes, single_classes)
        return rows() if number == 0 else tiles() if number == 1 else singles()

    return jit(routine, new_variant(), forceinline=True)
