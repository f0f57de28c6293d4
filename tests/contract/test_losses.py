"""The options and targets of the losses. Each rule holds with and without the gradient, and with a linear model."""

import functools

import numpy as np
import pytest

import softmaxkit_reference as reference

LOSSES = ["cross_entropy", "cross_entropy_grad"]
LINEAR_LOSSES = ["linear_cross_entropy", "linear_cross_entropy_grad"]


def arguments(name, logits, target):
    """A linear model's scores are made to equal the logits."""
    model = np.eye(logits.shape[-1], dtype=logits.dtype), np.zeros(logits.shape[-1], logits.dtype)
    return (logits, *model, target) if name in LINEAR_LOSSES else (logits, target)


class LossRules:
    """Subclasses give the fixtures `way`, a front end, and `name`, a loss that it has."""

    @pytest.fixture
    def check(self, way, name):
        def check(logits, target, **options):
            actual = way.call(name, *arguments(name, logits, target), **options)
            exact = getattr(reference, name)(*arguments(name, logits.astype(float), target), **options)
            for got, wanted in zip(actual, exact, strict=True) if name.endswith("grad") else [(actual, exact)]:
                assert np.shape(got) == np.shape(wanted)
                if wanted is not None:
                    np.testing.assert_allclose(got, wanted, 2e-5, 1e-4 * np.abs(np.nan_to_num(wanted)).max())

        return check

    @pytest.fixture
    def refuse(self, way, name):
        def refuse(error, message, logits, target, **options):
            with pytest.raises(error, match=message):
                way.call(name, *arguments(name, logits, target), **options)

        return refuse

    @pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
    def test_reduction(self, way, batch, check, reduction):
        check(*batch(way), reduction=reduction)

    def test_an_unknown_reduction(self, way, batch, refuse):
        refuse((ValueError, *way.type_error), "reduction must be", *batch(way), reduction="avg")

    @pytest.mark.parametrize("ignored", [2, -1, 2**40])
    def test_ignore_index(self, way, batch, check, ignored):
        logits, labels = batch(way)
        labels[::3] = ignored
        check(logits, labels, ignore_index=ignored)

    @pytest.mark.parametrize("value", [2.5, 2.0])
    def test_ignore_index_is_an_integer(self, way, batch, check, refuse, value):
        check(*batch(way), ignore_index=2)
        refuse(TypeError, "ignore_index must be an integer", *batch(way), ignore_index=value)

    def test_ignore_index_is_for_labels(self, way, batch, refuse):
        logits, _ = batch(way)
        refuse(ValueError, "applies to labels", logits, np.abs(logits), ignore_index=1)

    def test_no_counted_row(self, way, batch, check):
        logits, labels = batch(way)
        check(logits, np.full_like(labels, -100))

    @pytest.mark.parametrize("smoothing", [0.0, 0.25, 1.0])
    def test_label_smoothing(self, way, batch, check, smoothing):
        check(*batch(way), label_smoothing=smoothing)

    @pytest.mark.parametrize("smoothing", [-0.1, 1.5, np.nan])
    def test_label_smoothing_out_of_range(self, way, batch, refuse, smoothing):
        refuse(ValueError, "label_smoothing must", *batch(way), label_smoothing=smoothing)

    def test_temperature_softcap_and_z_loss(self, way, batch, check):
        check(*batch(way), temperature=0.7, softcap=3.0, z_loss=0.1)

    @pytest.mark.parametrize("option", ["temperature", "softcap", "z_loss"])
    @pytest.mark.parametrize("value", [-1.0, np.inf, np.nan])
    def test_a_bad_factor(self, way, batch, refuse, option, value):
        options = {"temperature": 0.7, "softcap": 3.0, "z_loss": 0.1, option: value}
        refuse(ValueError, f"^{option} must be", *batch(way), **options)

    @pytest.mark.parametrize("scales", [(1e37, 1), (1, 1e200), (1e-46, 1), (1, 1e-300), (1e-25, 1e-25), (1e30, 1e30)])
    def test_a_mean_does_not_depend_on_the_weights_scale(self, way, name, batch, rng, scales):
        given, weights = arguments(name, *batch(way)), (rng.uniform(0.5, 2, 5), rng.uniform(0.5, 2, way.rows))
        ordinary, scaled = (
            way.call(name, *given, weight=weights[0] * by_class, sample_weight=weights[1] * by_row)
            for by_class, by_row in ((1, 1), scales)
        )
        for got, wanted in (
            zip(scaled[:2], ordinary[:2], strict=True) if name.endswith("grad") else [(scaled, ordinary)]
        ):
            np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())

    def test_a_sum_needs_weights_that_its_dtype_holds(self, way, batch, refuse):
        weights = {"weight": np.full(5, 1e39), "sample_weight": np.ones(way.rows)}
        refuse(ValueError, r"^weight\[0\] is 1e\+39.*float32", *batch(way), **weights, reduction="sum")

    @pytest.mark.parametrize("scale", [1e-9, 1e9])
    def test_class_weights_divide_the_z_loss(self, way, batch, check, scale):
        check(*batch(way), weight=np.arange(1.0, 6) * scale, z_loss=0.1)

    def test_weights_whose_extremes_cancel(self, way, batch, check):
        logits, labels = batch(way)
        weight = np.array([1e30, 1e-30, 1, 1e20, 1e-20])
        check(logits, labels, weight=weight, sample_weight=1 / weight[labels])

    def test_a_huge_weight_that_no_row_takes(self, way, batch, check):
        logits, labels = batch(way)
        check(logits, np.maximum(labels, 1), weight=np.array([1e30, 1e-20, 2e-20, 3e-20, 4e-20]))

    @pytest.mark.parametrize("reduction", ["mean", "sum"])
    @pytest.mark.parametrize("unused", [1e100, np.inf])
    def test_weights_that_no_counted_row_uses(self, way, name, batch, rng, reduction, unused):
        logits, labels = batch(way)
        labels[labels == 0] = -100
        weight, sample_weight = rng.uniform(0.5, 2, 5), rng.uniform(0.5, 2, way.rows)
        sample_weight[labels == 1] = 0
        call = functools.partial(way.call, name, *arguments(name, logits, labels), reduction=reduction)
        expected = call(weight=weight, sample_weight=sample_weight)
        weight[:2], sample_weight[labels == -100] = unused, unused
        np.testing.assert_equal(call(weight=weight, sample_weight=sample_weight), expected)

    def test_a_class_that_no_distribution_has_may_weigh_anything(self, way, batch, check, refuse):
        logits, labels = batch(way)
        target, weight = np.eye(5, dtype=np.float32)[np.maximum(labels, 1)], np.array([np.inf, 1, 2, 3, 4])
        check(logits, target, weight=weight)
        refuse(ValueError, r"^weight\[0\] is inf", logits, target, weight=weight, label_smoothing=0.1)

    def test_the_error_names_the_infinite_weight_that_is_used(self, way, batch, refuse):
        logits, labels = batch(way)
        weight = np.array([np.inf, 1, 1, np.inf, 1])
        refuse(ValueError, r"^weight\[3\] is inf", logits, np.maximum(labels, 1), weight=weight)

    def test_weights(self, way, batch, check, rng):
        sample_weight = rng.uniform(0.5, 2, way.rows) * (np.arange(way.rows) != 1)
        check(*batch(way), weight=rng.uniform(0.5, 2, 5), sample_weight=sample_weight)

    @pytest.mark.parametrize("which", ["weight", "sample_weight"])
    @pytest.mark.parametrize("value", [-1.0, -1e-70, np.nan, np.inf])
    def test_a_bad_weight(self, way, batch, refuse, which, value):
        weights = {"weight": np.ones(5), "sample_weight": np.ones(way.rows)}
        weights[which][3] = value
        refuse(ValueError, rf"^{which}\[3\] is {value}; it must be non-negative", *batch(way), **weights)

    @pytest.mark.parametrize("which", ["weight", "sample_weight"])
    def test_weights_of_another_shape(self, way, batch, refuse, which):
        weights = {"weight": np.ones(5), "sample_weight": np.ones(way.rows), which: np.ones(4)}
        refuse(ValueError, rf"^{which} has shape \(4,\)", *batch(way), **weights)

    @pytest.mark.parametrize("dtype", [np.uint8, np.float64])
    def test_labels_of_another_dtype(self, way, batch, check, dtype):
        logits, labels = batch(way)
        check(logits, labels.astype(dtype))

    @pytest.mark.parametrize("label", [5, -1, 2**32, 1.5, np.nan])
    def test_a_bad_label(self, way, batch, refuse, label):
        logits, labels = batch(way)
        labels = labels.astype(type(label))
        labels[4] = label
        refuse(ValueError, rf"^target\[4\] is {label}; expected a whole number", logits, labels)

    def test_a_target_of_another_shape(self, way, batch, refuse):
        logits, labels = batch(way)
        refuse(ValueError, r"^target has shape \(2,\)", logits, labels[:2])

    def test_distributions(self, way, batch, check, rng):
        check(batch(way)[0], rng.dirichlet(np.ones(5), way.rows))

    @pytest.mark.parametrize("value", [-0.5, -1e-70, np.nan])
    def test_a_bad_distribution(self, way, batch, refuse, value):
        target = np.ones((way.rows, 5))
        target[4, 2] = value
        refuse(ValueError, rf"^target\[4, 2\] is {value}; it must be non-negative", batch(way)[0], target)


