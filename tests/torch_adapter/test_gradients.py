"""Every floating tensor that requires a gradient gets one, and a 16-bit gradient is rounded once."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softmaxkit.torch as adapter
from support.tensors import assert_agree, each_half, each_reduction


def reduced(losses, sample_weight, reduction):
    losses = losses * sample_weight
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / sample_weight.sum()}[reduction]


@each_reduction
@pytest.mark.parametrize("trained", ["teacher", "logits teacher", "temperature", "teacher temperature sample_weight"])
def test_the_divergence(trained, reduction, leaf):
    tensors = {"logits": leaf(4, 3), "teacher": leaf(4, 3), "temperature": leaf().exp(), "sample_weight": leaf(4).exp()}
    tensors = {name: tensor.detach().requires_grad_(name in trained) for name, tensor in tensors.items()}
    logits, teacher, temperature, sample_weight = tensors.values()
    log_p, log_q = ((z / temperature).log_softmax(-1) for z in (logits, teacher))
    expected = reduced((log_q.exp() * (log_q - log_p)).sum(-1), sample_weight, reduction)
    options = {"temperature": temperature, "sample_weight": sample_weight, "reduction": reduction}
    assert_agree(adapter.kl_divergence(logits, teacher, **options), expected, [tensors[n] for n in trained.split()])


@each_reduction
@pytest.mark.parametrize(
    "trained", ["target", "weight", "sample_weight", "temperature", "label_smoothing", "softcap", "z_loss"]
)
def test_the_cross_entropy(trained, reduction, leaf):
    shapes = {"target": (4, 3), "weight": (3,), "sample_weight": (4,), "temperature": (), "label_smoothing": ()}
    shapes |= {trained: ()} if trained in ("softcap", "z_loss") else {}
    logits, given = leaf(4, 3), {name: leaf(*shape).sigmoid().detach() for name, shape in shapes.items()}
    given[trained].requires_grad_()
    z = given["softcap"] * (logits / given["softcap"]).tanh() if "softcap" in given else logits
    z, smoothing = z / given["temperature"], given["label_smoothing"]
    losses = -(given["weight"] * ((1 - smoothing) * given["target"] + smoothing / 3) * z.log_softmax(-1)).sum(-1)
    expected = reduced(losses + given.get("z_loss", 0) * z.logsumexp(-1) ** 2, given["sample_weight"], reduction)
    assert_agree(adapter.cross_entropy(logits, reduction=reduction, **given), expected, (logits, given[trained]))


def test_a_learned_temperature_with_a_z_loss(leaf, labels):
    logits, target, temperature = leaf(4, 3), labels(3, 4), leaf().exp()
    z = logits / temperature
    expected = functional.cross_entropy(z, target) + 0.5 * z.logsumexp(-1).square().mean()
    actual = adapter.cross_entropy(logits, target, temperature=temperature, z_loss=0.5)
    assert_agree(actual, expected, (logits, temperature))


def test_a_modules_temperature_may_be_a_parameter(leaf, labels, device):
    logits, target = leaf(4, 3), labels(3, 4)
    module = adapter.CrossEntropyLoss(temperature=torch.nn.Parameter(torch.tensor([0.5], device=device)))
    (temperature,) = module.parameters()
    assert_agree(module(logits, target), functional.cross_entropy(logits / temperature, target), (logits, temperature))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "entropy"])
def test_a_row_functions_temperature(name, leaf):
    x, temperature, function = leaf(4, 3), leaf().exp(), getattr(adapter, name)
    assert_agree(function(x, 0, temperature=temperature), function(x / temperature, 0), (x, temperature))


FUNCTIONS = {
    "mean": lambda z, y: adapter.cross_entropy(z, y, dtype=torch.float32),
    "rows": lambda z, y: adapter.cross_entropy(z, y, dtype=torch.float32, reduction="none"),
    "divergence": lambda z, y: adapter.kl_divergence(z, 30.0 * functional.one_hot(y, 50), dtype=torch.float32),
    "log_softmax": lambda z, y: adapter.log_softmax(z)[:, 0].float(),
    "logsumexp": lambda z, y: adapter.logsumexp(z).float(),
}


@each_half
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_16_bit_gradient_is_rounded_once(name, dtype, leaf, labels):
    logits, target = leaf(20, 50, dtype=dtype), labels(50, 20)
    # The upstream gradient of a 16-bit result has 16 bits itself.
    factor = -1.3 if name in ("mean", "rows", "divergence") else -1.25
    actual, expected = (
        torch.autograd.grad(FUNCTIONS[name](z, target).sum() * factor, logits)[0] for z in (logits, logits.float())
    )
    assert_close(actual, expected, rtol=torch.finfo(dtype).eps, atol=1e-7)
    assert (actual != expected).float().mean() < 0.01


@each_half
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "entropy"])
@pytest.mark.parametrize(
    ("shape", "dim", "masked"),
    [((700, 500), 0, True), ((700, 500), 1, True), ((300, 7), 1, False), ((3, 5), 1, False), ((1, 300_001), 1, False)],
)
def test_a_16_bit_gradient_is_that_of_float32_in_every_layout(name, shape, dim, masked, dtype, leaf, labels):
    x, options = leaf(*shape, dtype=dtype), {"where": labels(9, shape[1]) > 0, "temperature": 0.7} if masked else {}
    expected = getattr(adapter, name)(x.float(), dim, **options).to(dtype)
    assert_agree(getattr(adapter, name)(x, dim, **options), expected, x)
