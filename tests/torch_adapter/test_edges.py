"""Class axes, unused weights and the ends of a dtype's range, by the kernels and by the composed formulas."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softmaxkit.torch as adapter
from support.tensors import assert_agree, each_reduction

LOWEST, LARGEST = torch.finfo(torch.float32).min, torch.finfo(torch.float32).max


@pytest.fixture(params=["kernel", "composed"])
def run(request):
    if request.param == "kernel":
        return lambda function, *inputs: function(*inputs)
    return lambda function, *inputs: torch.func.vjp(function, *inputs)[0]


@pytest.mark.parametrize(
    ("shape", "target_shape", "message"),
    [
        ((2, 3, 4, 5), (2, 3, 4, 5), "pass dim=-1 or dim=1"),
        ((2, 3, 3), (2, 3), "pass dim=-1 or dim=1"),
        ((2, 4, 4, 4), (2, 4, 4), "pass dim=-1 or dim=1"),
        ((2, 3, 4), (2, 4), "only on dim 1.*pass dim=1"),
    ],
)
def test_shapes_that_fit_torchs_class_axis_need_a_dim(shape, target_shape, message, run):
    logits = torch.zeros(shape)
    target = torch.zeros(target_shape, dtype=torch.float32 if shape == target_shape else torch.int64)
    with pytest.raises(ValueError, match=message):
        run(lambda z: adapter.cross_entropy(z, target), logits)
    assert_close(adapter.cross_entropy(logits, target, dim=1), functional.cross_entropy(logits, target))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_a_traced_call_needs_a_dim_too():
    with pytest.raises(ValueError, match="pass dim"):
        torch.jit.trace(
            lambda z, target: adapter.cross_entropy(z, target),
            (torch.zeros(2, 3, 3), torch.zeros(2, 3, dtype=torch.int64)),
            check_trace=False,
        )


def test_a_sequence_needs_no_dim(leaf, labels):
    logits, target = leaf(2, 5, 3), labels(3, 2, 5)
    assert_agree(adapter.cross_entropy(logits, target), functional.cross_entropy(logits.mT, target), logits)


@each_reduction
@pytest.mark.parametrize("unused", [math.inf, 1e38])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_weight_that_no_counted_row_uses_has_no_effect(dtype, unused, reduction, run, leaf, device):
    logits, target = leaf(4, 4, dtype=dtype), torch.tensor([0, 2, -100, 3], device=device)

    def loss(filler):
        weight = torch.tensor([1e-10, filler, 3e-10, filler], device=device)
        sample_weight = torch.tensor([1e-10, 2e-10, filler, 0], device=device)
        options = {"weight": weight, "sample_weight": sample_weight, "reduction": reduction, "dtype": torch.float32}
        return run(lambda z: adapter.cross_entropy(z, target, **options), logits)

    assert_agree(loss(unused), loss(1e-10), logits, atol=0, rtol=1e-5 if dtype == torch.float32 else 1e-2)


ROWS = [
    [1.0, 2.0, LOWEST],
    [LOWEST, LOWEST, LOWEST],
    [LARGEST, 0.0, LOWEST],
    [0.0, -20.0, -math.inf],
    [1000.0, 1001.0, 999.0],
]


def exact_log_p(z, temperature):
    """In float64, whose range holds every float32 logit at these temperatures."""
    gaps = (z - z.detach().amax(-1, keepdim=True)) / temperature
    return gaps.clamp_min(-1e200).log_softmax(-1)


FORMULAS = {
    "softmax": (lambda z, t: adapter.softmax(z, temperature=t), lambda z, t: exact_log_p(z, t).exp()),
    "entropy": (
        lambda z, t: adapter.entropy(z, temperature=t),
        lambda z, t: -(exact_log_p(z, t).exp() * exact_log_p(z, t)).sum(-1),
    ),
    "loss": (
        lambda z, t: adapter.cross_entropy(z, torch.zeros(len(z)).long(), temperature=t, reduction="none"),
        lambda z, t: -exact_log_p(z, t)[:, 0],
    ),
    "divergence": (
        lambda z, t: adapter.kl_divergence(z, z.detach() + torch.eye(3)[0], temperature=t, reduction="none"),
        lambda z, t: functional.kl_div(
            exact_log_p(z, t),
            exact_log_p((z.detach().float() + torch.eye(3)[0]).double(), t),
            reduction="none",
            log_target=True,
        ).sum(-1),
    ),
}


@pytest.mark.parametrize("temperature", [0.25, 4.0])
@pytest.mark.parametrize("name", FORMULAS)
def test_padding_and_huge_logits_with_a_temperature(name, temperature, run):
    ours, exact = FORMULAS[name]
    logits = torch.tensor(ROWS, requires_grad=True)
    actual, expected = run(lambda z: ours(z, temperature), logits), exact(logits.double(), temperature).float()
    assert_agree(actual, expected, logits, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", FORMULAS)
def test_padding_does_not_reach_a_learned_temperature(name):
    ours, exact = FORMULAS[name]
    logits, temperature = torch.tensor(ROWS).clamp_min(LOWEST), torch.tensor(0.25, requires_grad=True)
    expected = exact(logits.double(), temperature.double()).float()
    assert_agree(ours(logits, temperature), expected, temperature, rtol=1e-4, atol=1e-6)


def test_a_confident_row_keeps_its_digits(run):
    logits, rest = torch.tensor([0.0, -40.0], requires_grad=True), math.exp(-40)
    for function, value, slope in [
        (adapter.logsumexp, rest, rest),
        (adapter.entropy, 41 * rest, 40 * rest),
        (lambda z: adapter.log_softmax(z)[0], -rest, -rest),
        (lambda z: adapter.cross_entropy(z, torch.tensor(0)), rest, rest),
    ]:
        result = run(function, logits)
        actual = result.item(), torch.autograd.grad(result, logits)[0][1].item()
        assert actual == pytest.approx((value, slope), rel=1e-5, abs=0)


def test_the_logsumexp_of_infinite_rows(run):
    logits = torch.tensor([[math.inf, 0.0], [-math.inf, -math.inf], [math.nan, 0.0], [LARGEST, LARGEST]])
    assert_close(run(adapter.logsumexp, logits), logits.logsumexp(-1), equal_nan=True)
    assert_close(run(adapter.logsumexp, logits[:, :0]), logits[:, :0].logsumexp(-1))


def test_a_composed_mean_is_finite_though_a_rows_loss_is_not():
    logits, target = torch.tensor([[0.0, LOWEST]] * 4), torch.tensor([1, 0, 0, 0])
    actual = torch.func.vjp(lambda z: adapter.cross_entropy(z, target, temperature=0.5), logits)[0]
    assert_close(actual, torch.tensor(LARGEST / 2))


def test_a_mean_of_huge_losses_is_finite(run):
    logits, target = torch.tensor([[0.0, LOWEST]] * 4), torch.ones(4, dtype=torch.int64)
    assert_close(run(lambda z: adapter.cross_entropy(z, target), logits), torch.tensor(LARGEST))
    expected = torch.tensor(LARGEST / 20 / 0.5)
    actual = run(lambda z: adapter.cross_entropy(z, 0 * target, label_smoothing=0.1, temperature=0.5), logits)
    assert_close(actual, expected)
