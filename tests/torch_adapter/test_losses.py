"""The losses and their modules."""

import tracemalloc

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import softmaxkit.torch as adapter
from softmaxkit.torch._torch import unpacks_singly
from support.losses import OPTION_SETS, target_and_options
from support.tensors import Traffic, assert_agree, each_reduction


def loss_arguments(names, rng, n_rows, n_classes, device):
    target, options = target_and_options(names, rng, n_rows, n_classes, "float64")
    options = {
        name: torch.tensor(value, device=device) if "weight" in name else value for name, value in options.items()
    }
    return torch.tensor(target, device=device), options


@each_reduction
@pytest.mark.parametrize("names", [names.replace("+sample_weight", "") for names in OPTION_SETS[5:]])
def test_losses_match_torch(names, reduction, leaf, rng, device):
    target, options = loss_arguments(names, rng, 23, 6, device)
    options["reduction"] = reduction
    logits, X, W, b = leaf(23, 6), leaf(23, 9), leaf(6, 9), leaf(6)
    expected = functional.cross_entropy(logits, target, **options)
    assert_agree(adapter.cross_entropy(logits, target, **options), expected, logits)
    expected = functional.cross_entropy(functional.linear(X, W, b), target, **options)
    assert_agree(adapter.linear_cross_entropy(X, W, b, target, **options), expected, (X, W, b))


@each_reduction
def test_cap_temperature_and_z_loss(reduction, leaf, labels):
    def expected(z):
        z = 2 * torch.tanh(z / 2) / 0.5
        losses = functional.cross_entropy(z, target, reduction="none") + 0.25 * z.logsumexp(-1) ** 2
        return losses if reduction == "none" else getattr(losses, reduction)()

    X, W, target = leaf(7, 4), leaf(3, 4), labels(3, 7)
    options = {"softcap": 2.0, "temperature": 0.5, "z_loss": 0.25, "reduction": reduction}
    assert_agree(adapter.cross_entropy(X, target, **options), expected(X), X)
    assert_agree(adapter.linear_cross_entropy(X, W, None, target, **options), expected(X @ W.T), (X, W))


@each_reduction
def test_divergence_matches_torch(reduction, leaf):
    logits, teacher = leaf(2, 5, 3), leaf(2, 5, 3).detach()
    log_p, log_q = ((z / 2).log_softmax(1) for z in (logits, teacher))
    losses = functional.kl_div(log_p, log_q, log_target=True, reduction="none").sum(1)
    expected = losses if reduction == "none" else getattr(losses, reduction)()
    assert_agree(adapter.kl_divergence(logits, teacher, dim=1, temperature=2.0, reduction=reduction), expected, logits)


def test_a_teacher_may_run_in_inference_mode(leaf):
    with torch.inference_mode():
        teacher = leaf(2, 3).detach() * 2
    assert torch.autograd.gradgradcheck(lambda z: adapter.kl_divergence(z, teacher), leaf(2, 3))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("trained", ["X", "W", "b", "XW"])
def test_any_of_the_linear_inputs_may_be_trained(trained, reduction, leaf, labels):
    tensors = {"X": leaf(7, 4), "W": leaf(3, 4), "b": leaf(3)}
    X, W, b = (tensor.requires_grad_(name in trained) for name, tensor in tensors.items())
    b, target = None if trained == "XW" else b, labels(3, 7)
    expected = functional.cross_entropy(functional.linear(X, W, b), target, reduction=reduction)
    actual = adapter.linear_cross_entropy(X, W, b, target, reduction=reduction)
    assert_agree(actual, expected, [tensors[name] for name in trained])


@each_reduction
@pytest.mark.parametrize("rows", [(), (2, 5)])
def test_leading_axes_are_rows(rows, reduction, leaf, labels):
    X, W, target = leaf(*rows, 4), leaf(3, 4), labels(3, *rows)
    options = {"sample_weight": labels(3, *rows) + 1, "reduction": reduction}
    expected = adapter.cross_entropy(X @ W.T, target, **options)
    assert_agree(adapter.linear_cross_entropy(X, W, None, target, **options), expected, (X, W))


