"""Each function here has one fault. `verify` must find it at `usual`, name its kind, and reproduce it."""

import sys

import numpy as np
import pytest
from scipy import special

from softmaxkit_reports import verify

FAULTS = []


def fault(kind, op="softmax"):
    def register(function):
        FAULTS.append(pytest.param(function, op, kind, id=function.__name__))
        return function

    return register


def normalised(e):
    return e / e.sum(-1, keepdims=True)


def shifted(x):
    return x - x.max(-1, keepdims=True)


def sound(x):
    return normalised(np.exp(shifted(x)))


def sound_losses(z, y):
    return -special.log_softmax(z, axis=-1)[np.arange(len(z)), y]


def sound_residual(z, y):
    return sound(z) - (y[:, None] == np.arange(z.shape[1]))


def variants(kind, op="softmax", **functions):
    """The first of each group is among the quick tests."""
    for i, (name, function) in enumerate(functions.items()):
        is_quick = i == 0 and op in ("softmax", "sgd_update")
        FAULTS.append(pytest.param(function, op, kind, id=name, marks=[] if is_quick else [pytest.mark.slow]))


variants(
    "shift",
    no_shift=lambda x: normalised(np.exp(x)),
    global_maximum=lambda x: normalised(np.exp(x - x.max(initial=-np.inf))),
    first_entry=lambda x: normalised(np.exp(x - x[..., :1])),
    mean=lambda x: normalised(np.exp(x - x.mean(-1, keepdims=True))),
    maximum_starts_at_zero=lambda x: normalised(np.exp(x - x.max(-1, keepdims=True, initial=0))),
    maximum_starts_at_minus_1e30=lambda x: normalised(np.exp(x - x.max(-1, keepdims=True, initial=-1e30))),
    maximum_of_first_1024=lambda x: normalised(np.exp(x - x[..., :1024].max(-1, keepdims=True))),
    clipped_logits=lambda x: sound(np.clip(x, -1e6, 1e6)),
    through_logsumexp=lambda x: np.exp(x - special.logsumexp(x, axis=-1, keepdims=True)),
)
variants(
    "special values",
    nan_becomes_zero=lambda x: np.nan_to_num(sound(x)),
    nan_skipped=lambda x: sound(np.where(np.isnan(x), -np.inf, x)),
    nan_spreads=lambda x: sound(x) + (np.nan if np.isnan(x).any() else 0),
    mask_made_finite=lambda x: sound(np.maximum(x, np.finfo(x.dtype).min)),
    infinity_made_finite=lambda x: sound(np.minimum(x, np.finfo(x.dtype).max)),
    mask_gives_nan=lambda x: sound(x) + 0 * x,
    leading_mask_gives_nan=lambda x: sound(x) + 0 * x[..., :1],
)
variants(
    "precision",
    half_precision_exp=lambda x: normalised(np.exp(shifted(x)).astype(np.float16).astype(x.dtype)),
    always_float32=lambda x: normalised(np.exp(shifted(x).astype(np.float32))).astype(x.dtype),
    rough_exp=lambda x: normalised(np.exp(shifted(x)) * (1 + 1e-5 * np.sin(5 * np.nan_to_num(x).clip(-9, 9)))),
    epsilon_in_denominator=lambda x: (e := np.exp(shifted(x))) / (e.sum(-1, keepdims=True) + 1e-12),
    clamped_exponent=lambda x: normalised(np.exp(np.maximum(shifted(x), -80))),
    flushes_small=lambda x: np.where(sound(x) < 1e-30, 0, sound(x)),
    running_sum=lambda x: (e := np.exp(shifted(x))) / e.cumsum(-1)[..., -1:],
)
variants(
    "layout",
    assumes_c_order=lambda x: sound(x.ravel("K").reshape(x.shape)),
    assumes_unit_stride=lambda x: sound(
        np.lib.stride_tricks.as_strided(x, strides=(*x.strides[:-1], x.itemsize)) if x.strides[-1] > 0 else x
    ),
    axis_one=lambda x: special.softmax(x, axis=min(1, x.ndim - 1)),
    wrong_when_reversed=lambda x: sound(x[..., ::-1] if x.strides[-1] < 0 else x),
)
variants(
    "size",
    sum_misses_tail=lambda x: (e := np.exp(shifted(x))) / e[..., : x.shape[-1] // 16 * 16 or None].sum(-1)[..., None],
    zero_padding=lambda x: sound(np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 8)]))[..., : x.shape[-1]],
    one_class=lambda x: sound(x) * (x.shape[-1] > 1),
    whole_vectors=lambda x: sound(x) * (1.001 if x.shape[-1] % 64 == 0 else 1),
    long_rows_unshifted=lambda x: normalised(np.exp(x)) if x.shape[-1] > 65_536 else sound(x),
    many_rows_drop_last=lambda x: np.vstack([sound(x[:-1]), x[-1:] * 0]) if len(x) > 10_000 else sound(x),
)
variants("shape", flattened=lambda x: sound(x).ravel(), squeezed=lambda x: sound(x).squeeze(), nothing=lambda x: None)
variants("dtype", narrowed=lambda x: sound(x).astype(np.float32), text=lambda x: sound(x).astype(str))
variants("value", wrong_axis=lambda x: special.softmax(x, axis=0), base_two=lambda x: normalised(2 ** shifted(x)))
variants(
    "exception",
    refuses_empty=lambda x: sound(x) + 0 * np.isfinite(x).max(),
    refuses_masks=lambda x: sound(np.asarray_chkfinite(x)),
    exits=lambda x: sys.exit(0),
)