@pytest.mark.parametrize("name", LOSSES)
class TestOnLogits(LossRules):
    @pytest.fixture
    def way(self, front):
        return front


@pytest.mark.parametrize("name", LINEAR_LOSSES)
class TestOnAModel(LossRules):
    @pytest.fixture
    def way(self, python_front):
        return python_front

    def test_l2(self, way, batch, check):
        check(*batch(way), l2=0.5)

    @pytest.mark.parametrize(("l2", "reduction"), [(-1.0, "mean"), (np.inf, "sum"), (0.5, "none")])
    def test_a_bad_l2(self, way, batch, refuse, l2, reduction):
        refuse(ValueError, "l2 must be", *batch(way), l2=l2, reduction=reduction)


def test_a_bad_label_leaves_out_as_it_was(writing_front, batch):
    logits, labels = batch(writing_front)
    labels[-1], out = 9, np.zeros_like(logits)
    with pytest.raises(ValueError, match="target"):
        writing_front.cross_entropy_grad(logits, labels, out=out)
    assert not out.any()


@pytest.mark.parametrize("place", ["logits", "target"])
def test_the_gradient_may_replace_an_input(writing_front, batch, rng, place):
    inputs = {"logits": batch(writing_front)[0], "target": rng.random((writing_front.rows, 5), np.float32)}
    _, exact = reference.cross_entropy_grad(inputs["logits"].astype(float), inputs["target"], reduction="sum")
    writing_front.cross_entropy_grad(*inputs.values(), out=inputs[place], reduction="sum")
    np.testing.assert_allclose(inputs[place], exact, atol=1e-5)


def test_one_hot(array_front):
    labels = np.arange(array_front.rows) % 3
    np.testing.assert_array_equal(
        array_front.one_hot(labels, 3, dtype=np.int8), np.eye(3, dtype="i1")[labels], strict=True
    )
    with pytest.raises(ValueError, match=r"labels\[2\] is 2"):
        array_front.one_hot(labels, 2)
    with pytest.raises(TypeError, match="dtype must be"):
        array_front.one_hot(labels, 3, dtype=np.complex64)
