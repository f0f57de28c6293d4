"""softmax, log_softmax, logsumexp and entropy."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import softmaxkit.torch as adapter
from support.tensors import assert_agree

TORCHS = {
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "logsumexp": torch.logsumexp,
    "entropy": lambda x, dim: -(x.softmax(dim) * x.log_softmax(dim).nan_to_num(neginf=0)).sum(dim),
}
each_row_function = pytest.mark.parametrize("name", TORCHS)


@each_row_function
@pytest.mark.parametrize("dim", [-1, 0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_rows_match_torch(name, dim, dtype, leaf):
    x = leaf(3, 19, 5, dtype=dtype)
    assert_agree(getattr(adapter, name)(x, dim), TORCHS[name](x, dim), x)
    assert_agree(getattr(adapter, name)(x.mT, axis=dim), TORCHS[name](x.mT, dim), x)


@each_row_function
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0)])
def test_scalars_and_empty_tensors(name, shape, leaf):
    x = leaf(*shape)
    assert_agree(getattr(adapter, name)(x), TORCHS[name](x, -1), x)


@each_row_function
def test_temperature_and_mask(name, leaf, device):
    causal = torch.ones(5, 5, dtype=torch.bool, device=device).tril()
    x = leaf(2, 5, 5).detach().masked_fill(~causal, torch.nan).requires_grad_()
    expected = TORCHS[name](x.masked_fill(~causal, -torch.inf) / 0.5, -1)
    assert_agree(getattr(adapter, name)(x, temperature=0.5, where=causal), expected, x)


@pytest.mark.parametrize(("name", "value"), list(zip(TORCHS, [0, -np.inf, -np.inf, 0], strict=True)))
def test_a_row_with_no_class_has_no_gradient(name, value, leaf, device):
    def function(x, where):
        return getattr(adapter, name)(x, where=where)

    x, where = leaf(2, 3), torch.tensor([[False], [True]], device=device)
    for result in (function(x, where), torch.vmap(function)(x, where)):
        assert (result[0] == value).all()
        (gradient,) = torch.autograd.grad(result, x, torch.ones_like(result).cumsum(-1))
        assert not gradient[0].any()
        assert gradient[1].any()


@each_row_function
def test_second_derivatives(name, leaf, device):
    def function(x):
        return getattr(adapter, name)(x, temperature=0.5, where=torch.arange(4, device=device) != 3)[..., :3]

    assert torch.autograd.gradcheck(function, leaf(2, 4), check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, leaf(2, 4), check_batched_grad=True)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dims", [1, (0, 2), (-1,), None])
def test_reductions_over_several_dims(dims, keepdim, leaf, labels):
    x, where = leaf(2, 3, 4), labels(4, 3, 4) > 0
    expected = x.masked_fill(~where, -torch.inf).logsumexp((0, 1, 2) if dims is None else dims, keepdim)
    assert_agree(adapter.logsumexp(x, dims, keepdim, where=where), expected, x)


@pytest.mark.parametrize("dims", [(0, 2), [-1, 1], (1,), None])
def test_a_softmax_over_several_dims(dims, leaf, labels):
    x, where = leaf(2, 3, 4), labels(9, 3, 4) > 0
    z = x.masked_fill(~where, -torch.inf)
    expected = (z - z.logsumexp((0, 1, 2) if dims is None else dims, True)).exp()
    assert_agree(adapter.softmax(x, axis=dims, where=where), expected, x)


@each_row_function
def test_dtype_casts_the_input_as_in_torch(name, leaf, labels):
    x, counts = leaf(3, 4, dtype=torch.bfloat16), labels(5, 3, 4)
    assert_agree(getattr(adapter, name)(x, dtype=torch.float32), TORCHS[name](x.float(), -1), x)
    assert_close(getattr(adapter, name)(counts, dtype=torch.float64), TORCHS[name](counts.double(), -1))


def test_bad_arguments(leaf, labels):
    x = leaf(2, 3)
    with pytest.raises(TypeError, match="int64"):
        adapter.softmax(labels(3, 2))
    with pytest.raises(TypeError, match=r"dtype.*int32"):
        adapter.softmax(x, dtype=torch.int32)
    with pytest.raises(TypeError, match="dim must not be None"):
        adapter.softmax(x, None)
    with pytest.raises(TypeError, match="not both"):
        adapter.softmax(x, 0, axis=1)
    with pytest.raises(ValueError, match=r"temperature must be one number.*\(2, 1\)"):
        adapter.softmax(x, temperature=leaf(2, 1).exp())