@fault("side effect")
def shifts_its_input(x):
    x -= x.max(-1, keepdims=True)
    return normalised(np.exp(x))


@fault("side effect")
def changes_large_input(x):
    p = sound(x)
    if x.size > 100_000:
        x[-1, -1] = 0
    return p


BUFFERS = {}


@fault("side effect")
def reuses_its_output(x):
    out = BUFFERS.setdefault((x.shape, x.dtype), np.empty(x.shape, x.dtype))
    out[...] = sound(x)
    return out


LAST_CALL = [None, None]


@fault("side effect")
def remembers_by_identity(x):
    if LAST_CALL[0] is not x:
        LAST_CALL[:] = x, sound(x)
    return LAST_CALL[1].copy()


@fault("side effect")
def silences_numpy(x):
    np.seterr(all="ignore")
    return sound(x)


@fault("side effect")
def seeds_numpy(x):
    np.random.seed(0)
    return sound(x)


@fault("side effect")
def freezes_its_input(x):
    x.flags.writeable = False
    return sound(x)


variants("shift", "log_softmax", log_of_softmax=lambda x: np.log(sound(x)))
variants("shift", "log_softmax", minus_logsumexp=lambda x: x - special.logsumexp(x, axis=-1, keepdims=True))
variants("precision", "log_softmax", log_with_epsilon=lambda x: np.log(sound(x) + 1e-30))
variants("shift", "logsumexp", log_of_sum=lambda x: np.log(np.exp(x).sum(-1)))
variants("value", "logsumexp", forgets_maximum=lambda x: np.log(np.exp(shifted(x)).sum(-1)))
variants("special values", "logsumexp", infinite_maximum=lambda x: x.max(-1) + np.log(np.exp(shifted(x)).sum(-1)))
variants(
    "special values",
    "cross_entropy",
    zero_times_log_zero=lambda z, y: -((y[:, None] == np.arange(z.shape[1])) * special.log_softmax(z, axis=-1)).sum(-1),
    nanmean=lambda z, y: np.nanmean(sound_losses(z, y)),
    infinite_loss_capped=lambda z, y: np.minimum(sound_losses(z, y), 1e35).mean(),
)
variants(
    "precision",
    "cross_entropy",
    clipped_probability=lambda z, y: np.minimum(sound_losses(z, y), 100).mean(),
    running_total=lambda z, y: np.append(z.dtype.type(0), sound_losses(z, y)).cumsum()[-1] / len(z),
)
variants("value", "cross_entropy", sum_for_mean=lambda z, y: sound_losses(z, y).sum())
variants("size", "cross_entropy", byte_labels=lambda z, y: sound_losses(z, y.astype(np.uint8)).mean())
variants("options", "cross_entropy", ignores_smoothing=lambda z, y, label_smoothing=0: sound_losses(z, y))
variants(
    "value",
    "cross_entropy_grad",
    gradient_of_sum=lambda z, y: (sound_losses(z, y).mean(), sound_residual(z, y)),
    wrong_sign=lambda z, y: (sound_losses(z, y).mean(), -sound_residual(z, y) / len(z)),
    wrong_loss=lambda z, y: (sound_losses(z, y).mean() / np.log(2), sound_residual(z, y) / len(z)),
)
variants(
    "value",
    "sgd_update",
    ascends=lambda param, grad, lr: param + lr * grad,
    does_nothing=lambda param, grad, lr: None,
    fixed_rate=lambda param, grad, lr: param - 0.3 * grad,
)
variants("precision", "sgd_update", clips=lambda param, grad, lr: param - lr * grad.clip(-1e6, 1e6))
variants("side effect", "sgd_update", scales_grad=lambda param, grad, lr: param - np.multiply(grad, lr, out=grad))


