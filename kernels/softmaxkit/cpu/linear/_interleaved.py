"""Scores for a few dozen classes. Each register holds 16 bytes of features for each of several classes.

With only features in the lanes, every score ends in a long sum across them. With only classes, up to half of the
lanes idle. Here at most three classes' lanes idle, and a load of X is too short to straddle two cache lines often.
"""

# Closures here are traced at once, in the turn of the loop that makes them.

from typing import Any

from .. import _tuning
from ..runtime._compile import kernel
from ..simd._flow import Variable, loop, when
from ..simd._tracing import traced
from ..simd._transpose import concatenate, strip_width
from ..simd._values import Pointer, Value, constant, first_lanes, fma, lanes_of, minimum, shuffle, tree
from ._dense import prefetch_slots
from ._matrix import Matrix
from ._products import Model, RowBlock, scores_routine
from ._register_tiles import QUAD, class_groups


@traced()
def _scores(X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    dtype, most = scores.dtype, _tuning.INTERLEAVED_REGISTERS
    width, strip = lanes_of(dtype), strip_width(dtype)
    together, chunk = width // strip, _tuning.INTERLEAVED_BYTES // dtype.itemsize
    panel, n_registers = (
        Pointer.on_stack(dtype, chunk * together * most),
        (model.n_classes + (together - 1)) // together,
    )
    for group, first, registers in class_groups(n_registers, most):
        k, slots = first * together, prefetch_slots(group, n_registers == registers)
        # Lanes past the last class repeat it.
        weights = [model.W + minimum(k + i, model.n_classes - 1) * model.stride for i in range(registers * together)]
        for d in loop(0, X.n_columns, chunk):
            depth = minimum(X.n_columns - d, chunk)
            for j in loop(0, depth, strip):
                pieces = [(row + d + j).load(strip, mask=first_lanes(depth - j, strip)) for row in weights]
                for r in range(registers):
                    register = tree(concatenate, pieces[r * together : (r + 1) * together])
                    (panel + j * together * registers + r * width).store(register)
            for i in loop(0, block.count, QUAD):
                # The last tile repeats its last row, so all are read before any is written.
                numbers = [minimum(i + m, block.count - 1) for m in range(QUAD)]
                ahead = [block.upcoming[i + slot] for slot in (slots[0], slots[1] + 2 * block.alone.to("i8"))]
                rows, upcoming = (
                    [Pointer.at(at, dtype) + d for at in each] for each in ([block.rows[n] for n in numbers], ahead)
                )
                sums = _tile(rows, upcoming, panel, registers, depth)
                places = [scores + n * block.score_stride + k for n in numbers]
                mask = first_lanes(minimum(model.n_classes - k, registers * together), width, len(sums[0].parts))
                earlier = [place.unless(d == 0, model.b + k).load(width, len(sums[0].parts), mask) for place in places]
                for place, total, before in zip(places, sums, earlier, strict=True):
                    place.store(total + before, mask)


def _tile(rows: list[Pointer], upcoming: list[Pointer], panel: Pointer, registers: int, depth: Value) -> list[Value]:
    """Each row's products with the panel, with a class in each lane."""
    dtype = panel.dtype
    width, strip = lanes_of(dtype), strip_width(dtype)
    sums = [Variable(constant(0, dtype, width, registers)) for _ in rows]

    def step(j: Value, mask: Value | None) -> None:
        weights = (panel + j * (width // strip * registers)).load(width, registers)
        for row, total in zip(rows, sums, strict=True):
            features = shuffle([lane % strip for lane in range(width)], (row + j).load(strip, mask=mask))
            total.value = fma(features, weights, total.value)

    whole = depth & -strip
    for j in loop(0, whole, strip):
        for row in upcoming:
            (row + j).prefetch(level=2)
        step(j, None)
    with when(whole < depth):
        step(whole, first_lanes(depth - whole, strip))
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
