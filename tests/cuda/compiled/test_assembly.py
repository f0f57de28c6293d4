"""Every kernel compiles for sm_80 and sm_90, and its code is what was meant.

The calls below go through the public functions, so the kernels and their argument types are the real ones.
Set SOFTMAXKIT_HUGE_TESTS=1 for every combination of operation, dtype and alignment.
"""

import itertools
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda._backend import multiply_in_place
from softmaxkit.cuda.runtime import _compile
from support.gpu.offline import HostArray, RecordingQueue, assemble, launching_on, ptx_of

pytestmark = pytest.mark.slow
FLOAT64_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|fma|div|rcp|min|max|setp)\.[\w.]*f64")
# Only a row's share of the loss is float64, and the total of the shares: 33 to 36 instructions. One more for each class
# would add 16 or 32 to the resident kernel, whose loops are unrolled.
FLOAT64_IN_A_LOSS = 40
LAYOUTS = {"tiled", "resident", "two_pass"}
OPTIONS = {"temperature": 0.5, "softcap": 30.0, "z_loss": 0.5}
ROW_CALLS = {
    "softmax": lambda x: softmaxkit.softmax(x),
    "log_softmax": lambda x: softmaxkit.log_softmax(x),
    "tempered_softmax": lambda x: softmaxkit.softmax(x, temperature=0.5),
    "masked_softmax": lambda x: softmaxkit.softmax(
        x, temperature=0.5, where=zeros(x.shape, bool), return_logsumexp=True
    ),
    "masked_entropy": lambda x: softmaxkit.entropy(x, temperature=0.5, where=zeros(x.shape, bool)),
    "softmax_backward": lambda x: softmaxkit.softmax_backward(x, x),
    "log_softmax_backward": lambda x: softmaxkit.log_softmax_backward(x, x),
    "label_loss": lambda x: softmaxkit.cross_entropy(x, labels_for(x), reduction="none"),
    "soft_loss": lambda x: softmaxkit.cross_entropy(x, labels_for(x), label_smoothing=0.5),
    "label_loss_with_options": lambda x: softmaxkit.cross_entropy(x, labels_for(x), **OPTIONS),
    "soft_loss_with_options": lambda x: softmaxkit.cross_entropy(x, labels_for(x), label_smoothing=0.5, **OPTIONS),
}
# Most of these are the kernels that the interpreter runs, so that they are compiled once.
USUAL_ROW_CASES = [
    *((name, "float32", True) for name in ROW_CALLS if name not in ("tempered_softmax", "soft_loss_with_options")),
    *itertools.product(["label_loss"], ["float64", "float16", "bfloat16"], [True]),
    ("softmax", "bfloat16", False),
]
ALL_ROW_CASES = itertools.product(ROW_CALLS, ["float32", "float64", "float16", "bfloat16"], [True, False])
USUAL_LINEAR_CASES = [(10, "float32", "float32", 0), (3, "float64", "uint8", 0.5), (40, "float32", "uint8", 0)]
ALL_LINEAR_CASES = [
    (classes, dtype, features, smoothing)
    for classes, dtype, smoothing in itertools.product([3, 7, 10, 40], ["float32", "float64"], [0, 0.5])
    for features in (dtype, "uint8")
]
EXHAUSTIVE = os.environ.get("SOFTMAXKIT_HUGE_TESTS") == "1"


def zeros(shape, dtype, aligned=True):
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    memory = np.zeros(np.prod(shape, dtype=int) + 1, dtype)
    return HostArray((memory[:-1] if aligned else memory[1:]).reshape(shape))


def labels_for(x):
    return zeros(x.shape[0], np.int64)


def launches(calls, *args):
    with launching_on(RecordingQueue()) as queue:
        calls(*args)
    return queue.launches.values()


def row_calls(operation, dtype, aligned):
    for classes in 10, 100, 40_000:
        ROW_CALLS[operation](zeros((2, classes), dtype, aligned))


