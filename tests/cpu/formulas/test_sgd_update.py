"""One SGD step in place, as torch.optim.SGD takes it."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, assert_ulp, widen
from support.layouts import LAYOUTS, WRITABLE_LAYOUTS
from support.rows import DTYPES

RULES = {
    "plain": {},
    "l2": {"l2": 0.25},
    "momentum": {"momentum": 0.875},
    "nesterov+l2": {"momentum": 0.875, "nesterov": True, "l2": 0.25},
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


@each_rule
@pytest.mark.parametrize("dtype", [np.float16, *DTYPES])
def test_each_size(rule, dtype, rng):
    for size in [*range(70), 1001, 300_007]:
        # The step must not reach the padding on either side.
        memory = rng.normal(size=(3, size + 40)).astype(dtype)
        exact = widen(memory)
        for function, arrays in [(softmaxkit.sgd_update, memory), (reference.sgd_update, exact)]:
            param, grad, velocity = arrays[:, 20:-20]
            assert function(param, grad, lr=0.125, velocity=velocity, **rule) is None
        assert_ulp(memory, exact, 2, scale=4)


@each_rule
def test_several_steps_match_torch(rule, rng):
    torch = pytest.importorskip("torch")
    param, velocity = rng.normal(size=(5, 7)), np.zeros((5, 7))
    twin = torch.tensor(param)
    optimiser = torch.optim.SGD([twin], lr=0.1, **{"weight_decay" if k == "l2" else k: v for k, v in rule.items()})
    for grad in rng.normal(size=(6, 5, 7)):
        softmaxkit.sgd_update(param, grad, lr=0.1, velocity=velocity, **rule)
        twin.grad = torch.tensor(grad)
        optimiser.step()
    assert_close(param, twin.numpy(), 8)


@pytest.mark.parametrize(
    ("which", "layout"), [(1, "read-only"), *((which, layout) for which in range(3) for layout in WRITABLE_LAYOUTS)]
)
def test_layout_does_not_matter(which, layout, rng):
    expected = list(rng.normal(size=(3, 9, 11)).astype(np.float32))
    actual = [LAYOUTS[layout](array) if i == which else array.copy() for i, array in enumerate(expected)]
    for param, grad, velocity in (expected, actual):
        softmaxkit.sgd_update(param, grad, lr=0.1, momentum=0.9, velocity=velocity)
    assert (np.array(actual) == expected).all()


@pytest.mark.parametrize("orders", ["FFF", "FFC", "CFC", "FCC"])
def test_each_array_may_have_either_order(orders, rng):
    expected = rng.normal(size=(3, 6, 6))
    actual = [array.copy(order) for array, order in zip(expected, orders, strict=True)]
    for param, grad, velocity in (expected, actual):
        softmaxkit.sgd_update(param, grad, lr=0.1, momentum=0.9, velocity=velocity)
    assert (np.array(actual) == expected).all()


@pytest.mark.parametrize("name", ["grad", "velocity"])
@pytest.mark.parametrize("shape", [(3, 2), (6,), (2, 3, 1)])
def test_as_many_entries_in_another_shape_are_refused(name, shape):
    arrays = {"param": np.ones((2, 3)), "grad": np.ones((2, 3)), "velocity": np.ones((2, 3)), name: np.ones(shape)}
    with pytest.raises(ValueError, match=f"{name} has shape"):
        softmaxkit.sgd_update(**arrays, lr=0.1, momentum=0.9)
    assert (arrays["param"] == 1).all()


@pytest.mark.parametrize("name", ["param", "velocity"])
def test_a_read_only_array_is_not_written(name):
    arrays = {"param": np.ones(4), "grad": np.ones(4), "velocity": np.ones(4)}
    arrays[name].flags.writeable = False
    with pytest.raises(ValueError, match=f"{name}.*read-only"):
        softmaxkit.sgd_update(**arrays, lr=0.1, momentum=0.9)
    assert (np.array(list(arrays.values())) == 1).all()


@pytest.mark.parametrize("grad", [[2, 4], np.float64([2, 4]), np.float16([2, 4]), np.int8([2, 4])])
def test_gradient_of_another_dtype(grad):
    param = np.float32([1, 1])
    softmaxkit.sgd_update(param, grad, lr=0.5)
    assert_same(param, np.float32([0, -1]))


def test_a_parameter_with_no_axes():
    param = np.array(1.0)
    softmaxkit.sgd_update(param, 4.0, lr=0.5)
    assert param == -1


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_gradient_that_overlaps_the_parameter(shift, rng):
    memory = rng.normal(size=1002)
    param, grad = memory[1:-1], memory[1 + shift : 1001 + shift]
    expected = param - 0.5 * grad
    softmaxkit.sgd_update(param, grad, lr=0.5)
    assert_same(param, expected)


def test_special_values_stay_in_their_own_entries():
    param = np.float32([1, 1, np.inf, 1])
    softmaxkit.sgd_update(param, np.float32([np.nan, np.inf, 1, 1]), lr=0.5)
    assert_same(param, np.float32([np.nan, -np.inf, np.inf, 0.5]))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"lr": -0.1}, "lr.*-0.1"),
        ({"lr": np.nan}, "lr.*nan"),
        ({"l2": -1}, "l2.*-1"),
        ({"lr": 1, "l2": 2}, r"lr \* l2"),
        ({"momentum": -0.5}, "momentum.*-0.5"),
        ({"momentum": 0}, "nesterov"),
        ({"velocity": None}, "velocity"),
        ({"velocity": np.zeros(3)}, r"velocity.*\(3,\)"),
        ({"velocity": np.broadcast_to(0.0, 4)}, "velocity"),
        ({"grad": np.ones(3)}, r"grad.*\(3,\)"),
        ({"grad": np.ones((4, 1))}, r"grad.*\(4, 1\)"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(bad, message):
    param, velocity = np.zeros((2, 4))
    arguments = {"grad": np.ones(4), "lr": 0.1, "momentum": 0.9, "nesterov": True, "velocity": velocity}
    with pytest.raises(ValueError, match=message):
        softmaxkit.sgd_update(param, **arguments | bad)
    assert not param.any()
    assert not velocity.any()


@pytest.mark.parametrize(
    "param", [[0.0, 0.0], np.zeros(2, int), np.zeros(2, complex), np.broadcast_to(0.0, 2)], ids=repr
)
def test_a_parameter_that_cannot_be_updated_in_place_is_refused(param):
    with pytest.raises((TypeError, ValueError), match="param"):
        softmaxkit.sgd_update(param, np.ones(2), lr=0.1)
