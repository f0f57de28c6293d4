"""Hard rows of logits, and one check that holds all five row operations to the contract on them."""

import numpy as np

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cpu import _tuning
from support.accuracy import assert_ulp, widen

DTYPES = [np.float32, np.float64]

# Every tail of every vector width up to 16 lanes, then both sides of each power of two.
NARROW = list(range(1, 35))
MIDDLE = [47, 48, 49, 63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 1000, 1025, 4095, 4097]
# Wherever tuning puts them, both sides of the end of the tiles and of a row's first block.
MIDDLE += [
    limit + step
    for dtype in map(np.dtype, DTYPES)
    for limit in (
        _tuning.tile_max_classes(dtype),
        _tuning.PROCESSOR.block_bytes // dtype.itemsize,
        _tuning.KEPT_ROW_BYTES // dtype.itemsize,
    )
    for step in (0, 1)
]
LONG = [16_385, 100_003]


def underflow_gap(dtype):
    """The distance below the maximum at which a probability leaves the normal range."""
    return -float(np.log(np.finfo(dtype).smallest_normal))


def _ordinary(rng, shape, dtype):
    return rng.normal(0, 3, shape)


def _flat(rng, shape, dtype):
    """Equal terms round the same way at every step of a running sum."""
    x = np.broadcast_to(rng.uniform(-3, 0, (shape[0], 1)), shape).copy()
    return _plant(rng, x, rng.uniform(0, 1, shape[0]))


def _spread(rng, shape, dtype):
    return rng.uniform(-0.6, 0.6, shape) * underflow_gap(dtype)


def _confident(rng, shape, dtype):
    return _plant(rng, rng.normal(0, 1, shape), rng.uniform(0.1, 0.9, shape[0]) * underflow_gap(dtype))


def _barely_normal(rng, shape, dtype):
    """Each of the other terms underflows or nearly does, though their sum may not."""
    gap = underflow_gap(dtype) + rng.uniform(-1, np.log(shape[1]), shape[0])
    return _plant(rng, rng.uniform(-0.5, 0.5, shape), gap)


def _offset(rng, shape, dtype):
    """Offsets of every size at which the logits still differ, so that no switch of method is missed."""
    offset = rng.choice([-1, 1], (shape[0], 1)) * 2 ** rng.uniform(3, np.finfo(dtype).nmant + 8, (shape[0], 1))
    return offset + rng.normal(0, 10, shape)


def _extreme(rng, shape, dtype):
    """Differences that overflow, and magnitudes down to the subnormal."""
    info = np.finfo(dtype)
    scale = rng.choice([info.max, info.max, info.max**0.5, info.eps, info.smallest_normal], (shape[0], 1))
    return np.clip(rng.uniform(-1.2, 1.2, shape), -1, 1) * scale


def _tied(rng, shape, dtype):
    return rng.choice([4.0, 4.0, -0.0, 0.0, -45.0], shape) * rng.choice([-1, 1], (shape[0], 1))


def _rising(rng, shape, dtype):
    """A running maximum changes at every step."""
    return np.linspace(-1, 1, shape[1]) * rng.uniform(-60, 60, (shape[0], 1))


def _masked(rng, shape, dtype):
    mask = rng.choice([-np.inf, np.finfo(dtype).min, -1e9], (shape[0], 1))
    x = np.where(rng.random(shape) < 0.7, mask, rng.normal(0, 3, shape))
    return _plant(rng, x, rng.normal(0, 3, shape[0]))


def _plant(rng, x, values):
    x[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] = values
    return x


KINDS = {
    make.__name__[1:]: make
    for make in [_ordinary, _flat, _spread, _confident, _barely_normal, _offset, _extreme, _tied, _rising, _masked]
}


def hard_rows(kind, rng, shape, dtype):
    return KINDS[kind](rng, shape, dtype).astype(dtype)


def mixed_rows(rng, n_each, width, dtype):
    """Every kind, shuffled, so that rows needing different methods share a vector."""
    return rng.permutation(np.concatenate([hard_rows(kind, rng, (n_each, width), dtype) for kind in KINDS]))


def mixed_labels(rng, x):
    """The top class in about half of the rows, since that is where the loss is tiny."""
    return np.where(rng.random(len(x)) < 0.5, x.argmax(1), rng.integers(x.shape[1], size=len(x)))


@np.errstate(all="ignore")
def check_row_operations(x, labels, *, library=softmaxkit, alone=False):
    """Compare each operation on the 2-D `x` with the reference. With `alone`, also pass each row by itself."""
    z, true_class = widen(x), (np.arange(len(x)), labels)
    p, log_p, log_sum = reference.softmax(z), reference.log_softmax(z), reference.logsumexp(z)
    losses, grad = -log_p[true_class], p.copy()
    grad[true_class] = np.expm1(-losses)

    for rows in [slice(None), *(slice(i, i + 1) for i in range(len(x)) if alone)]:
        part, where = x[rows], f"on {x.dtype}{list(x.shape)}, rows {rows}"
        assert_ulp(library.softmax(part), p[rows], note=f"softmax {where}")
        assert_ulp(library.log_softmax(part), log_p[rows], note=f"log_softmax {where}")
        assert_ulp(library.logsumexp(part), log_sum[rows], scale=part.max(1), note=f"logsumexp {where}")
        loss = library.cross_entropy(part, labels[rows], reduction="none")
        assert_ulp(loss, losses[rows], note=f"cross_entropy {where}")
        loss, dlogits = library.cross_entropy_grad(part, labels[rows], reduction="none")
        assert_ulp(loss, losses[rows], note=f"the loss of cross_entropy_grad {where}")
        assert_ulp(dlogits, grad[rows], note=f"cross_entropy_grad {where}")
