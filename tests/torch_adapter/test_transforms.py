"""Higher derivatives, torch.func, tracing and torch.compile. The kernels' own results are the standard."""

import io

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

import softmaxkit.torch as adapter
from support.tensors import assert_agree, each_reduction, every_function

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def arguments(leaf, labels):
    return lambda n_rows=5: (leaf(n_rows, 4), leaf(3, 4), leaf(3), labels(3, n_rows))


def total(*arguments):
    return sum(result.square().sum() for result in every_function(*arguments))


@each_reduction
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.25])
def test_composed_losses_equal_the_kernels(reduction, soft, smoothing, leaf, labels):
    X, W, b, teacher = leaf(5, 3), leaf(3, 3), leaf(3), leaf(5, 3).detach()
    target = teacher.softmax(-1) if soft else labels(3, 5).index_fill(0, labels(1, 1), -100)
    shared = {"sample_weight": torch.tensor([2, 0, 1, 3, 1]).to(X), "reduction": reduction, "temperature": 0.5}
    options = shared | {"weight": leaf(3).detach().abs(), "label_smoothing": smoothing, "softcap": 2.0, "z_loss": 0.25}
    X.data[1] = torch.nan
    for function, inputs in [
        (lambda X: adapter.cross_entropy(X, target, **options), (X,)),
        (lambda X: adapter.kl_divergence(X, teacher, **shared), (X,)),
        (lambda *model: adapter.linear_cross_entropy(*model, target, **options), (X, W, b)),
    ]:
        assert_agree(torch.func.vjp(function, *inputs)[0], function(*inputs), inputs)


def test_composed_losses_keep_masked_classes_and_empty_means(leaf, labels):
    logits, teacher, target = leaf(4, 3), leaf(4, 3).detach(), labels(2, 4)
    logits.data[:, 2] = teacher[:, 2] = -torch.inf
    for function in [
        lambda z: adapter.cross_entropy(z, target, softcap=2.0, z_loss=0.25),
        lambda z: adapter.cross_entropy(z, teacher.softmax(-1)),
        lambda z: adapter.cross_entropy(z, torch.full_like(target, -100)),
        lambda z: adapter.kl_divergence(z, teacher),
        adapter.entropy,
    ]:
        assert_agree(torch.func.vjp(function, logits)[0], function(logits), logits, equal_nan=True)


@each_reduction
def test_second_derivatives_of_the_losses(reduction, leaf, labels):
    target, teacher, options = labels(3, 3), leaf(3, 3).detach(), {"reduction": reduction, "temperature": 0.5}
    for function, inputs in [
        (lambda z: adapter.cross_entropy(z, target, z_loss=0.25, **options), leaf(3, 3)),
        (lambda z: adapter.kl_divergence(z, teacher, **options), leaf(3, 3)),
        (lambda *model: adapter.linear_cross_entropy(*model, target, **options), (leaf(3, 2), leaf(3, 2), leaf(3))),
    ]:
        assert torch.autograd.gradcheck(
            function, inputs, check_batched_grad=True, check_forward_ad=True, fast_mode=True
        )
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_the_hessian_with_tied_embeddings(leaf, labels):
    W, tokens, target = leaf(3, 2), labels(3, 5), labels(3, 5)
    expected = torch.func.hessian(lambda W: functional.cross_entropy(W[tokens] @ W.T, target))(W)

    def ours(W):
        return adapter.linear_cross_entropy(W[tokens], W, None, target)

    assert_close(torch.autograd.functional.hessian(ours, W, vectorize=True), expected)
    assert_close(torch.func.hessian(ours)(W), expected)


def test_the_divergence_is_curved_where_it_is_zero(leaf):
    z = leaf(4).detach()
    p, hessian = z.softmax(-1), torch.autograd.functional.hessian(lambda x: adapter.kl_divergence(x, z + 1), z)
    assert_close(hessian, p.diag() - p.outer(p))


def test_func_grad_and_forward_mode(arguments):
    *inputs, target = arguments()
    expected = torch.autograd.grad(total(*inputs, target), inputs)
    assert_close(torch.func.grad(total, (0, 1, 2))(*inputs, target), expected)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(tensor.detach(), torch.ones_like(tensor)) for tensor in inputs]
        assert_close(forward_ad.unpack_dual(total(*duals, target)).tangent, sum(map(torch.sum, expected)))


def test_per_example_gradients(leaf, labels):
    X, W, b, target = leaf(2, 5, 4), leaf(3, 4), leaf(3), labels(3, 2, 5)
    expected = [torch.autograd.grad(total(X[i], W, b, target[i]), W)[0] for i in range(2)]
    assert_close(torch.vmap(torch.func.grad(total, 1), (0, None, None, 0))(X, W, b, target), torch.stack(expected))


def test_vectorised_jacobians(arguments):
    *inputs, target = arguments()

    def function(*inputs):
        return every_function(*inputs, target)

    expected = torch.autograd.functional.jacobian(function, tuple(inputs))
    assert_close(torch.autograd.functional.jacobian(function, tuple(inputs), vectorize=True), expected)
    assert_close(torch.func.jacrev(function, (0, 1, 2))(*inputs), expected)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("temperature", lambda x: adapter.softmax(x, temperature=-1.0)),
        ("where", lambda x: adapter.entropy(x, where=torch.ones(4, 2, 3, dtype=torch.bool))),
        ("reduction", lambda x: adapter.cross_entropy(x, torch.arange(2), reduction="avg")),
        ("target", lambda x: adapter.cross_entropy(x, torch.arange(1))),
        ("sample_weight", lambda x: adapter.cross_entropy(x, torch.arange(2), sample_weight=torch.ones(1))),
        ("teacher_logits", lambda x: adapter.kl_divergence(x, torch.ones(1, 3))),
        ("l2", lambda x: adapter.linear_cross_entropy(x, x, None, torch.arange(2), l2=1.0, reduction="none")),
        ("out of bounds", lambda x: adapter.cross_entropy(x, torch.tensor([0, -1]))),
        ("out of bounds", lambda x: adapter.cross_entropy(x, torch.tensor([0, 1.5]))),
    ],
)
def test_bad_arguments_under_a_transform(message, function):
    with pytest.raises((ValueError, RuntimeError, IndexError), match=message):
        torch.func.vjp(function, torch.zeros(2, 3))


class Everything(torch.nn.Module):
    def forward(self, X, W, b, target):
        return total(X, W, b, target)


def saved_and_loaded(module, examples):
    torch.jit.save(torch.jit.trace(module, examples), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


TRACERS = {
    "make_fx": lambda module, examples: make_fx(module)(*examples),
    "before dispatch": lambda module, examples: make_fx(module, pre_dispatch=True)(*examples),
    "jit": saved_and_loaded,
    "export": lambda module, examples: torch.export.export(module, examples).module(),
}


@pytest.mark.parametrize(
    "tracer", ["make_fx", "before dispatch", "jit", pytest.param("export", marks=pytest.mark.slow)]
)
def test_a_traced_graph_depends_on_its_input(tracer, arguments):
    graph, others = TRACERS[tracer](Everything(), arguments()), arguments()
    assert_agree(graph(*others), total(*others), others[:3])


def test_symbolic_tracing_is_refused_by_name():
    with pytest.raises(TypeError, match=r"symbolic_trace.*softmaxkit"):
        torch.fx.symbolic_trace(lambda x: adapter.softmax(x))


def test_a_traced_draw_depends_on_its_input():
    graph = make_fx(lambda logits: adapter.sample(logits, top_k=1))(torch.tensor([1.0, 0.0]))
    assert graph(torch.tensor([0.0, 1.0])) == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_graph_takes_each_calls_options(backend, arguments):
    torch.compiler.reset()
    compiled = torch.compile(total, fullgraph=True, backend=backend, dynamic=True)
    for n_rows, number in [(5, 0.25), (7, 0.5), (9, 0.75)]:
        inputs = arguments(n_rows)
        assert_agree(compiled(*inputs, number), total(*inputs, number), inputs[:3])


@pytest.mark.slow
def test_modules_autocast_sampling_and_transforms_compile(leaf, labels, device):
    modules = adapter.CrossEntropyLoss(z_loss=0.25), adapter.LinearCrossEntropyLoss()

    def step(X, W, target):
        with torch.autocast(device, torch.float16):
            loss = modules[0](X @ W.T, target) + modules[1](X, W, None, target)
        drawn = adapter.sample(X, 3, top_p=0.9) + adapter.sample(X, top_k=1)
        return loss + drawn.sum() + torch.vmap(adapter.entropy)(X).sum()

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    *inputs, target = leaf(5, 4, dtype=torch.float32), leaf(3, 4, dtype=torch.float32), labels(3, 5)
    assert_agree(compiled(*inputs, target), step(*inputs, target), inputs)
    with torch.no_grad():
        assert_close(compiled(*inputs, target), step(*inputs, target))


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="the tag came with torch 2.8")
def test_operators_that_wait_for_a_check_stay_out_of_cuda_graphs():
    def is_unsafe(name):
        return torch.Tag.cudagraph_unsafe in getattr(torch.ops.softmaxkit, name).default.tags

    assert all(map(is_unsafe, ("cross_entropy", "cross_entropy_backward", "head")))
    assert not is_unsafe("softmax")


@pytest.mark.slow
def test_every_form_of_an_argument_compiles(leaf, labels):
    def calls(x, target, number, whole, tensor):
        z, y = x[0], target[0]
        return (
            *(adapter.logsumexp(x, dims, True) for dims in ((0, -1), [1], None)),
            adapter.entropy(x, axis=(1, 2), keepdims=True, where=x[0] > -1, temperature=2),
            adapter.softmax(x, (2, 0), temperature=number),
            adapter.log_softmax(x, axis=None, temperature=tensor, dtype=torch.float32),
            adapter.cross_entropy(x, target, ignore_index=whole, label_smoothing=number, temperature=tensor),
            adapter.cross_entropy(x, x.softmax(1), dim=1, softcap=3, reduction="none"),
            adapter.cross_entropy(z, y, weight=z[0].detach().exp(), sample_weight=y > 0, temperature=tensor.detach()),
            adapter.kl_divergence(x, x.flip(0), dim=0, temperature=tensor),
            *(adapter.sample(x, 3, top_k=top_k, top_p=None, min_p=None).double() for top_k in (whole, 0, -1)),
        )

    torch.compiler.reset()
    compiled = torch.compile(calls, fullgraph=True, backend="aot_eager")
    x, target, tensor = leaf(2, 4, 3), labels(3, 2, 4), leaf(1).exp()
    for number, whole in [(np.float32(0.25), np.int64(1)), (np.float32(0.5), np.int64(2))]:
        actual, expected = (function(x, target, number, whole, tensor) for function in (compiled, calls))
        assert_close(actual, expected)
        totals = (sum(result.square().sum() for result in results) for results in (actual, expected))
        assert_close(*(torch.autograd.grad(total, (x, tensor)) for total in totals), rtol=1e-5, atol=1e-5)
