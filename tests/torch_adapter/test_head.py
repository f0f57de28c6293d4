"""The fused head against plain torch in float64, in one slab and in many, by every route."""

import doctest
import math
import tracemalloc

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import softmaxkit.torch as adapter
from softmaxkit.torch._head import _autograd, _composed, _methods, _one_slab, _products, _slabs
from support.tensors import each_reduction

from . import _heads as plain
from ._heads import in_float64, random_head, results_and_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

K = 70


@pytest.fixture(params=["one slab", "many slabs", "composed"])
def route(request, monkeypatch):
    """The last two have slabs of a few rows, and strips and blocks that do not divide them evenly."""
    if request.param != "one slab":
        monkeypatch.setattr(_slabs, "SLAB_BYTES", 9000)
        monkeypatch.setattr(_products, "_CACHED_ELEMENTS", 1)
        monkeypatch.setattr(_composed, "CPU_SLAB_SCORES", 7 * K)
    if request.param == "composed":
        monkeypatch.setattr(_autograd, "evaluate", _composed.evaluate)
    return request.param


@pytest.fixture(params=[True, False], ids=["bfloat16 products", "float32 products"])
def processor(request, monkeypatch):
    monkeypatch.setattr(_products, "MULTIPLIES_BFLOAT16", request.param)
    monkeypatch.setattr(_one_slab, "LEAST_WORK", 0)
    monkeypatch.setattr(_methods, "LEAST_WORK", 0)
    return request.param


@pytest.fixture
def head(rng, device):
    return lambda *rows, n_features=6, **options: random_head(rng, rows, n_features, K, device=device, **options)


@pytest.fixture
def tokens(labels):
    """Every third is ignored."""

    def make(*rows):
        result = labels(K, *rows)
        result.view(-1)[1::3] = -100
        return result

    return make


def learned(value, like):
    return torch.tensor(value, dtype=torch.float64, device=like.device, requires_grad=True)


def assert_as_plain(ours, theirs, *arguments, tolerance=1e-11, **options):
    """To a share of each result's largest entry."""
    actual, expected = results_and_gradients(ours, *arguments, **options), in_float64(theirs, *arguments, **options)
    for result, exact in zip(actual, expected, strict=True):
        assert_close(result.double(), exact, rtol=0, atol=tolerance * exact.abs().max().item())


@pytest.mark.parametrize("entropy", [False, True])
@pytest.mark.parametrize("softcap", [None, 1.5])
def test_log_probs(entropy, softcap, route, head, tokens, labels):
    model, options = head(4, 10), {"return_entropy": entropy, "softcap": softcap}
    assert_as_plain(adapter.linear_log_probs, plain.log_probs, *model, labels(K, 4, 10), **options)
    temperature = learned(0.7, model[0])
    assert_as_plain(
        adapter.linear_log_probs, plain.log_probs, *model, tokens(4, 10), temperature=temperature, **options
    )


@each_reduction
@pytest.mark.parametrize("trained", ["student", "teacher", "temperature", "weights", "student teacher temperature"])
def test_divergence(trained, reduction, route, head, labels):
    student, teacher, weights = head(4, 10), head(4, 10, n_features=9), labels(3, 4, 10).double()
    temperature = learned([1.7], weights)
    groups = {"student": student, "teacher": teacher, "temperature": [temperature], "weights": [weights]}
    for name, tensors in groups.items():
        for tensor in tensors:
            tensor.requires_grad_(name in trained)
    options = {"temperature": temperature, "sample_weight": weights, "reduction": reduction}
    assert_as_plain(adapter.linear_kl_divergence, plain.kl_divergence, *student, *teacher, **options)


@pytest.mark.parametrize("frozen", range(3))
def test_any_part_of_a_head_may_be_frozen(frozen, route, processor, head, tokens):
    model, target = head(150, dtype=torch.bfloat16), tokens(150)
    model[frozen].requires_grad_(False)
    assert_as_plain(adapter.linear_log_probs, plain.log_probs, *model, target, tolerance=0.02)
    assert_as_plain(adapter.linear_cross_entropy, plain.cross_entropy, *model, target, tolerance=0.02)


