"""sample: its generators, its options for each row, and the log-probability."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import softmaxkit
import softmaxkit.torch as adapter
from support.tensors import assert_agree

EACH_ROWS = {
    "temperature": [1.0, 0.5, 0.0, 2.0],
    "top_k": [None, 5, 2, -1],
    "top_p": [0.8, 0.9, None, 1.0],
    "min_p": [0.0, None, 0.1, 0.5],
}


def test_a_seed_draws_what_it_does_for_an_array(leaf, labels):
    logits, where = leaf(50, 9, dtype=torch.float32), labels(4, 9) > 0
    options = {"temperature": 2.0, "top_k": 5, "top_p": 0.9, "min_p": 0.1}
    expected = softmaxkit.sample(logits.detach().cpu().numpy(), 7, where=where.cpu().numpy(), **options)
    for rng in (7, np.random.default_rng(7)):
        assert_close(adapter.sample(logits, rng, where=where, **options), torch.from_numpy(expected).to(logits.device))


def test_torchs_generators_decide_the_draws(device):
    def two_draws(generator):
        return torch.stack([adapter.sample(torch.zeros(50, 9, device=device), generator) for _ in range(2)])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(3)
        first, second = draws = two_draws(None)
    assert (first != second).any()
    assert_close(two_draws(torch.Generator().manual_seed(3)), draws)


@pytest.mark.parametrize("make", [int, np.random.default_rng, lambda seed: torch.Generator().manual_seed(seed)])
def test_a_row_draws_what_it_would_alone(make, leaf):
    logits = leaf(4, 30).detach()
    together = adapter.sample(logits, [make(seed) for seed in range(4)], return_log_prob=True, **EACH_ROWS)
    for i, row in enumerate(logits):
        options = {name: values[i] for name, values in EACH_ROWS.items()}
        assert_close(adapter.sample(row, make(i), return_log_prob=True, **options), [each[i] for each in together])


def test_options_and_seeds_may_be_tensors(leaf, device):
    logits = leaf(4, 30, dtype=torch.bfloat16)
    given = {"rng": [3, 1, 4, 1], "temperature": [1.0, 0.5, 0.0, 2.0], "top_k": [0, 5, 2, 9], "top_p": 0.75}
    tensors = {name: torch.tensor(values, device=device) for name, values in given.items()}
    tensors["temperature"] = tensors["temperature"].bfloat16()
    actual = adapter.sample(logits, return_log_prob=True, **tensors)
    assert_close(actual, adapter.sample(logits, return_log_prob=True, **given))
    assert actual[1].dtype == torch.float32


def test_a_bad_option_names_its_row():
    with pytest.raises(ValueError, match=r"top_p\[1\]"):
        adapter.sample(torch.zeros(2, 3), top_p=torch.tensor([0.5, 1.5]))


def test_the_log_probability_is_differentiable_among_the_classes_kept(device):
    row = [0.5, 2.0, 1.0, -1.0, 1.0, 9.0]
    logits = torch.tensor([row] * 5, dtype=torch.float64, device=device, requires_grad=True)
    temperature = torch.tensor([2.0, 1.0, 1.0, 0.5, 0.0], dtype=torch.float64, device=device, requires_grad=True)
    cuts = {"top_k": [None, 2, 0, 0, 0], "top_p": [1, 1, 0.5, 1, 1], "min_p": [0, 0, 0, 0.04, 0]}
    kept = [[1, 1, 1, 1, 1, 0], [0, 1, 1, 0, 1, 0], [0, 1, 1, 0, 1, 0], [1, 1, 1, 0, 1, 0], [0, 1, 0, 0, 0, 0]]
    where = torch.arange(6, device=device) < 5
    classes, log_prob = adapter.sample(logits, 1, temperature=temperature, where=where, return_log_prob=True, **cuts)
    z = (logits / temperature.clamp_min(0.1)[:, None]).masked_fill(torch.tensor(kept, device=device) == 0, -torch.inf)
    assert_agree(log_prob, z.log_softmax(-1).gather(-1, classes[:, None])[:, 0], (logits, temperature))


@pytest.mark.slow
def test_options_for_each_row_compile(leaf):
    def draws(logits, temperature):
        first = adapter.sample(logits, [3, 1, 4, 1], return_log_prob=True, **EACH_ROWS)
        second = adapter.sample(
            logits, torch.arange(4), temperature=temperature, top_k=np.arange(4), return_log_prob=True
        )
        return first[0] + second[0] + first[1] + second[1] + adapter.sample(logits, top_k=1)

    torch.compiler.reset()
    inputs = leaf(4, 30), leaf(4).exp()
    assert_agree(torch.compile(draws, fullgraph=True, backend="aot_eager")(*inputs), draws(*inputs), inputs)
