"""16-bit tensors, autocast and `dtype=`."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softmaxkit.torch as adapter
from support.tensors import Traffic, assert_agree, each_half, each_reduction, every_function


@each_half
def test_half_precision_is_computed_in_float32(dtype, leaf, labels):
    *inputs, target = leaf(7, 4, dtype=dtype), leaf(3, 4, dtype=dtype), leaf(3, dtype=dtype), labels(3, 7)
    for i, actual in enumerate(every_function(*inputs, target)):
        expected = every_function(*(tensor.float() for tensor in inputs), target)[i].to(dtype)
        tolerance = 8 * torch.finfo(dtype).eps
        assert_agree(actual, expected, inputs[0 if i < 7 else 1], rtol=tolerance, atol=tolerance)


@each_half
@pytest.mark.parametrize("composed", [False, True])
def test_autocast_gives_float32_results_that_were_never_rounded(dtype, composed, leaf, labels, device):
    X, W, b = leaf(7, 4, dtype=dtype), leaf(3, 4, dtype=torch.float32), leaf(3, dtype=torch.float32)
    target = labels(3, 7)
    with torch.autocast(device, dtype):
        function = lambda X: every_function(X, W, b, target)  # noqa: E731
        results = torch.func.vjp(function, X)[0] if composed else function(X)
    # A GPU multiplies in bfloat16.
    exact = 7 if (device, dtype) == ("cuda", torch.bfloat16) else None
    assert_close(results[:exact], every_function(X.float(), W, b, target)[:exact])
    sum(result.sum() for result in results).backward()
    assert (X.grad.dtype, W.grad.dtype) == (dtype, torch.float32)


@pytest.mark.parametrize(("given", "asked"), [(torch.bfloat16, torch.float32), (torch.float32, torch.float64)], ids=str)
def test_a_wider_result_has_its_own_precision(given, asked, leaf, labels):
    X, W, target = leaf(7, 4, dtype=given), leaf(3, 4, dtype=given), labels(3, 7)
    wide_X, wide_W = X.to(asked), W.to(asked)
    assert_close(adapter.cross_entropy(X, target, dtype=asked), functional.cross_entropy(wide_X, target))
    expected = functional.cross_entropy(wide_X @ wide_W.T, target)
    assert_close(adapter.linear_cross_entropy(X, W, None, target, dtype=asked), expected)


def test_a_loss_scale_rescues_small_float16_gradients(device):
    logits = torch.tensor([[0, -20]], dtype=torch.float16, device=device, requires_grad=True)
    (adapter.cross_entropy(logits, torch.tensor([0], device=device)) * 2**15).backward()
    assert logits.grad[0, 1].item() == pytest.approx(2**15 * 2.0611536e-9, rel=2e-3)


@each_reduction
@pytest.mark.parametrize("ignored", [slice(2), slice(None)])
def test_the_deferred_float16_gradient_takes_every_weight(reduction, ignored, leaf, labels):
    logits, target = leaf(7, 3, dtype=torch.float16), labels(3, 7)
    target[ignored] = -100
    options = {"weight": leaf(3).detach().abs(), "sample_weight": labels(3, 7), "reduction": reduction}
    actual, expected = (
        adapter.cross_entropy(z, target, dtype=torch.float32, **options) for z in (logits, logits.float())
    )
    assert_agree(actual, expected, logits, rtol=2e-3, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "upstream", "bytes_a_logit"),
    [
        (torch.bfloat16, 1.0, 4),
        (torch.bfloat16, 0.5, 8),
        (torch.bfloat16, 0.3, 8),
        (torch.float16, 1.0, 6),
        (torch.float16, 1024.0, 6),
    ],
    ids=str,
)
def test_the_traffic_of_a_loss_under_autocast(dtype, upstream, bytes_a_logit):
    logits, target = torch.zeros(8, 100, dtype=dtype, requires_grad=True), torch.arange(8)
    with Traffic(logits.numel()) as traffic:
        with torch.autocast("cpu", dtype):
            loss = adapter.cross_entropy(logits, target)
        (loss * upstream).backward()
    assert traffic.bytes == bytes_a_logit * logits.numel()
    assert logits.grad[0, -1].item() == pytest.approx(upstream / 800, rel=1e-2)


@pytest.mark.gpu
def test_the_backward_pass_does_not_wait_for_the_gpu():
    logits = torch.zeros(8, 100, device="cuda", requires_grad=True)
    loss = adapter.cross_entropy(logits, torch.arange(8, device="cuda")) * 0.5
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.grad[0, -1].item() == pytest.approx(0.5 / 800, rel=1e-2)