@each_reduction
@pytest.mark.parametrize("soft", [False, True])
def test_the_bfloat16_cross_entropy_takes_every_option(soft, reduction, route, processor, head, tokens, labels, leaf):
    model, target = head(150, dtype=torch.bfloat16), leaf(150, K).detach().softmax(-1) if soft else tokens(150)
    options = {"weight": leaf(K).detach().abs(), "sample_weight": labels(3, 150), "reduction": reduction}
    options |= {"label_smoothing": 0.25, "temperature": 0.5, "softcap": 2.0, "z_loss": 0.125}
    options |= {"l2": 0.0 if reduction == "none" else 0.25}
    assert_as_plain(
        adapter.linear_cross_entropy, adapter.linear_cross_entropy, *model, target, tolerance=0.02, **options
    )


def test_soft_targets_and_a_temperature_get_their_gradients(route, processor, head, tokens, leaf):
    model, soft = head(150, dtype=torch.bfloat16), leaf(150, K).detach().softmax(-1).requires_grad_()
    for target in (soft, tokens(150)):
        options = {"temperature": learned(0.7, soft), "softcap": 3.0, "tolerance": 0.02}
        assert_as_plain(adapter.linear_cross_entropy, plain.cross_entropy, *model, target, **options)


def three_calls(student, teacher, target):
    """Our function, the plain one, their arguments and their options."""
    return [
        (adapter.linear_cross_entropy, plain.cross_entropy, (*student, target), {}),
        (adapter.linear_log_probs, plain.log_probs, (*student, target), {"return_entropy": True}),
        (adapter.linear_kl_divergence, plain.kl_divergence, (*student, *teacher), {}),
    ]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_dtype(dtype, autocast, route, processor, head, tokens, device):
    tolerance = 0.02 if autocast and (processor or device == "cuda") else max(1e-5, 3 * torch.finfo(dtype).eps)
    calls = three_calls(head(150, dtype=dtype), head(150, dtype=dtype), tokens(150))
    for ours, theirs, arguments, options in calls:
        in_context = torch.autocast(device, torch.bfloat16, enabled=autocast)(ours)
        assert_as_plain(in_context, theirs, *arguments, tolerance=tolerance, **options)
        is_wide = autocast or ours is adapter.linear_log_probs
        assert in_context(*arguments).dtype == (torch.float32 if is_wide else dtype)


@pytest.mark.parametrize("spread", [0.3, 4.0])
@pytest.mark.parametrize("slab_bytes", [2**15, 2**26], ids=["many slabs", "one slab"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bfloat16", "autocast"])
def test_16_bits_are_as_accurate_as_torchs(dtype, slab_bytes, spread, processor, rng, monkeypatch):
    monkeypatch.setattr(_slabs, "SLAB_BYTES", slab_bytes)
    student, teacher = (random_head(rng, (1500,), 32, 200, dtype, spread=spread) for _ in range(2))
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.float32)
    for ours, theirs, arguments, options in three_calls(student, teacher, torch.tensor(rng.integers(200, size=1500))):
        exact = in_float64(theirs, *arguments, **options)
        wide = {} if ours is adapter.linear_log_probs else {"dtype": torch.float32}
        actual = results_and_gradients(autocast(ours), *arguments, **options, **wide)
        torchs = results_and_gradients(autocast(theirs), *arguments, **options)
        # The divergence has no label whose term could make up for rounding a slab's share before its sum.
        margin = 1.3 if ours is adapter.linear_kl_divergence and (spread, slab_bytes) == (0.3, 2**15) else 1.1
        for own, other, right in zip(actual, torchs, exact, strict=True):
            if right.ndim:
                assert (own - right).norm() <= margin * (other - right).norm(), (ours, right.shape)
            else:
                assert abs(own / right - 1) < 2**-10


@pytest.fixture
def multiplied(monkeypatch):
    """The dtype and the number of rows of each product that makes scores, outside the float32 kernel."""
    products = []

    def record(owner, name):
        def spy(*arguments):
            scores = original(*arguments)
            products.append((scores.dtype, len(scores)))
            return scores

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, spy)

    record(_products.BFloat16Products, "scores")
    record(_products.WideProducts, "scores")
    record(_composed, "_scores")
    return products


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_that_do_not_count_cost_no_product(dtype, route, processor, multiplied, head, labels):
    student, teacher, target = head(100, dtype=dtype), head(100, dtype=dtype), labels(K, 100)
    counted = torch.arange(100, device=target.device) % 5 == 0
    target = torch.where(counted, target, -100)
    with torch.no_grad():
        adapter.linear_log_probs(*student, target)
        adapter.linear_kl_divergence(*student, *teacher, sample_weight=counted)
        adapter.linear_cross_entropy(*student, target)
    # Two heads in the divergence. The cross-entropy may go to the float32 kernel, which skips such rows itself.
    assert sum(n_rows for _, n_rows in multiplied) in (3 * 20, 4 * 20)


