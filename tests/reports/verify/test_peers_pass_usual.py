"""`usual` is what sound libraries reach, however they are wrapped. `strict` is more than they reach."""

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

    def loss(z, y, weight=None, ignore_index=-100, label_smoothing=0.0):
        weight = None if weight is None else torch.from_numpy(weight)
        options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
        return F.cross_entropy(torch.as_tensor(z), torch.from_numpy(y), weight, **options)

    def gradient(z, y, weight=None, label_smoothing=0.0):
        z = torch.from_numpy(z).requires_grad_()
        value = loss(z, y, weight, label_smoothing=label_smoothing)
        value.backward()
        return value.item(), z.grad.numpy()

    def update(param, grad, lr, l2=0.0, momentum=0.0, nesterov=False, velocity=None):
        param = torch.from_numpy(param)
        param.grad = torch.from_numpy(grad)
        optimizer = torch.optim.SGD([param], lr, momentum, weight_decay=l2, nesterov=nesterov)
        if velocity is not None:
            optimizer.state[param]["momentum_buffer"] = torch.from_numpy(velocity)
        optimizer.step()

    return {
        "softmax": lambda x: torch.softmax(torch.from_numpy(x), -1).numpy(),
        "log_softmax": lambda x: torch.log_softmax(torch.from_numpy(x), -1).numpy(),
        "logsumexp": lambda x: torch.logsumexp(torch.from_numpy(x), -1).numpy(),
        "cross_entropy": loss,
        "cross_entropy_grad": gradient,
        "sgd_update": update,
    }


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
@pytest.mark.parametrize("op", OPS)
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
