"""softmaxkit.torch against torch's own functions, on each device."""

import doctest

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import softmaxkit  # noqa: E402
import softmaxkit.torch as adapter  # noqa: E402
from support.losses import OPTION_SETS, target_and_options  # noqa: E402

each_row_function = pytest.mark.parametrize("name", ["softmax", "log_softmax"])
each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def leaf(device, rng):
    return lambda *shape, dtype=torch.float64: torch.tensor(
        rng.normal(size=shape), dtype=dtype, device=device, requires_grad=True
    )


@pytest.fixture
def labels(device, rng):
    return lambda n_classes, *shape: torch.tensor(rng.integers(n_classes, size=shape), device=device)


def loss_arguments(names, rng, n_rows, n_classes, device):
    target, options = target_and_options(names, rng, n_rows, n_classes, "float64")
    options = {
        name: torch.tensor(value, device=device) if "weight" in name else value for name, value in options.items()
    }
    return torch.tensor(target, device=device), options


def assert_agree(actual, expected, inputs, **tolerances):
    """Equal values, and equal gradients under an upstream gradient of mixed signs."""
    assert_close(actual, expected, **tolerances)
    upstream = torch.linspace(-2, 3, actual.numel()).reshape(actual.shape).to(actual)
    assert_close(*(torch.autograd.grad(result, inputs, upstream) for result in (actual, expected)), **tolerances)


@each_row_function
@pytest.mark.parametrize("dim", [-1, 0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_rows_match_torch(name, dim, dtype, leaf):
    x = leaf(3, 19, 5, dtype=dtype)
    assert_agree(getattr(adapter, name)(x, dim), getattr(torch, name)(x, dim), x)
    assert_agree(getattr(adapter, name)(x.mT, axis=dim), getattr(torch, name)(x.mT, dim), x)


@each_row_function
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (700, 7)])
def test_rows_of_shapes_that_take_another_path(name, shape, leaf):
    x = leaf(*shape)
    assert_agree(getattr(adapter, name)(x), getattr(torch, name)(x, -1), x)


@each_row_function
def test_rows_pass_gradcheck_twice(name, leaf):
    assert torch.autograd.gradcheck(getattr(adapter, name), leaf(3, 5))
    assert torch.autograd.gradgradcheck(getattr(adapter, name), leaf(3, 5))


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
@pytest.mark.parametrize("names", [OPTION_SETS[5], OPTION_SETS[-1]])
def test_losses_pass_gradcheck(names, reduction, leaf, rng, device):
    target, options = loss_arguments(names, rng, 5, 3, device)
    options["reduction"], l2 = reduction, 0.0 if reduction == "none" else 0.25
    assert torch.autograd.gradcheck(lambda z: adapter.cross_entropy(z, target, **options), leaf(5, 3))
    assert torch.autograd.gradcheck(
        lambda *inputs: adapter.linear_cross_entropy(*inputs, target, l2=l2, **options),
        (leaf(5, 2), leaf(3, 2), leaf(3)),
    )


@pytest.mark.parametrize("trained", ["X", "W", "b", "XW"])
def test_any_of_the_linear_inputs_may_be_trained(trained, leaf, labels):
    tensors = {"X": leaf(7, 4), "W": leaf(3, 4), "b": leaf(3)}
    X, W, b = (tensor.requires_grad_(name in trained) for name, tensor in tensors.items())
    b, target = None if trained == "XW" else b, labels(3, 7)
    expected = functional.cross_entropy(functional.linear(X, W, b), target)
    assert_agree(adapter.linear_cross_entropy(X, W, b, target), expected, [tensors[name] for name in trained])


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