def test_masked_classes_and_rows_that_do_not_count(route, head, tokens):
    student, teacher, target = head(40), head(40), tokens(40).clamp_max(K - 2)
    temperature, counted = learned(0.8, target), target != -100

    def total(student, teacher, target, weights):
        log_probs, entropy = adapter.linear_log_probs(*student, target, temperature=temperature, return_entropy=True)
        divergence = adapter.linear_kl_divergence(*student, *teacher, temperature=temperature, sample_weight=weights)
        # The square roots have infinite slopes in the ignored rows.
        return (-log_probs).sqrt().sum() + entropy.sqrt().sum() + divergence

    for X, _, b in (student, teacher):
        X.data[~counted], b.data[-1] = math.nan, -math.inf
    kept = [(X[counted], W[:-1], b[:-1]) for X, W, b in (student, teacher)]
    results = total(student, teacher, target, counted), total(*kept, target[counted], None)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result, [*student, *teacher, temperature]) for result in results))


def test_nan_in_a_counted_row_reaches_the_teacher(route, head):
    student, teacher = head(3), head(3)
    student[0].data[1, 0] = math.nan
    (dX,) = torch.autograd.grad(adapter.linear_kl_divergence(*student, *teacher, reduction="sum"), teacher[0])
    assert dX.isnan().all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("n_rows", [0, 40])
def test_no_row_counts(n_rows, route, processor, head, device):
    model, ignored = head(n_rows, dtype=torch.bfloat16), torch.full((n_rows,), -100, device=device)
    log_probs, entropy = adapter.linear_log_probs(*model, ignored, return_entropy=True)
    divergence = adapter.linear_kl_divergence(*model, *model, sample_weight=ignored * 0)
    loss = adapter.linear_cross_entropy(*model, ignored)
    assert log_probs.tolist() == entropy.tolist() == [0] * n_rows
    assert not log_probs.signbit().any()
    for result in (log_probs.sum() + entropy.sum(), divergence, loss):
        assert not any(gradient.any() for gradient in torch.autograd.grad(result, model))
    assert divergence.isnan()
    assert loss.isnan()


