"""Classes that are padded with the lowest finite number, or masked."""

import math

import torch
from torch.testing import assert_close

import softmaxkit.torch as adapter

LOWEST = torch.finfo(torch.float32).min
X, W, B = torch.ones(1, 1), torch.tensor([[1.0], [0.5], [0]]), torch.tensor([0, 1, LOWEST])
LABELS = torch.tensor([0])


def test_autocast_does_not_round_a_bias_to_a_mask():
    def results():
        divergence = adapter.linear_kl_divergence(X, W, B, X, W, torch.tensor([0, 0, -200.0]))
        return adapter.linear_log_probs(X, W, B, LABELS, softcap=1.0), divergence

    expected = results()
    with torch.autocast("cpu"):
        assert_close(results(), expected, atol=0.01, rtol=0)


def test_the_gradient_of_a_scaled_entropy():
    def gradient(W, b):
        return torch.func.grad(lambda X: 2 * adapter.linear_log_probs(X, W, b, LABELS, return_entropy=True)[1].sum())(X)

    assert_close(gradient(W, B), gradient(W[:2], B[:2]))


def test_the_gradient_of_a_padded_teacher():
    def gradient(n_classes):
        teacher, logits = B[None, :n_classes].clone().requires_grad_(), torch.tensor([[1, 0, LOWEST]])[:, :n_classes]
        return torch.autograd.grad(adapter.cross_entropy(logits, teacher.softmax(-1), temperature=0.5), teacher)[0]

    assert_close(gradient(3), torch.nn.functional.pad(gradient(2), (0, 1)))


def test_nan_in_one_row_leaves_the_others_masks_alone():
    def first_row(other):
        rows, b = torch.tensor([[1.0], [other]]), torch.tensor([0, 1, -math.inf])
        return adapter.linear_log_probs(rows, W, b, LABELS.repeat(2), softcap=1.0, return_entropy=True)[0][0]

    assert_close(first_row(math.nan), first_row(2.0))