def every_function(X, W, b, target):
    return (
        adapter.softmax(X),
        adapter.log_softmax(X, 0),
        adapter.cross_entropy(X, target, label_smoothing=0.125),
        adapter.cross_entropy(X, target, reduction="none"),
        adapter.linear_cross_entropy(X, W, b, target, l2=0.25),
        adapter.linear_cross_entropy(X.detach(), W, None, target),
        adapter.linear_cross_entropy(X, W, b, target, reduction="none"),
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode, leaf, labels, monkeypatch):
    arguments = leaf(7, 4), leaf(3, 4), leaf(3), labels(3, 7)
    expected = every_function(*arguments)
    monkeypatch.delattr(softmaxkit, "cross_entropy_grad")
    monkeypatch.delattr(softmaxkit, "linear_cross_entropy_grad")
    with mode():
        actual = every_function(*arguments)
    assert not any(result.requires_grad for result in actual)
    assert_close(actual, expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_inside_torch_compile(backend, leaf, labels):
    def objective(*arguments):
        return sum(result.square().sum() for result in every_function(*arguments))

    torch.compiler.reset()
    compiled = torch.compile(objective, fullgraph=True, backend=backend)
    # A second count of rows makes the shapes symbolic. Inductor is slow, so it compiles only once.
    for n_rows in [7, 9] if backend == "aot_eager" else [7]:
        *inputs, target = leaf(n_rows, 4), leaf(3, 4), leaf(3), labels(3, n_rows)
        assert_agree(compiled(*inputs, target), objective(*inputs, target), inputs)
    if backend == "aot_eager":
        with torch.no_grad():
            assert_close(compiled(*inputs, target), objective(*inputs, target))


def test_no_copies(monkeypatch):
    seen = []

    def spy(logits, target, **options):
        seen.extend([logits, target, *original(logits, target, **options)])
        return seen[-2:]

    original = softmaxkit.cross_entropy_grad
    monkeypatch.setattr(softmaxkit, "cross_entropy_grad", spy)
    logits, target = torch.ones(9, 4, requires_grad=True), torch.ones(9, dtype=torch.int64)
    loss = adapter.cross_entropy(logits, target)
    loss.backward()
    tensors = [logits, target, logits.grad]
    assert [tensor.data_ptr() for tensor in tensors] == [seen[i].ctypes.data for i in (0, 1, 3)]


@each_half
def test_half_precision_is_computed_in_float32(dtype, leaf, labels):
    *inputs, target = leaf(7, 4, dtype=dtype), leaf(3, 4, dtype=dtype), leaf(3, dtype=dtype), labels(3, 7)
    for i, actual in enumerate(every_function(*inputs, target)):
        expected = every_function(*(tensor.float() for tensor in inputs), target)[i].to(dtype)
        tolerance = 8 * torch.finfo(dtype).eps
        assert_agree(actual, expected, inputs[0 if i < 4 else 1], rtol=tolerance, atol=tolerance)


@each_half
def test_autocast_keeps_results_in_float32(dtype, leaf, labels, device):
    X, W, b = leaf(7, 4, dtype=dtype), leaf(3, 4, dtype=torch.float32), leaf(3, dtype=torch.float32)
    with torch.autocast(device, dtype):
        results = every_function(X, W, b, labels(3, 7))
    sum(result.sum() for result in results).backward()
    assert {result.dtype for result in results} == {torch.float32}
    assert (X.grad.dtype, W.grad.dtype) == (dtype, torch.float32)


def test_a_loss_scale_rescues_small_float16_gradients(device):
    logits = torch.tensor([[0, -20]], dtype=torch.float16, device=device, requires_grad=True)
    (adapter.cross_entropy(logits, torch.tensor([0], device=device)) * 2**15).backward()
    assert logits.grad[0, 1].item() == pytest.approx(2**15 * 2.0611536e-9, rel=2e-3)


def test_a_second_derivative_of_a_loss_is_refused(leaf, labels):
    X, target = leaf(7, 4), labels(3, 7)
    for loss in (adapter.cross_entropy(X, target), adapter.linear_cross_entropy(X, leaf(3, 4), None, target)):
        with pytest.raises(NotImplementedError, match="second derivative"):
            torch.autograd.grad(loss, X, create_graph=True)


@pytest.mark.parametrize(("name", "shape"), [("target", (7, 3)), ("weight", (3,)), ("sample_weight", (7,))])
def test_a_gradient_that_is_not_computed_is_refused(name, shape, leaf, labels):
    with pytest.raises(ValueError, match=f"{name} requires a gradient"):
        adapter.cross_entropy(leaf(7, 3), **{"target": labels(3, 7), name: leaf(*shape).abs()})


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
    with pytest.raises(TypeError, match="int64"):
        adapter.softmax(target)
    with pytest.raises(TypeError, match="not both"):
        adapter.softmax(x, 0, axis=1)


@pytest.mark.parametrize("name", adapter.__all__)
def test_docstring_examples(name):
    (examples,) = doctest.DocTestFinder().find(getattr(adapter, name), globs={})
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed


def test_unsupported_transforms_raise_rather_than_lose_a_derivative():
    x = torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.vmap(adapter.softmax)(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        adapter.softmax(torch.autograd.forward_ad.make_dual(x, x))


def test_row_losses_with_a_gradient_keep_the_contract(device):
    X = torch.tensor([[1.0, 2.0], [torch.nan, 0.0], [torch.inf, 0.0]], device=device)
    W = torch.zeros(2, 2, device=device, requires_grad=True)
    target, weights = torch.tensor([0, -100, 1], device=device), torch.tensor([1.0, 1.0, 0.0], device=device)
    adapter.linear_cross_entropy(X, W, None, target, sample_weight=weights, reduction="none").sum().backward()
    assert_close(W.grad.cpu(), torch.tensor([[-0.5, -1.0], [0.5, 1.0]]))
    for features, b in ((X, W[0, :1]), (X[:, :1], None)):
        with pytest.raises(ValueError, match="shapes"):
            adapter.linear_cross_entropy(features, W, b, target, reduction="none")