@pytest.mark.parametrize("scale", [1e-42, 1.0, 1e38])
def test_a_weight_that_no_counted_row_uses_has_no_effect(scale, route, processor, head, tokens):
    model, target = head(150, dtype=torch.bfloat16), tokens(150).clamp_max(K - 2)
    weights = torch.where(target == -100, math.inf, torch.tensor(scale, dtype=torch.float64))
    weight = torch.full((K,), scale, device=target.device).index_fill(0, target.new_tensor(K - 1), math.inf)

    def weighted(*arguments):
        return adapter.linear_cross_entropy(*arguments, weight=weight, sample_weight=weights)

    assert_as_plain(weighted, plain.cross_entropy, *model, target, tolerance=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_classes_padded_with_the_least_number_under_a_temperature(dtype, route, processor, head, tokens):
    student, teacher = head(40, dtype=dtype), head(40, dtype=dtype)
    student[2].data[-9:] = teacher[2].data[-9:] = torch.finfo(dtype).min
    for ours, theirs, arguments, options in three_calls(student, teacher, tokens(40).clamp_max(K - 10)):
        for temperature in (0.5, learned(0.5, student[0])):
            assert_as_plain(ours, theirs, *arguments, temperature=temperature, tolerance=0.03, **options)


def test_a_confident_row_keeps_its_digits(route, device):
    X, W = torch.ones(1, 1, device=device), torch.tensor([[0.0], [-60.0]], device=device, requires_grad=True)
    log_probs, entropy = adapter.linear_log_probs(X, W, None, X[0].long() * 0, return_entropy=True)
    (dW,) = torch.autograd.grad(entropy, W)
    actual = torch.cat([log_probs, entropy, dW[:, 0]]) / math.exp(-60)
    assert_close(actual.cpu(), torch.tensor([-1.0, 61.0, -60.0, 60.0]))


def test_a_mean_of_huge_losses_is_finite(route, processor, device):
    X, W = (torch.tensor(each, dtype=torch.bfloat16, device=device) for each in ([[1.0]] * 3, [[0.0], [-(2.0**127)]]))
    assert adapter.linear_cross_entropy(X, W, None, torch.ones(3, dtype=torch.int64, device=device)) == 2.0**127


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("slab_bytes", [2**16, 2**26], ids=["many slabs", "one slab"])
def test_no_factor_is_rounded_before_it_scales_a_gradient(slab_bytes, reduction, processor, rng, monkeypatch):
    """In bfloat16, 1.004 is 0.4% too large. Errors of rounding each entry cancel in a projection."""
    monkeypatch.setattr(_slabs, "SLAB_BYTES", slab_bytes)
    X, W, _ = random_head(rng, (300,), 16, 500, torch.bfloat16, spread=3.0)
    target = torch.tensor(rng.integers(500, size=300))

    def gradients(function, X, W, **options):
        return torch.autograd.grad((function(X, W, None, target, reduction=reduction, **options) * 1.004).sum(), (X, W))

    exact = gradients(plain.cross_entropy, X.double(), W.double())
    for own, right in zip(gradients(adapter.linear_cross_entropy, X, W, dtype=torch.float32), exact, strict=True):
        assert abs((own * right).sum() / right.square().sum() - 1) < 1e-3


def test_any_layout_and_any_whole_labels(route, processor, head, labels):
    (X, W, b), target = head(3, 20, dtype=torch.bfloat16), labels(K, 3, 20)
    awkward = X[:, :-1], W.T.contiguous().T, b.repeat_interleave(2)[::2]
    for function in (adapter.linear_log_probs, adapter.linear_cross_entropy):
        expected = results_and_gradients(function, X[:, :-1].contiguous(), W, b, target[:, 1:].contiguous())
        for dtype in (torch.int64, torch.uint8, torch.float32):
            actual = results_and_gradients(function, *awkward, target.to(dtype)[:, 1:])
            assert_close(actual, expected, rtol=0.02, atol=0.01)
    assert_close(adapter.linear_log_probs(X[0, 0], W, b, target[0, 0]), adapter.linear_log_probs(X, W, b, target)[0, 0])


def test_a_second_backward_pass_and_checkpoints(route, processor, head, tokens):
    student, teacher = head(150, dtype=torch.bfloat16), head(150, dtype=torch.bfloat16)
    with torch.inference_mode():
        teacher[0] = teacher[0].clone()
    for function, _, arguments, _ in three_calls(student, teacher, tokens(150))[: 2 if route == "composed" else 3]:
        result = function(*arguments).sum()
        first = torch.autograd.grad(result, student, retain_graph=True)
        assert_close(torch.autograd.grad(result, student), first, rtol=0.02, atol=0.01 * first[0].abs().max().item())
        if not teacher[0].is_inference() or len(arguments) == 4:
            assert_close(
                torch.autograd.grad(checkpoint(function, *arguments, use_reentrant=False).sum(), student), first
            )


def test_a_change_in_place_before_the_backward_pass_is_found(processor, head, tokens):
    X, W, b = head(9, dtype=torch.bfloat16)
    log_probs = adapter.linear_log_probs(X, W, b, tokens(9))
    with torch.no_grad():
        W += 1
    with pytest.raises(RuntimeError, match="inplace"):
        log_probs.sum().backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_memory_is_flat_in_the_rows(dtype, processor, rng, monkeypatch):
    monkeypatch.setattr(_slabs, "SLAB_BYTES", 2**19)
    monkeypatch.setattr(_products, "_CACHED_ELEMENTS", 2**15 // torch.get_num_threads())
    # tracemalloc sees only NumPy's memory.
    monkeypatch.setattr(_products, "_HUGE_BYTES", 1)

    def peak(n_rows):
        student, teacher = (random_head(rng, (n_rows,), 4, 2000, dtype) for _ in range(2))
        tracemalloc.start()
        for function, _, arguments, options in three_calls(student, teacher, torch.arange(n_rows))[1:]:
            results_and_gradients(function, *arguments, **options)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(200)
    assert 2**18 < peak(1600) < min(1.2 * peak(200), 2**21)


def test_the_products_follow_the_processor(processor, multiplied, rng):
    X, W, _ = random_head(rng, (5,), 6, K, torch.bfloat16)
    adapter.linear_cross_entropy(X, W, None, torch.arange(5))
    adapter.linear_log_probs(X, W, None, torch.arange(5))
    assert multiplied == ([(torch.bfloat16, 5)] * 2 if processor else [(torch.float32, 5)])


def everything(X, W, b, teacher_X, temperature, target):
    """The teacher shares the student's weights."""
    options = {"temperature": temperature}
    log_probs, entropy = adapter.linear_log_probs(X, W, b, target, softcap=3.0, return_entropy=True, **options)
    return (
        (log_probs.exp() * entropy).sum()
        + adapter.linear_kl_divergence(X, W, b, teacher_X, W, None, **options) / 3
        + adapter.linear_kl_divergence(teacher_X, W, None, X, W, b, reduction="none").square().sum()
        + adapter.linear_cross_entropy(X, W, b, target) / 3
    )


@pytest.fixture
def small(leaf, labels):
    def make(n_rows=3, dtype=torch.float64):
        tensors = [leaf(*shape, dtype=dtype) for shape in ((n_rows, 2), (4, 2), (4,), (n_rows, 2))]
        return [*tensors, learned(0.8, tensors[0])], labels(4, n_rows).index_fill(0, labels(1, 1), -100)

    return make


def test_second_derivatives_forward_mode_and_batched_gradients(small):
    inputs, target = small()
    options = {"check_batched_grad": True, "check_forward_ad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(lambda *inputs: everything(*inputs, target), inputs, **options)
    assert torch.autograd.gradgradcheck(lambda *inputs: everything(*inputs, target), inputs, fast_mode=True)


def test_per_example_gradients(small):
    (X, W, b, teacher_X, temperature), target = small(6)
    X, teacher_X, target = X.view(2, 3, 2), teacher_X.view(2, 3, 2), target.view(2, 3)
    expected = [torch.autograd.grad(everything(X[i], W, b, teacher_X[i], temperature, target[i]), W)[0] for i in (0, 1)]
    batched = torch.vmap(torch.func.grad(everything, 1), (0, None, None, 0, None, 0))
    assert_close(batched(X, W, b, teacher_X, temperature, target), torch.stack(expected))


def test_another_device_is_composed_in_slabs(multiplied, monkeypatch):
    monkeypatch.setattr(_composed, "GPU_SLAB_SCORES", 8 * K)
    X, W = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((20, 2), (K, 2)))
    log_probs = adapter.linear_log_probs(X, W, None, torch.empty(20, dtype=torch.int64, device="meta"))
    (log_probs.sum() + adapter.linear_kl_divergence(X, W, None, X, W, None)).backward()
    assert max(n_rows for _, n_rows in multiplied) == 8
    assert W.grad.shape == W.shape


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "autocast"), [("aot_eager", False), ("inductor", True)])
def test_compiled(backend, autocast, small, device, monkeypatch):
    monkeypatch.setattr(_products, "MULTIPLIES_BFLOAT16", True)
    monkeypatch.setattr(_one_slab, "LEAST_WORK", 0)
    monkeypatch.setattr(_methods, "LEAST_WORK", 0)
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend=backend, dynamic=True)
    for n_rows, temperature in [(5, None), (7, 0.5), (9, 0.75)]:
        inputs, target = small(n_rows, torch.float32)
        inputs[-1] = temperature or inputs[-1]
        in_context = torch.autocast(device, torch.bfloat16, enabled=autocast)
        actual, expected = (results_and_gradients(in_context(each), *inputs, target) for each in (compiled, everything))
        assert_close(actual, expected, **dict.fromkeys(("rtol", "atol"), 0.03 if autocast else 1e-5))
    with pytest.raises(ValueError, match=r"labels\[0\] is 4"), in_context:
        compiled(*inputs, target * 0 + 4)


