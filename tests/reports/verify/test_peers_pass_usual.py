"""`usual` is what sound libraries reach, however they are wrapped. `strict` is more than they reach."""

from functools import wraps

import numba
import numpy as np
import pytest
from scipy import special

import softmaxkit_reference as reference
from softmaxkit_reports import assert_verified, verify


def picked(values, labels):
    return values[np.arange(len(values)), labels]


def scipy_gradient(z, labels):
    grad = special.softmax(z, axis=-1)
    grad[np.arange(len(z)), labels] -= 1
    return -picked(special.log_softmax(z, axis=-1), labels).mean(), grad / len(z)


def numpy_update(param, grad, step):
    param -= step * grad


SCIPY = [
    ("softmax", lambda x: special.softmax(x, axis=-1)),
    ("log_softmax", lambda x: special.log_softmax(x, axis=-1)),
    ("logsumexp", lambda x: special.logsumexp(x, axis=-1)),
    ("cross_entropy", lambda z, y: -picked(special.log_softmax(z, axis=-1), y)),
    ("cross_entropy", lambda z, y: float((special.logsumexp(z, axis=-1) - picked(z, y)).mean())),
    ("cross_entropy_grad", scipy_gradient),
    ("cross_entropy_grad", lambda z, y: scipy_gradient(z, y)[1]),
    ("sgd_update", numpy_update),
    ("sgd_update", reference.sgd_update),
]


@pytest.mark.parametrize(("op", "function"), SCIPY)
def test_scipy_passes_usual(op, function):
    assert_verified(function, op, "usual", dtypes=["float32"], quick=True)


@pytest.mark.parametrize(("op", "function"), [SCIPY[i] for i in (0, 1, 3, 5)])
def test_scipy_falls_short_of_strict_in_precision(op, function):
    result = verify(function, op, "strict", dtypes=["float32"], quick=True)
    assert "precision" in {failure.kind for failure in result.failures}
    assert result.worst_ulp > 8


def torch_functions():
    import torch
    import torch.nn.functional as F

    def hidden(x, temperature, where):
        z = torch.as_tensor(x) / temperature
        return z if where is None else z.masked_fill(~torch.from_numpy(where), -torch.inf)

    def softmax(x, temperature=1.0, where=None):
        p = hidden(x, temperature, where).softmax(-1)
        return p if where is None else p.masked_fill(~torch.from_numpy(where), 0)

    def loss(
        z, y, weight=None, ignore_index=-100, label_smoothing=0.0, reduction="mean", temperature=1.0, softcap=None
    ):
        z, weight = torch.as_tensor(z), None if weight is None else torch.from_numpy(weight)
        z = torch.where(z.isneginf(), z, softcap * torch.tanh(z / softcap)) if softcap else z
        options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": reduction}
        return F.cross_entropy(z / temperature, torch.from_numpy(y), weight, **options)

    def divergence(z, teacher, temperature=1.0):
        log_p, log_q = (hidden(x, temperature, None).log_softmax(-1) for x in (z, teacher))
        return (log_q.exp() * torch.where(log_q.isneginf() & ~log_p.isnan(), 0, log_q - log_p)).sum(-1)

    def head(X, W, b, y, weight=None, ignore_index=-100, label_smoothing=0.0, temperature=1.0, softcap=None):
        z = F.linear(*map(torch.as_tensor, (X, W, b)))
        return loss(z, y, weight, ignore_index, label_smoothing, "mean", temperature, softcap)

    def with_gradient(function, *positions):
        @wraps(function)
        def both(*args, **options):
            args = [torch.from_numpy(arg).requires_grad_() if i in positions else arg for i, arg in enumerate(args)]
            value = function(*args, **options)
            return value.detach(), *torch.autograd.grad(value.sum(), [args[i] for i in positions])

        return both

    def sample(x, rng, temperature=1.0, where=None, top_k=None, top_p=1.0, min_p=0.0):
        if temperature == 0:
            return hidden(x, 1.0, where).argmax(-1)
        z = hidden(x, temperature, where)
        if top_k:
            z = z.masked_fill(z < z.topk(min(top_k, z.shape[-1])).values[:, -1:], -torch.inf)
        if top_p < 1:
            ranked = z.sort(descending=True).values
            last = (ranked.softmax(-1).cumsum(-1) < top_p).sum(-1, keepdim=True)
            z = z.masked_fill(z < ranked.gather(1, last), -torch.inf)
        p = z.softmax(-1)
        p = p * (p >= min_p * p.amax(-1, keepdim=True))
        return torch.multinomial(p, 1, generator=torch.Generator().manual_seed(int(rng.integers(2**62))))[:, 0]

    def update(param, grad, lr, l2=0.0, momentum=0.0, nesterov=False, velocity=None):
        param = torch.from_numpy(param)
        param.grad = torch.from_numpy(grad)
        optimizer = torch.optim.SGD([param], lr, momentum, weight_decay=l2, nesterov=nesterov)
        if velocity is not None:
            optimizer.state[param]["momentum_buffer"] = torch.from_numpy(velocity)
        optimizer.step()

    return {
        "softmax": softmax,
        "log_softmax": lambda x: torch.log_softmax(torch.from_numpy(x), -1).numpy(),
        "logsumexp": lambda x, temperature=1.0, where=None: hidden(x, temperature, where).logsumexp(-1),
        "cross_entropy": loss,
        "cross_entropy_grad": with_gradient(loss, 0),
        "kl_divergence_grad": with_gradient(divergence, 0),
        "linear_cross_entropy_grad": with_gradient(head, 1, 2),
        "sample": sample,
        "sgd_update": update,
    }


