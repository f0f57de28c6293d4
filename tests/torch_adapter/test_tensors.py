"""Every kind of tensor is read rightly or refused by name, and is left as it was."""

import doctest

import pytest
import torch
from torch.testing import assert_close

import softmaxkit.torch as adapter
from softmaxkit.torch import _loss_kernels
from support.tensors import every_function


class Wrapper(torch.Tensor):
    """Like a DTensor, it has no storage of its own."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        raise AssertionError(f"{operator} was tried")


class Marked(torch.Tensor):
    pass


UNREADABLE = {
    "Wrapper": Wrapper,
    "nested": lambda tensor: torch.nested.nested_tensor([tensor, tensor], layout=torch.jagged),
    "sparse": lambda tensor: tensor.to_sparse(),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_tensor_is_refused_by_name_in_any_place(kind, leaf, labels):
    x, target, weights = leaf(3, 3).detach(), labels(3, 3), leaf(3).detach().abs()
    weighted = {"target": target, "weight": weights, "sample_weight": weights}
    for function, arguments in [
        (adapter.softmax, {"x": x, "where": x > 0}),
        (adapter.sample, {"logits": x, "where": x > 0}),
        (adapter.cross_entropy, {"logits": x, **weighted}),
        (adapter.kl_divergence, {"logits": x, "teacher_logits": x}),
        (adapter.linear_cross_entropy, {"X": x, "W": x, "b": weights, **weighted}),
    ]:
        for name, tensor in arguments.items():
            with pytest.raises(TypeError, match=f"^{name} .*{kind}"):
                function(**arguments | {name: UNREADABLE[kind](tensor)})


def test_other_tensors_that_cannot_be_read():
    x, freed = torch.zeros(2, 3), torch.zeros(2, dtype=torch.int64)
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no storage"):
        adapter.cross_entropy(x, freed)
    with pytest.raises(TypeError, match="float8"):
        adapter.softmax(x.to(torch.float8_e5m2))
    with pytest.raises(TypeError, match="float8"):
        adapter.cross_entropy(x, x.to(torch.float8_e5m2))


UNUSUAL = {
    "negated view": lambda x: torch.complex(x, -x).conj().imag,
    "zeros without storage": lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device),
    "expanded": lambda x: x[1].expand_as(x),
    "parameter": torch.nn.Parameter,
    "subclass": lambda x: x.as_subclass(Marked),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_an_unusual_tensor_is_read_rightly(kind, leaf):
    x = UNUSUAL[kind](leaf(2, 3).detach())
    assert_close(adapter.softmax(x).tolist(), torch.softmax(x, -1).tolist())


def test_the_meta_device_gives_shapes():
    arguments = torch.ones(7, 4), torch.ones(3, 4), torch.ones(3), torch.arange(7) % 3
    on_meta = every_function(*(tensor.to("meta") for tensor in arguments))
    assert [result.shape for result in on_meta] == [result.shape for result in every_function(*arguments)]


def test_every_storage_stays_resizable(leaf, labels):
    arguments = leaf(7, 4).detach().clone(), leaf(3, 4).detach().clone(), leaf(3).detach().clone(), labels(3, 7).clone()
    results = every_function(*(tensor.requires_grad_(tensor.is_floating_point()) for tensor in arguments))
    upstreams = [torch.ones_like(result) for result in results]
    torch.autograd.backward(results, upstreams)
    assert all(tensor.untyped_storage().resizable() for tensor in (*arguments, *upstreams))


def test_no_copies(monkeypatch):
    seen = []

    def spy(arrays, *options):
        seen.extend([*arrays[:2], *original(arrays, *options)])
        return seen[-2:]

    original = _loss_kernels.api.wide_loss
    monkeypatch.setattr(_loss_kernels.api, "wide_loss", spy)
    logits, target = torch.ones(9, 4, dtype=torch.bfloat16, requires_grad=True), torch.ones(9, dtype=torch.int64)
    adapter.cross_entropy(logits, target).backward()
    assert [tensor.data_ptr() for tensor in (logits, target, logits.grad)] == [seen[i].ctypes.data for i in (0, 1, 3)]
    with torch.no_grad():
        adapter.cross_entropy(logits, target)
    assert seen[-1] is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode, leaf, labels):
    arguments = leaf(7, 4), leaf(3, 4), leaf(3), labels(3, 7)
    with mode():
        actual = every_function(*arguments)
    assert not any(result.requires_grad for result in actual)
    assert_close(actual, every_function(*arguments))


@pytest.mark.parametrize("name", [*adapter.__all__, "functional"])
def test_docstring_examples(name):
    (examples,) = doctest.DocTestFinder(recurse=False).find(getattr(adapter, name), globs={})
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("layout", ["images", "channels last", "shifted"])
def test_logits_are_read_where_they_lie_and_the_gradient_is_not_copied(layout, monkeypatch):
    seen, original = [], _loss_kernels.api.wide_loss

    def spy(arrays, *options):
        seen.extend([arrays[0], *original(arrays, *options)])
        return seen[-2:]

    monkeypatch.setattr(_loss_kernels.api, "wide_loss", spy)
    images = torch.linspace(-3, 3, 2 * 5 * 8 * 40).sin().view(2, 5, 8, 40)
    logits, dim = {
        "images": (images, 1),
        "channels last": (images.contiguous(memory_format=torch.channels_last), 1),
        "shifted": (images[:, :-1], -1),
    }[layout]
    target = logits.argmin(dim)
    adapter.cross_entropy(logits.requires_grad_(), target, dim=dim).backward()
    assert (logits.data_ptr(), logits.grad.data_ptr()) == (seen[0].ctypes.data, seen[2].ctypes.data)
    expected = torch.nn.functional.cross_entropy(logits.movedim(dim, 1), target)
    assert_close(logits.grad, torch.autograd.grad(expected, logits)[0])
