"""The compiled kernels' own PTX, run by the interpreter through the public functions."""

import re

import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda._tuning import Tuning
from support.gpu.checks import (
    check_backward,
    check_epoch,
    check_gradient,
    check_loss,
    check_row_options,
    check_rows,
    special_rows,
)
from support.gpu.interpreter import Fault
from support.gpu.sizes import WIDTHS
from support.linear import linear_problem
from support.rows import mixed_rows

pytestmark = pytest.mark.slow
LAYOUTS = pytest.mark.parametrize("width", [7, 1030, 4701], ids=["tiled", "resident", "two_pass"])


@pytest.mark.parametrize("width", [small for small, _ in WIDTHS.values()], ids=WIDTHS)
def test_hard_and_special_rows(interpreted, rng, width):
    x = np.concatenate([mixed_rows(rng, 1, width, np.float32), special_rows(rng, width, np.float32, [width - 1])])
    check_rows(interpreted, x if width < 1000 else x[[0, 1, -6, -4]], rng)


@pytest.mark.parametrize("width", [64, 32_767])
def test_the_largest_blocks_of_a_real_gpu(interpreted, rng, width):
    interpreted.queue.tuning = Tuning(multiprocessors=1)
    check_rows(interpreted, rng.normal(0, 20, (2**15 // width, width)).astype(np.float32), rng)


@LAYOUTS
def test_soft_targets(interpreted, rng, width):
    x = rng.normal(0, 3, (3, width)).astype(np.float32)
    check_loss(interpreted, x, "soft+weight+sample_weight+smoothing", rng, "mean")


@LAYOUTS
def test_float16(interpreted, rng, width):
    check_loss(interpreted, rng.normal(0, 3, (3, width)).astype(np.float16), "labels", rng, "none")


@LAYOUTS
def test_the_options_of_a_row(interpreted, rng, width):
    x, where = rng.normal(0, 8, (3, width)).astype(np.float32), rng.random((3, width)) < 0.7
    where[1], x[~where] = False, np.nan
    check_row_options(interpreted, x, ("softmax", "entropy"), temperature=0.7, where=where)


@LAYOUTS
def test_the_options_of_a_loss(interpreted, rng, width):
    x = rng.normal(0, 3, (3, width)).astype(np.float32)
    check_loss(interpreted, x, "labels", rng, "none", temperature=0.8, softcap=3.0, z_loss=0.05)


@LAYOUTS
def test_the_backward_passes(interpreted, rng, width):
    check_backward(interpreted, rng.normal(0, 4, (3, width)).astype(np.float32), rng)


def loss_in_place(interpreted, rng, rows, width):
    x, labels = rng.normal(size=(rows, width)).astype(np.float32), rng.integers(width, size=rows)
    placed = interpreted.put(x)
    softmaxkit.cross_entropy_grad(placed, interpreted.put(labels), out=placed)
    np.testing.assert_array_equal(placed.array, interpreted.cross_entropy_grad(x, labels)[1])


@pytest.mark.parametrize("width", [small for small, _ in WIDTHS.values()], ids=WIDTHS)
def test_no_thread_overwrites_a_logit_that_another_may_be_yet_to_read(interpreted, rng, width):
    # Two warps, so that one of them is past the last row.
    interpreted.queue.tuning = interpreted.queue.tuning._replace(group_threads=64)
    loss_in_place(interpreted, rng, 3 if width < 5000 else 1, width)


def test_a_shuffle_does_not_pass_for_a_barrier(interpreted, rng):
    interpreted.queue.edit = lambda ptx: re.sub(r"bar\.warp\.sync.*;", "", ptx)
    with pytest.raises(Fault, match="race in global"):
        loss_in_place(interpreted, rng, 1, 100)


def test_the_fused_linear_kernel(interpreted, rng):
    X, W, b = linear_problem(rng, 21, 70, 10, np.float32)
    labels = rng.integers(10, size=21)
    check_gradient(interpreted, X, W, b, labels, l2=0.25)
    check_epoch(interpreted, X, W, b, labels, lr=0.125, batch_size=16)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"bar\.sync\s+0;", "", "race|nothing wrote"),
        (r"(ld\.global\.v4\.f32.*)\]", r"\1+4]", "misaligned"),
        (r"(st\.global\.v4\.f32\s+\[%\w+)", r"\1+16", "out of bounds"),
    ],
    ids=["barrier", "alignment", "bounds"],
)
def test_the_interpreter_catches_planted_faults(interpreted, rng, pattern, replacement, message):
    interpreted.queue.edit = lambda ptx: re.sub(pattern, replacement, ptx)
    with pytest.raises(Fault, match=message):
        interpreted.softmax(rng.normal(size=(1, 2000)).astype(np.float32))