@pytest.mark.slow
def test_every_form_of_the_arguments_compiles(head, tokens):
    (X, W, b), target = head(2, 3, dtype=torch.float32), tokens(2, 3)

    def forms(X, W, b, temperature):
        return (
            adapter.linear_log_probs(X[0, 0], W, None, target[0, 0].int(), temperature=2, softcap=3, ignore_index=-1),
            adapter.linear_log_probs(X, W, b, target, temperature=temperature, softcap=temperature),
            adapter.linear_kl_divergence(
                X, W, b, X.flip(0), W, None, sample_weight=target >= 0, reduction="none", dtype=torch.float64
            ),
            adapter.linear_kl_divergence(X, W, None, X, W, b, temperature=np.float32(2), reduction="sum"),
        )

    torch.compiler.reset()
    compiled = torch.compile(forms, fullgraph=True, backend="aot_eager")
    assert_close(*(results_and_gradients(each, X, W, b, X.new_tensor([1.5])) for each in (compiled, forms)))


@pytest.mark.slow
def test_composed_slabs_compile(head, tokens, monkeypatch):
    monkeypatch.setattr(_composed, "CPU_SLAB_SCORES", 5 * K)
    torch.compiler.reset()
    compiled, model = torch.compile(adapter.linear_log_probs, fullgraph=True, backend="aot_eager"), head(9)
    assert_as_plain(compiled, plain.log_probs, *model, tokens(9), softcap=learned(2.0, model[0]), return_entropy=True)


