"""The interface of `verify`, its reproducers, and its command."""

import json
import subprocess
import sys
from functools import partial, wraps

import numpy as np
import pytest
from scipy import special

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit_reports import assert_verified, verify
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._results import _units as units

QUICK = {"dtypes": ["float32"], "quick": True}
ON_ARRAYS = [name for name, operation in OPERATIONS.items() if not operation.needs_torch]
INSTALLED = [name for name, operation in OPERATIONS.items() if operation.is_installed]


def unshifted(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_every_array_function_has_a_row_in_the_table():
    assert set(ON_ARRAYS) == set(softmaxkit.__all__) - {"warmup"}


@pytest.mark.slow
@pytest.mark.parametrize("op", INSTALLED)
def test_the_kernels_pass_strict_as_candidates(op):
    result = verify(OPERATIONS[op].kernel, op, **QUICK)
    assert result.ok and result and not result.failures, result
    assert result.worst_ulp <= 16 and result.cases >= 5


@pytest.mark.slow
@pytest.mark.parametrize("op", ["linear_cross_entropy_grad", *sorted(OPERATIONS.keys() - ON_ARRAYS)])
def test_the_torch_heads_pass_in_bfloat16(op):
    pytest.importorskip("torch")
    from softmaxkit_reports._operations._tensors import in_adapter, on_arrays

    # The loss's strict bound is for scores kept in float32, which a processor's own 16-bit product does not give.
    level = "strict" if OPERATIONS[op].needs_torch else "usual"
    result = verify(partial(on_arrays, in_adapter(op)), op, level, dtypes=["bfloat16"], quick=True)
    assert result.ok and "temperature" in result.options, result


def test_strict_notices_twenty_ulp_and_usual_does_not():
    def slightly_off(x):
        return (reference.softmax(x.astype(np.float64)) * (1 + 10 * np.finfo(np.float32).eps)).astype(np.float32)

    result = verify(slightly_off, **QUICK)
    assert not result.ok
    assert 10 < result.worst_ulp < 21
    assert verify(slightly_off, level="usual", **QUICK).ok


def test_a_failure_has_a_small_input_that_reproduces_it():
    failure = verify(unshifted, level="usual", **QUICK).failures[0]
    assert failure.kind == "shift"
    assert failure.inputs[0].size <= 2
    np.testing.assert_allclose(failure.expected, special.softmax(failure.inputs[0], axis=-1), rtol=1e-6)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(unshifted(*failure.inputs), failure.actual)
        np.testing.assert_array_equal(eval(failure.code, {"np": np, "f": unshifted}), failure.actual)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: reference.softmax(x.ravel("K").reshape(x.shape)),
        lambda x: reference.softmax(x) * (1 if x.flags.owndata or not x.flags.c_contiguous else 2),
        lambda x: reference.softmax(x) * (1 if x.flags.writeable else 2),
        lambda x: reference.softmax(x) * (1 if x.shape[-1] <= 5_000 else 2),
        lambda x: unshifted(x) if x.shape[-1] > 5_000 else reference.softmax(x),
    ],
)
def test_the_printed_code_keeps_the_layout_and_size_that_fail(function):
    failures = verify(function, level="usual", **QUICK).failures
    assert failures
    for failure in failures:
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(eval(failure.code, {"np": np, "f": function}), failure.actual)


def test_shrinking_finds_the_first_width_that_fails():
    (failure,) = verify(lambda x: reference.softmax(x) * (1 + (x.shape[-1] > 9_999)), level="usual", **QUICK).failures[
        :1
    ]
    assert failure.inputs[0].shape == (1, 10_000)


def test_an_exception_fails_its_case_and_the_run_goes_on():
    def fragile(x):
        if x.shape[-1] == 17:
            raise RuntimeError("seventeen")
        return special.softmax(x, axis=-1)

    result = verify(fragile, level="usual", **QUICK)
    (failure,) = result.failures
    assert (failure.kind, failure.message) == ("exception", "raised RuntimeError: seventeen")
    assert isinstance(failure.actual, RuntimeError)
    assert failure.count < result.cases


def test_ctrl_c_is_not_a_failure():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verify(interrupted)


def test_the_assertion_carries_the_report():
    with pytest.raises(AssertionError, match=r"(?s)shift.*input: .*expected: .*actual: "):
        assert_verified(unshifted, "softmax", "usual", **QUICK)


@pytest.mark.parametrize(
    "options",
    [
        {"op": "sofmax"},
        {"level": "lax"},
        {"dtypes": ["int32"]},
        {"dtypes": ["half!"]},
        {"ndim": 3},
    ],
)
def test_wrong_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        verify(unshifted, **options)


