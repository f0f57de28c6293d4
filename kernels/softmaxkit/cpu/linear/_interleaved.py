"""Scores for up to a few dozen classes. Each register holds 16 bytes of features for each of several classes.

With only features in the lanes, every score ends in a long sum across them. With only classes, up to half of the
lanes idle. Here at most three classes' lanes idle, and a load of X is too short to straddle two cache lines often.
"""

from typing import Any

import numpy as np

from .. import _tuning
from .._instruction_set import VECTOR_BYTES
from ..runtime._compile import kernel
from ..simd._flow import Variable, loop, spans, when
from ..simd._tracing import traced
from ..simd._transpose import concatenate, strip_width
from ..simd._values import Pointer, Value, constant, first_lanes, fma, lanes_of, minimum, shuffle, tree
from ._lookahead import Lookahead
from ._matrix import Matrix
from ._products import Model, RowBlock, scores_routine
from ._register_tiles import ceiling, chunks, class_groups


@traced()
def _scores(X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    dtype, most, height = scores.dtype, _tuning.INTERLEAVED_REGISTERS, _tuning.INTERLEAVED_HEIGHT
    width, strip = lanes_of(dtype), strip_width(dtype)
    together, n_strips = width // strip, ceiling(X.n_columns, strip)
    n_registers = ceiling(model.n_classes, together)
    turns = ceiling(n_registers, most) * ceiling(block.count, height) * n_strips
    lookahead = Lookahead.for_scores(block, X.n_columns * dtype.itemsize, turns)
    for _, first, registers in class_groups(n_registers, most):
        k = first * together
        for start, length in chunks(n_strips, _tuning.SLAB_BYTES // (strip * dtype.itemsize)):
            d, panel = start * strip, block.panel + (first * n_strips + start * registers) * width
            depth = minimum(X.n_columns - d, length * strip)
            with when(~block.is_packed):
                _pack(model, k, d, depth, panel, registers)
            for i in loop(0, block.count, height):
                # The last tile repeats its last row, so all are read before any is written.
                numbers = [minimum(i + m, block.count - 1) for m in range(height)]
                sums = _tile(
                    [Pointer.at(block.rows[n], dtype) + d for n in numbers], panel, registers, depth, lookahead
                )
                places = [scores + n * block.score_stride + k for n in numbers]
                mask = first_lanes(minimum(model.n_classes - k, registers * together), width, len(sums[0].parts))
                earlier = [place.unless(d == 0, model.b + k).load(width, len(sums[0].parts), mask) for place in places]
                for place, total, before in zip(places, sums, earlier, strict=True):
                    place.store(total + before, mask)


def panel_bytes(n_features: int, n_classes: int, dtype: np.dtype) -> int:
    strip = strip_width(dtype)
    return -(-n_features // strip) * -(-n_classes // (lanes_of(dtype) // strip)) * VECTOR_BYTES


def _pack(model: Model, k: Value, d: Value, depth: Value, panel: Pointer, registers: int) -> None:
    width, strip = lanes_of(panel.dtype), strip_width(panel.dtype)
    together = width // strip
    # Lanes past the last class repeat it.
    weights = [model.W + minimum(k + i, model.n_classes - 1) * model.stride + d for i in range(registers * together)]
    for j, _, mask in spans(0, depth, strip, 1):
        pieces = [(row + j).load(strip, mask=mask) for row in weights]
        for r in range(registers):
            register = tree(concatenate, pieces[r * together : (r + 1) * together])
            (panel + j * together * registers + r * width).store(register)


def _tile(rows: list[Pointer], panel: Pointer, registers: int, depth: Value, lookahead: Lookahead) -> list[Value]:
    """Each row's products with the panel, with a class in each lane."""
    dtype = panel.dtype
    width, strip = lanes_of(dtype), strip_width(dtype)
    sums = [Variable(constant(0, dtype, width, registers)) for _ in rows]
    for j, _, mask in spans(0, depth, strip, 1):
        lookahead.turn()
        weights = (panel + j * (width // strip * registers)).load(width, registers)
        for row, total in zip(rows, sums, strict=True):
            features = shuffle([lane % strip for lane in range(width)], (row + j).load(strip, mask=mask))
            total.value = fma(features, weights, total.value)
    return [_sum_each_strip(total.value.registers(), strip) for total in sums]


def _sum_each_strip(vectors: list[Value], strip: int) -> Value:
    width = vectors[0].width
    for _ in range(strip.bit_length() - 1):
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        vectors = [shuffle(range(0, 2 * width, 2), *pair) + shuffle(range(1, 2 * width, 2), *pair) for pair in pairs]
    return Value([vector.parts[0] for vector in vectors])


@kernel(lambda real: scores_routine(real).signature)
def scores(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
    """X Wᵀ + b. Needs a feature, and registers wider than 16 bytes."""
    _scores(X, block, model, out)