@pytest.mark.slow
def test_a_z_loss_through_autograd_passes_usual():
    torch = pytest.importorskip("torch")

    def loss(x, y, z_loss=0.0):
        z = torch.from_numpy(x).requires_grad_()
        value = torch.nn.functional.cross_entropy(z, torch.from_numpy(y))
        value = value + z_loss * z.logsumexp(-1).square().mean() if z_loss else value
        return value.detach(), *torch.autograd.grad(value, z)

    assert_verified(loss, "cross_entropy_grad", "usual", dtypes=["float32"], quick=True)


def jax_functions():
    import jax

    def loss(z, y):
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(z), y[:, None], -1).mean()

    return {
        "softmax": jax.jit(jax.nn.softmax),
        "log_softmax": jax.jit(jax.nn.log_softmax),
        "logsumexp": jax.jit(lambda x: jax.nn.logsumexp(x, -1)),
        "cross_entropy": jax.jit(loss),
        "cross_entropy_grad": jax.jit(jax.value_and_grad(loss)),
        "sgd_update": jax.jit(lambda param, grad, lr: param - lr * grad),
    }


OPS = ["softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy_grad", "sgd_update"]


@pytest.mark.slow
@pytest.mark.parametrize("op", [*OPS, "kl_divergence_grad", "linear_cross_entropy_grad", "sample"])
def test_torch_passes_usual(op):
    pytest.importorskip("torch")
    assert_verified(torch_functions()[op], op, "usual", quick=True)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_jax_passes_usual(op):
    jax = pytest.importorskip("jax")
    # One dtype each, since JAX compiles every shape anew.
    with jax.enable_x64():
        assert_verified(
            jax_functions()[op], op, "usual", dtypes=[("float32", "float64")[OPS.index(op) % 2]], quick=True
        )


@numba.njit(error_model="numpy")
def loss_loop(z, labels, weight, ignore_index, smoothing, temperature):
    grad, total, count = np.zeros(z.shape, z.dtype), 0.0, 0.0
    classes = z.shape[1]
    for i in range(len(z)):
        if labels[i] != ignore_index:
            shifted = (z[i].astype(np.float64) - z[i].max()) / temperature
            log_p = shifted - np.log(np.exp(shifted).sum())
            t = weight * (smoothing / classes)
            t[labels[i]] += (1 - smoothing) * weight[labels[i]]
            total -= (t * log_p)[t > 0].sum()
            count += weight[labels[i]]
            grad[i] = (np.exp(log_p) * t.sum() - t) / temperature
    return total / count, grad / z.dtype.type(count or 1)


@pytest.mark.slow
def test_a_plain_numba_loop_with_options_passes_usual():
    def loss(z, labels, weight=None, ignore_index=-100, label_smoothing=0.0, temperature=1.0):
        weight = np.ones(z.shape[1]) if weight is None else weight.astype(float)
        return loss_loop(z.copy(), labels.copy(), weight, ignore_index, label_smoothing, temperature)

    assert_verified(loss, "cross_entropy_grad", "usual", dtypes=["float32"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rng: (special.log_softmax(x, axis=-1) + rng.gumbel(size=x.shape)).argmax(-1),
        lambda x, rng: (special.softmax(x, axis=-1).cumsum(-1) < rng.random((len(x), 1))).sum(-1),
    ],
)
def test_the_usual_ways_to_draw_pass_usual(function):
    assert_verified(function, "sample", "usual", dtypes=["float32"], quick=True)


def test_only_strict_asks_top_p_to_keep_ties():
    def draw(x, rng, top_p=1.0):
        order = np.argsort(-x)
        p = np.take_along_axis(special.softmax(x.astype(float), axis=-1), order, -1)
        running = (p * (p.cumsum(-1) - p < top_p)).cumsum(-1)
        return picked(order, (running <= rng.random((len(x), 1)) * running[:, -1:]).sum(-1))

    assert_verified(draw, "sample", "usual", dtypes=["float32"], quick=True)
    (failure,) = verify(draw, "sample", dtypes=["float32"], quick=True).failures
    assert failure.at_fault == ("top_p",) and "tied" in failure.case


def test_strict_finds_a_running_sum_that_stops_short_of_the_random_number():
    def draw(x, rng):
        return (special.softmax(x.astype(np.float32), axis=-1).cumsum(-1) < rng.random((len(x), 1))).sum(-1)

    (failure,) = verify(draw, "sample", dtypes=["float32"], quick=True).failures
    assert (failure.kind, failure.case) == ("precision", "a random number next to 1")
    assert eval(failure.code, {"np": np, "f": draw}) == failure.actual
