"""`softmaxkit.torch.functional` and `torch.jit.script`, with calls as people write them for torch."""

import inspect

import pytest
import torch
from torch.nn import functional as torchs
from torch.testing import assert_close

import softmaxkit.torch as adapter
import softmaxkit.torch.functional as ours
from support.tensors import assert_agree

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:size_average", "ignore:Implicit dim")

# Of logits (4, 3), labels (4,), images (2, 3, 3, 3) and class weights (3,).
CALLS = {
    "plain": lambda F, z, y, images, w: F.cross_entropy(z, y),
    "keywords": lambda F, z, y, images, w: F.cross_entropy(target=y, input=z, weight=w, reduction="none"),
    "positional": lambda F, z, y, images, w: F.cross_entropy(z, y, w, None, 1, None, "sum", 0.1),
    "size_average": lambda F, z, y, images, w: F.cross_entropy(z, y, None, False),
    "reduce": lambda F, z, y, images, w: F.cross_entropy(z, y, reduce=False),
    "one row": lambda F, z, y, images, w: F.cross_entropy(z[0], y[0]),
    "bytes": lambda F, z, y, images, w: F.cross_entropy(z, y.byte()),
    "no rows": lambda F, z, y, images, w: F.cross_entropy(z[:0], y[:0], reduction="sum"),
    "soft": lambda F, z, y, images, w: F.cross_entropy(z, z.flip(0).softmax(1), w, label_smoothing=0.1),
    "wider target": lambda F, z, y, images, w: F.cross_entropy(z.float(), z.detach().softmax(1)),
    "negative target": lambda F, z, y, images, w: F.cross_entropy(z, z.detach()),
    "negative weight": lambda F, z, y, images, w: F.cross_entropy(z, y, -w),
    "images": lambda F, z, y, images, w: F.cross_entropy(images, images[:, 0].gt(0).long(), w, reduction="none"),
    "soft images": lambda F, z, y, images, w: F.cross_entropy(images, images.detach().softmax(1)),
    "sequences": lambda F, z, y, images, w: F.cross_entropy(z.view(2, 2, 3).transpose(1, 2), y.view(2, 2)),
    "softmax": lambda F, z, y, images, w: F.softmax(images, 1),
    "transposed": lambda F, z, y, images, w: F.softmax(input=z.T, dim=-1).view(-1),
    "dtype": lambda F, z, y, images, w: F.softmax(z.float(), -1, 3, torch.float64),
    "implicit dim": lambda F, z, y, images, w: F.log_softmax(images) + F.softmax(images[0]),
    "scalar": lambda F, z, y, images, w: F.softmax(z[0, 0], 0),
    "other names": lambda F, z, y, images, w: F.nll_loss(F.log_softmax(F.relu(z), dim=1), y),
}


@pytest.fixture
def arguments(leaf, labels):
    return leaf(4, 3), labels(3, 4), leaf(2, 3, 3, 3), leaf(3).detach().exp()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_means_what_it_does_in_torch(name, arguments):
    actual, expected = (CALLS[name](F, *arguments) for F in (ours, torchs))
    assert actual.is_contiguous()
    leaf = arguments[2 if name in ("images", "soft images", "softmax", "implicit dim") else 0]
    assert_agree(actual, expected, leaf, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_the_calls_compile(arguments):
    def every_call(F):
        # torch 2.7 cannot compile its own loss on bytes.
        return [call(F, *arguments) for name, call in CALLS.items() if name != "bytes"]

    torch.compiler.reset()
    compiled = torch.compile(every_call, fullgraph=True, backend="aot_eager")
    assert_close(compiled(ours), every_call(torchs), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cross_entropy"])
def test_the_signatures_are_torchs(name):
    own, theirs = (inspect.signature(getattr(F, name)).parameters.values() for F in (ours, torchs))
    assert [(each.name, each.kind, each.default) for each in own] == [(e.name, e.kind, e.default) for e in theirs]


def test_one_row_may_have_a_list_of_one_label(arguments):
    z, y = arguments[:2]
    assert_agree(ours.cross_entropy(z[0], y[:1]), torchs.cross_entropy(z[0], y[0]), z)


def test_the_kernels_do_the_work():
    """torch's own functions round these to 0."""
    logits = torch.tensor([[0.0, -30.0]])
    assert ours.cross_entropy(logits, torch.tensor([0])).item() == pytest.approx(9.357623e-14, rel=1e-5, abs=0)
    assert ours.log_softmax(logits, 1)[0, 0].item() == pytest.approx(-9.357623e-14, rel=1e-5, abs=0)


def test_autocast_gives_torchs_dtypes(arguments, device):
    z, y = arguments[0].bfloat16(), arguments[1]
    with torch.autocast(device, torch.bfloat16):
        assert_close(*([F.softmax(z, 1), F.cross_entropy(z, y)] for F in (ours, torchs)), rtol=2e-2, atol=0)


def test_the_errors_are_torchs():
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        ours.cross_entropy(torch.zeros(1, 3), torch.tensor([3]))
    with pytest.raises(IndexError, match="Dimension out of range"):
        ours.softmax(torch.zeros(1, 3), 2)


def test_torch_takes_the_tensors_that_the_kernels_cannot():
    nested = torch.nested.nested_tensor([torch.zeros(2, 4), torch.zeros(3, 4)], layout=torch.jagged)
    assert ours.softmax(nested, -1).values().eq(0.25).all()
    assert torch.fx.symbolic_trace(lambda x: ours.softmax(x, 0))(torch.zeros(2)).tolist() == [0.5, 0.5]


class Model(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.loss = adapter.CrossEntropyLoss(**options)

    def forward(self, z, y):
        return self.loss(ours.log_softmax(z, 1), y) + ours.cross_entropy(ours.softmax(z, dim=0), y)


def test_what_torch_has_too_can_be_scripted(arguments):
    z, y, _, weight = arguments
    model = Model(weight=weight, label_smoothing=0.1)
    assert_agree(torch.jit.script(model)(z, y), model(z, y), z)


class OwnFunction(torch.nn.Module):
    def forward(self, z):
        return adapter.entropy(z)


@pytest.mark.parametrize(
    ("subject", "named"),
    [
        (Model(z_loss=0.1), "CrossEntropyLoss with z_loss"),
        (adapter.LinearCrossEntropyLoss(), "LinearCrossEntropyLoss"),
        (OwnFunction(), "entropy"),
        (adapter.sample, "sample"),
    ],
)
def test_scripting_the_rest_names_the_cause_and_what_to_use(subject, named):
    with pytest.raises((TypeError, RuntimeError), match=f"cannot compile softmaxkit.torch.{named}.*torch.export"):
        torch.jit.script(subject)
