"""The optimiser follows torch's step for step."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

import softmaxkit.torch as adapter
from softmaxkit.torch import _sgd

OPTIONS = [
    {},
    {"weight_decay": 0.3, "maximize": True},
    {"momentum": 0.9, "dampening": 0.4, "weight_decay": 0.1},
    {"momentum": 0.8, "nesterov": True, "maximize": True, "weight_decay": 0.1},
    {"momentum": 0.5, "lr": torch.tensor(0.25), "foreach": False},
    {"weight_decay": 30.0},
]


def parameters():
    torch.manual_seed(0)
    tensors = [
        torch.randn(7),
        torch.randn(300, 301),
        torch.randn(()),
        torch.randn(0),
        torch.randn(5, 3, dtype=torch.float64),
        torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.randn(6, 4)[:, ::2],
        torch.randn(9, dtype=torch.bfloat16),
        torch.randn(3, dtype=torch.complex64),
    ]
    return [torch.nn.Parameter(tensor) for tensor in tensors]


class Pair:
    """Ours and torch's, over equal parameters in two groups."""

    def __init__(self, make=parameters, **options):
        self.params, self.steps = (make(), make()), 0
        self.optimisers = [
            kind([{"params": own[:1], "lr": 0.5}, {"params": own[1:]}], **{"lr": 0.1} | copy.deepcopy(options))
            for kind, own in zip((adapter.SGD, torch.optim.SGD), self.params, strict=True)
        ]

    def step(self, change=lambda params: None):
        self.steps += 1
        for params, optimiser in zip(self.params, self.optimisers, strict=True):
            torch.manual_seed(self.steps)
            for param in params:
                param.grad = torch.randn_like(param)
            change(params)
            optimiser.step()
        assert_close(*self.params)
        ours, theirs = (optimiser.state_dict() for optimiser in self.optimisers)
        assert_close(ours["state"], theirs["state"])
        assert ours["param_groups"] == theirs["param_groups"]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_steps_under_a_scheduler(options):
    pair = Pair(**options)
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.7) for optimiser in pair.optimisers]
    for _ in range(3):
        pair.step()
        for scheduler in schedulers:
            scheduler.step()


def test_only_what_the_kernels_cannot_take_goes_to_torch(monkeypatch):
    pair, seen = Pair(momentum=0.9), []
    pair.step()
    original = _sgd.sgd
    monkeypatch.setattr(
        _sgd, "sgd", lambda params, *args, **more: (seen.extend(params), original(params, *args, **more))
    )
    pair.step()
    assert list(map(id, seen)) == [id(pair.params[0][i]) for i in (3, 6, 7, 8)]


CHANGES = {
    "a missing gradient": lambda params: setattr(params[1], "grad", None),
    "a transposed gradient": lambda params: setattr(params[1], "grad", params[1].grad.T.contiguous().T),
    "a broadcast gradient": lambda params: setattr(params[1], "grad", torch.ones(301).expand(300, 301)),
    "a sparse gradient": lambda params: setattr(params[1], "grad", params[1].grad.to_sparse()),
    "a narrower gradient": lambda params: setattr(params[1].grad, "data", params[1].grad.half()),
    "new memory": lambda params: setattr(params[1], "data", params[1].data + 1),
    "a gradient that is a parameter": lambda params: setattr(params[1], "grad", params[1].data),
}


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps(change, momentum):
    pair = Pair(momentum=momentum, dampening=0.5)
    for each in ("a missing gradient", None, None, change, None, None):
        pair.step(CHANGES.get(each, lambda params: None))


def test_momentum_that_comes_and_goes():
    pair = Pair()
    for momentum in (0, 0.5, 0.5, 0, 0.9):
        for optimiser in pair.optimisers:
            optimiser.param_groups[1]["momentum"] = momentum
        pair.step()


def test_parameters_that_share_memory():
    def overlapping():
        memory = torch.arange(200_000.0) / 1e5
        return [torch.nn.Parameter(each) for each in (torch.ones(1), memory[:150_000], memory[50_000:])]

    pair = Pair(overlapping, weight_decay=0.5)
    pair.step()
    pair.step()


def test_each_loads_the_others_state():
    pair = Pair(momentum=0.9)
    for _ in range(3):
        pair.step()
    files = io.BytesIO(), io.BytesIO()
    for optimiser, file in zip(pair.optimisers, files, strict=True):
        torch.save(optimiser.state_dict(), file)
    pair.step()
    for optimiser, file in zip(pair.optimisers, files[::-1], strict=True):
        optimiser.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    pair.step()
    pair.params, pair.optimisers = copy.deepcopy((pair.params, pair.optimisers))
    pair.step()


def test_a_closure_and_hooks():
    w, calls = torch.ones(2, requires_grad=True), []
    optimiser = adapter.SGD([w], lr=0.25)
    optimiser.register_step_post_hook(lambda *_: calls.append(w.tolist()))

    def closure():
        (loss := w.sum()).backward()
        return loss

    with torch.no_grad():
        assert optimiser.step(closure) == 2
    assert calls == [[0.75, 0.75]]


def test_a_step_spoils_a_graph_that_saved_the_old_values():
    w = torch.ones(2, requires_grad=True)
    loss, w.grad = (w * w).sum(), torch.ones(2)
    adapter.SGD([w], lr=0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("slope", "expected"), [(1.0, 0.75), (torch.inf, 1.0)])
def test_a_gradient_scaler(fused, slope, expected):
    w, scaler = torch.ones(2, requires_grad=True), torch.amp.GradScaler("cpu")
    scaler.scale((w * slope).sum()).backward()
    scaler.step(adapter.SGD([w], lr=0.25, fused=fused))
    assert w.tolist() == [expected] * 2


def test_a_differentiable_step():
    start = torch.ones(2, requires_grad=True)
    w = start * 1
    w.grad = start * 2
    adapter.SGD([w], lr=0.25, differentiable=True).step()
    assert_close(torch.autograd.grad(w.sum(), start)[0], torch.full((2,), 0.5))