@each_reduction
def test_torchs_own_class_axis(reduction, leaf, labels):
    logits = leaf(2, 3, 4, 5)
    for target in (labels(3, 2, 4, 5), leaf(2, 3, 4, 5).detach().softmax(1)):
        expected = functional.cross_entropy(logits, target, reduction=reduction)
        assert_agree(adapter.cross_entropy(logits, target, dim=1, reduction=reduction), expected, logits)


def test_a_confident_row_keeps_its_loss_and_gradient(device):
    logits = torch.tensor([[0.0, -30.0]], device=device, requires_grad=True)
    loss = adapter.cross_entropy(logits, torch.tensor([0], device=device))
    loss.backward()
    assert [loss.item(), *logits.grad[0].tolist()] == pytest.approx(
        [9.357623e-14, -9.357623e-14, 9.357623e-14], abs=0, rel=1e-5
    )


def test_gradients_accumulate_over_a_retained_graph(leaf, labels):
    logits, target = leaf(7, 3), labels(3, 7)
    # Through a view, autograd would adopt a saved gradient as logits.grad and then add to it.
    loss = adapter.cross_entropy(logits.view(7, 3), target)
    for retain in (True, True, False):
        loss.backward(retain_graph=retain)
    assert_close(logits.grad, 3 * torch.autograd.grad(functional.cross_entropy(logits, target), logits)[0])


def test_under_activation_checkpointing(leaf, labels):
    X, W, target = leaf(7, 4), leaf(3, 4), labels(3, 7)
    loss = checkpoint(adapter.linear_cross_entropy, X, W, None, target, use_reentrant=False)
    assert_agree(loss, functional.cross_entropy(X @ W.T, target), (X, W))


def test_a_loss_may_be_changed_in_place(leaf, labels):
    logits, target = leaf(7, 3), labels(3, 7)
    loss = adapter.cross_entropy(logits, target)
    loss /= 4
    assert_agree(loss, functional.cross_entropy(logits, target) / 4, logits)


@pytest.mark.skipif(not unpacks_singly(), reason="an old torch checks all saved tensors at once")
def test_the_arguments_may_be_changed_before_the_backward_pass(leaf, labels):
    x, target = leaf(7, 3), labels(3, 7)
    (expected,) = torch.autograd.grad(functional.cross_entropy(x * 2, target), x)
    loss = adapter.cross_entropy(logits := x * 2, target)
    logits.zero_(), target.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, x, create_graph=True)
    assert_close(torch.autograd.grad(loss, x)[0], expected)


def test_a_loss_lets_go_of_its_logits_after_the_backward_pass(leaf, labels):
    logits = leaf(7, 3) * 2
    loss, storage = adapter.cross_entropy(logits, labels(3, 7)), StorageWeakRef(logits.untyped_storage())
    del logits
    loss.backward()
    assert storage.expired()


def test_an_ignored_row_has_no_gradient_whatever_comes_from_upstream(leaf, labels):
    X, W, target = leaf(7, 4), leaf(3, 4), labels(3, 7)
    target[2] = -100
    expected = functional.cross_entropy(X, target, reduction="none").sqrt()
    assert_agree(adapter.cross_entropy(X, target, reduction="none").sqrt(), expected, X)
    expected = functional.cross_entropy(X @ W.T, target, reduction="none").sqrt()
    assert_agree(adapter.linear_cross_entropy(X, W, None, target, reduction="none").sqrt(), expected, (X, W))


def test_a_nan_from_upstream_is_passed_on(leaf, labels):
    X, W, target = leaf(3, 4), leaf(3, 4), labels(3, 3)
    losses = adapter.linear_cross_entropy(X, W, None, target, reduction="none")
    losses.backward(torch.tensor([1, torch.nan, -1]).to(X))
    assert X.grad.isnan().any(1).tolist() == [False, True, False]
    assert W.grad.isnan().all()