def test_bad_arguments(route, processor, head, tokens):
    (X, W, b), target = head(4, 40, dtype=torch.bfloat16), tokens(4, 40)
    bad, weights = target.clone(), torch.ones_like(target)
    bad[3, 38], weights[3, 1] = K, -1
    log_probs, divergence, loss = adapter.linear_log_probs, adapter.linear_kl_divergence, adapter.linear_cross_entropy
    for message, call in {
        r"labels\[3, 38\] is 70": lambda: log_probs(X, W, b, bad),
        r"labels\[0, 0\] is 0.5": lambda: log_probs(X, W, b, target * 0 + 0.5),
        r"target\[3, 38\] is 70": lambda: loss(X, W, b, bad),
        r"target\[3, 38\] is 70;": lambda: loss(X, W, b, bad, sample_weight=bad != K),
        r"sample_weight\[3, 1\] is -1": lambda: divergence(X, W, b, X, W, b, sample_weight=weights),
        r"labels has shape \(40, 4\)": lambda: log_probs(X, W, b, target.T),
        r"target has shape \(39,\)": lambda: loss(X[0], W, b, target[0, 1:]),
        r"^X has shape": lambda: log_probs(X[..., 1:], W, b, target),
        r"^X has shape \(160, 5\)": lambda: loss(X[..., 1:], W, b, target),
        r"^b has shape \(1,\)": lambda: loss(X, W, b[:1], target),
        r"^W has shape": lambda: loss(X, W[0], None, target),
        r"^W has shape \(6,\)": lambda: log_probs(X, W[0], None, target),
        r"teacher_X has shape \(3, 40, 6\)": lambda: divergence(X, W, b, X[1:], W, b),
        r"teacher_X has shape \(160, 5\)": lambda: divergence(X, W, b, X[..., 1:], W, b),
        r"teacher_b has shape": lambda: divergence(X, W, b, X, W, b[1:]),
        r"teacher_W has 69 rows": lambda: divergence(X, W, b, X, W[1:], None),
        r"temperature must be positive": lambda: log_probs(X, W, b, target, temperature=learned(-1.0, X)),
        r"temperature must be one number": lambda: log_probs(X, W, b, target, temperature=b),
        r"softcap must be positive": lambda: log_probs(X, W, b, target, softcap=0.0),
        r"ignore_index must be an integer": lambda: loss(X, W, b, target, ignore_index="pad"),
        r"reduction must be": lambda: divergence(X, W, b, X, W, b, reduction="batchmean"),
        r"l2 must be": lambda: loss(X, W, b, target, l2=-1.0),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="labels must be a tensor"):
        log_probs(X, W, b, target.tolist())


def test_a_w_of_one_row_is_refused(route, processor, head, labels):
    X, W, _ = head(9, dtype=torch.bfloat16)
    for function, _, arguments, _ in three_calls((X, W[:1], None), (X, W[:1], None), labels(1, 9)):
        with pytest.raises(ValueError, match="W has one row"):
            function(*arguments)


def test_a_call_in_torchs_order_is_refused(head, labels):
    (X, W, b), target = head(K), labels(K, K)
    for function in (adapter.linear_cross_entropy, adapter.linear_log_probs):
        for arguments, options in [((target,), {}), ((target, b), {}), ((target,), {"linear_bias": b})]:
            with pytest.raises(TypeError):
                function(X, W, *arguments, **options)


@pytest.mark.parametrize("function", [adapter.linear_log_probs, adapter.linear_kl_divergence])
def test_docstring(function):
    (examples,) = doctest.DocTestFinder().find(function, globs={})
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed
