"""The examples of a language model's head, on tiny models that are built here."""

import re
import runpy
import string
import sys

import pytest
import torch

from support.processes import TESTS

pytestmark = pytest.mark.slow


@pytest.fixture
def tiny_model(tmp_path):
    """The folder of an untrained GPT-2 that reads single letters."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    vocabulary = {letter: i for i, letter in enumerate("? " + string.ascii_lowercase)}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(tmp_path)
    sizes = {"vocab_size": len(vocabulary), "n_positions": 48, "n_embd": 16, "n_layer": 1, "n_head": 2}
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).save_pretrained(
        tmp_path
    )
    return tmp_path


def test_fine_tuning_learns_what_the_models_own_loss_does(tiny_model, monkeypatch, capsys):
    def run(*flags):
        settings = "--steps", "12", "--batch", "4", "--length", "32", "--lr", "0.02"
        monkeypatch.setattr(sys, "argv", ["fine_tune.py", "--model", str(tiny_model), *settings, *flags])
        runpy.run_path(str(TESTS.parent / "examples/fine_tune.py"), run_name="__main__")
        return dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())

    fused, own = run(), run("--own-loss")
    assert float(fused["last loss"]) < float(fused["first loss"]) - 0.2
    for figure in ("first loss", "last loss"):
        assert float(fused[figure]) == pytest.approx(float(own[figure]), abs=0.02)
    # The prompt has 9 letters. The decoder puts a space between each two tokens.
    assert len(fused["sample"].strip("'")) == 2 * (9 + 30) - 1


@pytest.mark.parametrize("work", ["loss", "ignored", "log_probs", "divergence"])
def test_the_measured_calls_agree_with_torchs(work):
    measure = runpy.run_path(str(TESTS.parent / "examples/measure_head.py"))["measure"]
    # It exits if the gradients differ.
    assert "speedup" in measure(work, "float32", 12, 6, 70)


def test_the_manuals_first_snippet():
    page = (TESTS.parent / "docs/language-models.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert names["head"].weight.grad.any()
    assert names["log_probs"].shape == names["entropy"].shape == (4, 32)