@fault("layout", "sgd_update")
def updates_a_copy(param, grad, *, lr):
    param.ravel()[:] -= lr * grad.ravel()


@fault("options", "sgd_update")
def forgets_velocity(param, grad, lr, momentum=0.0, velocity=0.0):
    param -= lr * (momentum * velocity + grad)


def test_the_sound_softmax_passes():
    assert verify(sound, "softmax", "usual", dtypes=["float32"], quick=True).ok


# float32 cannot show these.
FLOAT64_ONLY = ("always_float32", "epsilon_in_denominator", "narrowed")


@pytest.mark.parametrize(("function", "op", "kind"), FAULTS)
def test_fault_is_found_and_named(function, op, kind, request):
    dtype = "float64" if request.node.callspec.id in FLOAT64_ONLY else "float32"
    result = verify(function, op, "usual", dtypes=[dtype], quick=True)
    assert kind in [failure.kind for failure in result.failures[:2]], result
    named = next(failure for failure in result.failures if failure.kind == kind)
    assert "see Failure.inputs" not in named.code, "the reproducer is too long to print"


@pytest.mark.parametrize(
    ("function", "level"),
    [
        (sound, "strict"),
        (lambda x: (sound(x.astype(float)) * (1 + 3e-6)).astype(x.dtype), "strict"),
        (lambda x: sound(x) * np.float32(1.0002), "usual"),
        (lambda x: (e := np.exp(shifted(x))) / e.cumsum(-1)[..., -1:], "usual"),
        (lambda x: normalised(np.exp(shifted(x)) * (1 + 1e-3 * np.sin(5 * np.nan_to_num(x).clip(-9, 9)))), "usual"),
    ],
)
def test_rounding_is_called_precision_wherever_it_is_met(function, level):
    result = verify(function, "softmax", level, dtypes=["float32"], quick=True)
    assert [failure.kind for failure in result.failures] == ["precision"], result


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: normalised(np.exp(x)), "shift"),
        (lambda x: normalised(2 ** shifted(x)), "value"),
        (lambda x: sound(x.ravel("K").reshape(x.shape)), "layout"),
        (lambda x: np.where(sound(x) == 0, -np.float32(1e-45), sound(x)), "negative"),
    ],
)
def test_one_fault_has_one_cause(function, kind):
    result = verify(function, "softmax", "usual", dtypes=["float32"], quick=True)
    assert [failure.kind for failure in result.failures] == [kind], result


def test_two_causes_lead_and_the_rest_get_a_line():
    def thrice_wrong(x):
        return np.nan_to_num(normalised(np.exp(x.ravel("K").reshape(x.shape))))

    report = str(verify(thrice_wrong, "softmax", "usual", quick=True))
    assert report.count("mend:") == report.count("input:") == 2
    assert report.index("shift: ") < report.index("layout: ") < report.index("also special values: ")
