"""A gradient's rounding error does not grow with the rows. Equal terms are the hardest case, so W is 0."""

import numpy as np
import pytest

from softmaxkit.cuda._tuning import Tuning
from softmaxkit.cuda.linear._carry import carry
from support.accuracy import assert_close, widen

LIMIT_ULP = 16


def check_equal_terms(backend, rng, rows, classes, dtype=np.float32):
    X, labels = np.full((rows, 1), 0.7, dtype), (rng.random(rows) < 0.1).astype(np.int64)
    _, dW, db, _ = backend.linear_cross_entropy_grad(X, np.zeros((classes, 1), dtype), np.zeros(classes, dtype), labels)
    exact = 1 / widen(dtype(classes)) - np.bincount(labels, minlength=classes) / widen(dtype(rows))
    assert_close(db, exact, LIMIT_ULP)
    assert_close(dW[:, 0], exact * X[0], LIMIT_ULP)


@pytest.mark.slow
def test_one_block_that_takes_many_tiles(interpreted, rng):
    interpreted.queue.tuning = Tuning(1, threads=128, fused_blocks=1)
    check_equal_terms(interpreted, rng, 4000, 3)


def test_a_carry_loses_nothing(interpreted):
    queue = interpreted.queue
    total, recent = queue.upload(np.float32([2**24, 1, 1])), queue.upload(np.float32([2.75, 2**-30, np.inf]))
    carry(queue, total, recent, first_time=False)
    assert queue.download(total).tolist() == [2**24 + 2, 1, np.inf]
    assert queue.download(recent).tolist() == [0.75, 2**-30, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_enough_for_a_carry(gpu, rng, dtype):
    check_equal_terms(gpu, rng, 1_000_000 if gpu.real else 520, 3, dtype)