def test_the_worst_error_is_one_number_at_both_levels():
    result = verify(partial(special.log_softmax, axis=-1), "log_softmax", "usual", **QUICK)
    assert result.ok and result.worst_ulp > 1e6
    assert 0 < result.judged_ulp <= result.allowed_ulp < 1_000
    assert result.worst_ulp == verify(partial(special.log_softmax, axis=-1), "log_softmax", **QUICK).worst_ulp
    assert f"worst error {units.ulp(result.worst_ulp)} ULP; uses {result.judged_ulp / result.allowed_ulp:.0%}" in str(
        result
    )


def test_without_a_wider_long_double_strict_is_not_claimed(monkeypatch, cli, tmp_path):
    monkeypatch.setattr(np, "longdouble", np.float64)
    result = verify(reference.sgd_update, "sgd_update", quick=True)
    assert (result.ok, result.level) == (True, "usual")
    assert "float64 was checked at usual, and strict was skipped" in str(result)
    assert verify(reference.sgd_update, "sgd_update", **QUICK).level == "strict"

    _, output, _ = cli("verify", "--quick", "--op", "sgd_update", "--json", "out.json")
    assert "strict was skipped" in output
    assert [check["level"] for check in json.loads((tmp_path / "out.json").read_text())["checks"]] == [
        "strict",
        "usual",
    ]


@pytest.mark.slow
def test_the_command_passes_the_kernels_and_saves_the_outcome(cli, tmp_path):
    status, output, _ = cli("verify", "--quick", "--json", "new/checks.json")
    assert status == 0, output
    checks = json.loads((tmp_path / "new/checks.json").read_text())["checks"]
    assert len(checks) == output.count("ULP") == 2 * len(INSTALLED)


@pytest.mark.slow
@pytest.mark.parametrize("op", ON_ARRAYS)
def test_the_command_fails_a_kernel_that_is_slightly_wrong(cli, monkeypatch, op):
    kernel = getattr(softmaxkit, op)

    @wraps(kernel)
    def wrong(first, *args, **options):
        result = kernel(first, *args, **options)
        spoilt = first if op == "sgd_update" else args[0] if op == "sgd_epoch" else result
        spoilt = spoilt[1] if isinstance(spoilt, tuple) else spoilt
        if not isinstance(spoilt, np.ndarray):
            return result * np.float32(1.001)
        spoilt[...] = spoilt * 1.001 + (op in ("predict", "sample"))
        return result

    monkeypatch.setattr(softmaxkit, op, wrong)
    status, output, _ = cli("verify", "--quick", "--op", op, "--dtype", "float32")
    assert status == 1
    assert "mend:" in output
    assert "exception" not in output


def test_the_command_takes_a_candidate_by_module_or_by_path(cli, tmp_path):
    source = "from scipy import special\ndef good(x): return special.softmax(x, -1)\nbad = special.softmax\n"
    (tmp_path / "verified_candidates.py").write_text(source)
    rest = "--op", "softmax", "--quick", "--dtype", "float32"
    assert cli("verify", "--candidate", "verified_candidates:good", "--level", "usual", *rest)[0] == 0
    assert cli("verify", "--candidate", "verified_candidates.py:good", *rest)[0] == 1
    both = "verified_candidates:bad", "verified_candidates:good"
    status, output, _ = cli("verify", "--candidate", *both, "--level", "usual", *rest)
    assert status == 1
    assert "FAILED: The candidate verified_candidates:bad" in output
    assert "ok: The candidate verified_candidates:good" in output


@pytest.mark.slow
def test_verify_and_compare_need_no_extra(tmp_path):
    script = """
import sys
from functools import partial, wraps
sys.modules.update(dict.fromkeys("scipy sklearn psutil threadpoolctl matplotlib jinja2 torch jax ml_dtypes".split()))
from softmaxkit_reports.__main__ import main
assert main("verify --op sgd_update predict --dtype float32 --json a.json".split()) == 0
assert main("compare a.json a.json".split()) == 0
assert main(["profile"]) == main(["report"]) == 2
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.endswith("pip install '.[report]'") for line in done.stderr.splitlines()] == [True, True]


@pytest.mark.parametrize("file", ["softmaxkit.py", "my-kernel.v2.py"])
def test_a_path_loads_that_very_file(cli, tmp_path, file):
    (tmp_path / file).write_text("def softmax(x):\n    return x\n")
    assert cli("verify", "--candidate", f"{file}:softmax", "--op", "softmax", "--quick")[0] == 1
