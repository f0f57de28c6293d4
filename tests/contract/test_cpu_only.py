"""The KL divergence and the sampler, which the GPU refuses."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_divergence(front, batch, rng, reduction):
    (x, _), (teacher, _) = batch(front), batch(front)
    options = {"temperature": 2.0, "sample_weight": rng.random(len(x)), "reduction": reduction}
    exact_loss, exact_grad = reference.kl_divergence_grad(x.astype(float), teacher, **options)
    loss, grad = front.kl_divergence_grad(x, teacher, **options)
    np.testing.assert_allclose(loss, exact_loss, 2e-5, 2e-6)
    np.testing.assert_allclose(grad, exact_grad, atol=1e-5 * np.abs(exact_grad).max())
    with pytest.raises(ValueError, match="teacher_logits has shape"):
        front.kl_divergence_grad(x, teacher[:2], **options)


CUTS = {"temperature": 0.8, "top_k": 4, "top_p": 0.9, "min_p": 0.05}


def test_sample(writing_front, batch):
    x = batch(writing_front)[0].astype(float)
    drawn = writing_front.sample(x, np.random.default_rng(1), **CUTS)
    np.testing.assert_array_equal(drawn, reference.sample(x, 1, **CUTS), strict=True)
    x[3, 1] = np.nan
    with pytest.raises(ValueError, match=r"logits\[3\] holds NaN"):
        writing_front.sample(x, np.random.default_rng(1), **CUTS)


@pytest.mark.parametrize(
    ("name", "value"), [("temperature", -1.0), ("top_k", -2), ("top_p", 0.0), ("top_p", 1.5), ("min_p", 1.5)]
)
def test_a_bad_cut(writing_front, name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        writing_front.sample(np.zeros((2, 3)), np.random.default_rng(1), **CUTS | {name: value})


@pytest.mark.parametrize("off", [{"top_k": 0}, {"top_k": -1}, {"top_k": None}, {"top_p": None}, {"min_p": None}])
def test_a_cut_that_is_switched_off(front, batch, off):
    logits, _ = batch(front)
    expected = reference.sample(logits, np.random.default_rng(1))
    np.testing.assert_array_equal(reference.sample(logits, np.random.default_rng(1), **off), expected)
    np.testing.assert_array_equal(front.sample(logits, np.random.default_rng(1), **off), expected)


def test_options_for_each_row(writing_front, batch, rng):
    x, n = batch(writing_front)[0].astype(float)[:600], min(writing_front.rows, 600)
    options = {
        "temperature": rng.choice([0, 0.5, 2], n),
        "top_k": rng.choice([-1, 0, 2, 9], n),
        "top_p": rng.choice([0.5, 1], n).astype(np.float32),
        "min_p": 0.1,
    }
    drawn, log_p = writing_front.sample(x, np.random.default_rng(1), return_log_prob=True, **options)
    exact = reference.sample(x, 1, return_log_prob=True, **options)
    np.testing.assert_array_equal(drawn, exact[0])
    np.testing.assert_allclose(log_p, exact[1], 1e-13)


@pytest.mark.parametrize(("name", "value"), [("temperature", np.nan), ("top_k", -2), ("top_p", 0), ("min_p", 2)])
def test_a_bad_option_for_one_row_draws_nothing(writing_front, name, value):
    options = {"temperature": np.ones(4), "top_k": np.ones(4, int), "top_p": np.ones(4, np.float32), "min_p": 0.1}
    options[name], generator = (
        np.ones(4) * options[name] if name == "min_p" else options[name],
        np.random.default_rng(1),
    )
    options[name][2] = value
    with pytest.raises(ValueError, match=rf"^{name}\[2\] must"):
        writing_front.sample(np.zeros((4, 3)), generator, return_log_prob=True, **options)
    assert generator.random() == np.random.default_rng(1).random()


def test_a_generator_for_each_row(writing_front, rng):
    x, temperature = rng.normal(size=(3, 50)), np.array([1.0, 0.0, 2.0])
    generators = tuple(np.random.default_rng(seed) for seed in range(3))
    alone = [softmaxkit.sample(x[row], row, temperature=temperature[row]) for row in range(3)]
    assert writing_front.sample(x, generators, temperature=temperature).tolist() == alone
    assert generators[1].random() == np.random.default_rng(1).random()
    with pytest.raises(ValueError, match=r"^rng has shape \(3,\)"):
        writing_front.sample(x[:2], generators, temperature=temperature[:2])


def test_a_tuple_with_an_option_for_each_row(writing_front):
    x = np.tile(np.linspace(0, 1, 500), (2, 1))
    drawn = writing_front.sample(x, np.random.default_rng(0), top_k=(1, 0))
    assert drawn[0] == 499 != drawn[1]