def linear_calls(classes, dtype, features, smoothing):
    model, labels = (zeros((9, 5), features), zeros((classes, 5), dtype), zeros(classes, dtype)), zeros(9, np.int64)
    softmaxkit.predict(*model)
    softmaxkit.linear_cross_entropy_grad(*model, labels, l2=0.5, label_smoothing=smoothing)
    softmaxkit.sgd_epoch(*model, labels, lr=0.5, label_smoothing=smoothing)


def other_calls():
    softmaxkit.softmax(zeros((2, 3), np.float32), axis=0)
    softmaxkit.cross_entropy(zeros((2, 10), np.float32), zeros(2, np.int64), weight=zeros(10, np.float32))
    softmaxkit.linear_cross_entropy_grad(
        zeros((50, 500), np.float32), zeros((70, 500), np.float32), None, zeros(50, np.int64)
    )
    multiply_in_place(zeros(3, np.float16), zeros((), np.float32))
    softmaxkit.one_hot(zeros(3, np.int32), 2)
    for dtype in "float32", "float64", "float16":
        softmaxkit.sgd_update(zeros(3, dtype), zeros(3, dtype), lr=0.5)


def sound_ptx(kernel, arguments):
    ptx = ptx_of(kernel, arguments)
    for architecture in "sm_80", "sm_90":
        report = assemble(ptx, architecture)
        assert report["stack"] == report["spills"] == 0, f"{kernel.name} on {architecture}: {report}"
    assert not re.search(r"\bcall\b|\.local\b", ptx), kernel.name
    return ptx


@pytest.mark.parametrize(("operation", "dtype", "aligned"), list(ALL_ROW_CASES) if EXHAUSTIVE else USUAL_ROW_CASES)
def test_row_kernels(operation, dtype, aligned):
    walks = set()
    for kernel, arguments in launches(row_calls, operation, dtype, aligned):
        ptx = sound_ptx(kernel, arguments)
        if kernel.function.__name__ not in LAYOUTS:
            continue
        walks.add(kernel.function.__name__)
        for access in ["ld"] if "entropy" in operation else ["ld", "st"]:
            assert bool(re.search(rf"{access}\.global\.(v4\.\w32|v2\.\w64)", ptx)) == aligned, kernel.name
        if dtype != "float64":
            assert len(FLOAT64_ARITHMETIC.findall(ptx)) <= FLOAT64_IN_A_LOSS * ("loss" in operation), kernel.name
    assert walks == LAYOUTS


@pytest.mark.parametrize("case", ALL_LINEAR_CASES if EXHAUSTIVE else USUAL_LINEAR_CASES, ids=str)
def test_linear_kernels(case):
    for kernel, arguments in launches(linear_calls, *case):
        ptx = sound_ptx(kernel, arguments)
        if kernel.name.startswith(("few_scores(float32", "few_gradient(float32")):
            assert len(FLOAT64_ARITHMETIC.findall(ptx)) <= FLOAT64_IN_A_LOSS * ("gradient" in kernel.name), kernel.name


def test_other_kernels():
    for kernel, arguments in launches(other_calls):
        ptx = sound_ptx(kernel, arguments)
        if kernel.name.startswith("update(float32"):
            assert "ld.global.v4.f32" in ptx
            assert "cvt.f64.f32" not in ptx


def test_no_kernel_is_left_out():
    sources = "".join(path.read_text() for path in Path(_compile.__file__).parents[1].rglob("*.py"))
    seen = [*launches(row_calls, "soft_loss", "float32", True), *launches(other_calls)]
    seen += [launch for case in USUAL_LINEAR_CASES for launch in launches(linear_calls, *case)]
    assert {kernel.function.__name__ for kernel, _ in seen} == set(re.findall(r"(?<!class )\bKernel\((\w+)", sources))


@pytest.mark.parametrize("operation", ["softmax", "label_loss"])
def test_an_option_that_is_not_used_is_not_even_read(operation):
    for kernel, arguments in launches(row_calls, operation, "float32", True):
        if kernel.function.__name__ in LAYOUTS:
            ptx = ptx_of(kernel, arguments)
            # Only options are floats, and only a mask or the codes of labels are bytes.
            assert ".param .f64" in ptx
            assert "ld.param.f64" not in ptx
            assert "loss" in operation or "ld.global.u8" not in ptx
