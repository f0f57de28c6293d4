"""Time a head's forward and backward passes against torch's plain code, and on Linux find their peak memory.

For example: python examples/measure_head.py log_probs bfloat16 5000x256x32000
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, linear

import softmaxkit.torch as ours

Loss = Callable[[], Tensor]


def contenders(X: Tensor, W: Tensor) -> dict[str, tuple[Loss, Loss]]:
    """Each of our calls, and torch's. The teacher is frozen."""
    labels, teacher = torch.randint(len(W), (len(X),)), (X.detach().flip(0), W.detach())
    few = torch.where(torch.arange(len(X)) % 4 == 0, labels, -100)

    def log_p(X: Tensor, W: Tensor) -> Tensor:
        return linear(X, W).log_softmax(-1, dtype=torch.float32)

    def plain_log_probs() -> Tensor:
        z = log_p(X, W)
        return z.gather(1, labels[:, None]).sum() + 0.1 * (z.exp() * z).sum()

    def fused_log_probs() -> Tensor:
        log_probs, entropy = ours.linear_log_probs(X, W, None, labels, return_entropy=True)
        return log_probs.sum() - 0.1 * entropy.sum()

    return {
        "loss": (lambda: ours.linear_cross_entropy(X, W, None, labels), lambda: cross_entropy(linear(X, W), labels)),
        "ignored": (lambda: ours.linear_cross_entropy(X, W, None, few), lambda: cross_entropy(linear(X, W), few)),
        "log_probs": (fused_log_probs, plain_log_probs),
        "divergence": (
            lambda: ours.linear_kl_divergence(X, W, None, *teacher, None),
            lambda: kl_div(log_p(X, W), log_p(*teacher), reduction="batchmean", log_target=True),
        ),
    }


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(work: str, dtype: str, n_rows: int, n_features: int, n_classes: int) -> str:
    stored = torch.bfloat16 if dtype == "bfloat16" else torch.float32
    X, W = torch.randn(n_rows, n_features), torch.rand(n_classes, n_features).sub_(0.5).mul_(4 / n_features**0.5)
    leaves = [each.to(stored).requires_grad_() for each in (X, W)]
    losses = contenders(*leaves)[work]

    def step(loss_of: Loss) -> tuple[float, Tensor]:
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "autocast"):
            loss = loss_of()
        dX, _ = torch.autograd.grad(loss, leaves)
        return time.perf_counter() - start, dX

    def first_step(loss_of: Loss) -> tuple[float, Tensor, float]:
        if sys.platform != "linux":
            return *step(loss_of), float("nan")
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident_megabytes("VmRSS")
        return *step(loss_of), resident_megabytes("VmHWM") - before

    first, (own, plain), peaks = zip(*map(first_step, losses), strict=True)
    if not (own - plain).norm() < 0.1 * plain.norm():
        raise SystemExit("the gradients differ")
    best, rounds, end = list(first), 0, time.perf_counter() + 0.5
    while time.perf_counter() < end or rounds < 1 + (sum(best) < 1.5):
        best, rounds = [min(seconds, step(loss)[0]) for seconds, loss in zip(best, losses, strict=True)], rounds + 1
    own_figures, torchs = (f"{seconds * 1e3:.2f} ms, {peak:.0f} MB" for seconds, peak in zip(best, peaks, strict=True))
    return f"{own_figures}; torch {torchs}; speedup {best[1] / best[0]:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["loss", "ignored", "log_probs", "divergence"])
    parser.add_argument("dtype", choices=["float32", "bfloat16", "autocast"])
    parser.add_argument("shapes", nargs="+", metavar="NxDxK", help="rows, features and classes")
    settings = parser.parse_args()
    torch.manual_seed(0)
    measure(settings.work, settings.dtype, 64, 64, 8000)  # loads the kernels
    for shape in settings.shapes:
        print(f"{shape}: {measure(settings.work, settings.dtype, *map(int, shape.split('x')))}", flush=True)
