"""Fine-tune a Hugging Face language model on Python's own help with the fused head, and let it write.

It needs `pip install transformers`, and downloads the model. With `--own-loss` it trains by the model's own loss
instead, so two runs compare their step time and peak memory.
"""

import argparse
import statistics
import sys
import time
from pydoc_data.topics import topics

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import softmaxkit.torch


def fused_loss(model: PreTrainedModel, tokens: Tensor) -> Tensor:
    """The model's own loss, for a model whose logits are those of its last linear layer."""
    features, head = model.base_model(tokens).last_hidden_state, model.get_output_embeddings()
    return softmaxkit.torch.linear_cross_entropy(features[:, :-1], head.weight, head.bias, tokens[:, 1:])


def own_loss(model: PreTrainedModel, tokens: Tensor) -> Tensor:
    return model(tokens, labels=tokens).loss


def train(model: PreTrainedModel, text: Tensor, settings: argparse.Namespace) -> None:
    loss_of = own_loss if settings.own_loss else fused_loss
    optimiser = torch.optim.AdamW(model.parameters(), lr=settings.lr, fused=True)
    windows, losses, seconds = text.unfold(0, settings.length, 1), [], []
    model.train()
    for rows in torch.randint(len(windows), (settings.steps, settings.batch)):
        start = time.perf_counter(), time.process_time()
        with torch.autocast("cpu", torch.bfloat16, enabled=not settings.float32):
            loss = loss_of(model, windows[rows])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        seconds.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    print(f"first loss: {losses[0]:.3f}")
    print(f"last loss: {losses[-1]:.3f}")
    elapsed, busy = map(statistics.median, zip(*seconds, strict=True))
    print(f"median step: {elapsed:.2f} s, with {busy:.2f} s of processor time")


@torch.no_grad()
def write(model: PreTrainedModel, tokens: Tensor, n_new: int) -> Tensor:
    model.eval()
    for _ in range(n_new):
        logits = model(tokens, logits_to_keep=1).logits
        drawn = softmaxkit.torch.sample(logits, temperature=0.8, top_k=40, top_p=0.95, min_p=0.05)
        tokens = torch.cat([tokens, drawn], 1)
    return tokens


def print_peak_memory() -> None:
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step")
    parser.add_argument("--length", type=int, default=256, help="tokens in a sequence")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--own-loss", action="store_true", help="use the model's own loss")
    parser.add_argument("--float32", action="store_true", help="no autocast, for a processor that lacks bfloat16")
    settings = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(settings.model)
    model = AutoModelForCausalLM.from_pretrained(settings.model, dtype=torch.float32)
    text = " ".join(" ".join(topics.values()).split())
    train(model, tokenizer(text, return_tensors="pt", verbose=False).input_ids[0], settings)
    print_peak_memory()
    written = write(model, tokenizer("The class", return_tensors="pt").input_ids, 30)
    print(f"sample: {tokenizer.decode(written[0])!r}")


if __name__ == "__main__":
    main()