def peak_bytes(function):
    """Of NumPy's arrays, which the kernels use."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_row_losses_do_not_store_the_scores():
    X, W, target = torch.ones(4000, 4, requires_grad=True), torch.ones(9000, 4, requires_grad=True), torch.arange(4000)

    def step():
        adapter.linear_cross_entropy(X, W, None, target, reduction="none").backward(torch.linspace(-1, 1, 4000))

    with Traffic(len(X) * len(W) // 10) as traffic:
        step()
    assert traffic.bytes == 0
    assert peak_bytes(step) < len(X) * len(W) * X.element_size() / 2


def test_a_frozen_head_has_no_gradient_computed():
    X, W, target = torch.ones(8, 256, requires_grad=True), torch.ones(5000, 256), torch.arange(8)
    assert peak_bytes(lambda: adapter.linear_cross_entropy(X, W, None, target).backward()) < W.nbytes / 2


def test_bad_arguments(leaf, labels):
    x, target = leaf(2, 3), labels(3, 2)
    with pytest.raises(ValueError, match=r"target\[0\] is [345]"):
        adapter.cross_entropy(x, target + 3)
    with pytest.raises(ValueError, match="l2"):
        adapter.linear_cross_entropy(x, leaf(3, 3), None, target, l2=0.5, reduction="none")
    with pytest.raises(ValueError, match=r"target.*\(5, 2\)"):
        adapter.linear_cross_entropy(leaf(2, 5, 3), leaf(3, 3), None, labels(3, 5, 2))
    with pytest.raises(TypeError, match="target must be a tensor"):
        adapter.cross_entropy(x, [0, 1])


def test_row_losses_with_a_gradient_keep_the_contract(device):
    X = torch.tensor([[1.0, 2.0], [torch.nan, 0.0], [torch.inf, 0.0]], device=device)
    W = torch.zeros(2, 2, device=device, requires_grad=True)
    target, weights = torch.tensor([0, -100, 1], device=device), torch.tensor([1.0, 1.0, 0.0], device=device)
    adapter.linear_cross_entropy(X, W, None, target, sample_weight=weights, reduction="none").sum().backward()
    assert_close(W.grad.cpu(), torch.tensor([[-0.5, -1.0], [0.5, 1.0]]))
    for features, b in ((X, W[0, :1]), (X[:, :1], None)):
        with pytest.raises(ValueError, match="shape"):
            adapter.linear_cross_entropy(features, W, b, target, reduction="none")


@pytest.mark.parametrize("shape", [(3,), (5, 3), (5, 3, 2, 4)])
@pytest.mark.parametrize("options", [{}, {"reduction": "none", "label_smoothing": 0.25}, {"reduction": "sum"}])
def test_the_module_replaces_torchs(shape, options, leaf, labels):
    logits, weight, dim = leaf(*shape), leaf(3).detach().abs(), min(1, len(shape) - 1)
    ours, torchs = (
        adapter.CrossEntropyLoss(torch.ones_like(weight), **options),
        torch.nn.CrossEntropyLoss(weight, **options),
    )
    ours.load_state_dict(torchs.state_dict())
    for target in (labels(3, *shape[:dim], *shape[2:]), leaf(*shape).detach().softmax(dim)):
        assert_agree(ours(logits, target), torchs(logits, target), logits)
    learned = target.requires_grad_()
    assert_agree(ours(input=logits, target=learned), torchs(logits, learned), (logits, learned))


def test_the_linear_module_takes_sequences(leaf, labels):
    X, W, b, target = leaf(2, 5, 4), leaf(3, 4), leaf(3), labels(3, 2, 5)
    options = {"weight": leaf(3).detach().abs(), "ignore_index": 1, "label_smoothing": 0.25, "reduction": "none"}
    expected = functional.cross_entropy(functional.linear(X, W, b).mT, target, **options)
    assert_agree(adapter.LinearCrossEntropyLoss(**options)(X, W, b, target), expected, (X, W, b))
