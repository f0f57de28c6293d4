"""Time a PyTorch training step with torch's own functions and with softmaxkit.torch.

A step is zero_grad, forward, backward and torch.optim.SGD's update. Run: python benchmarks/torch_step.py
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import softmaxkit.torch

Loss = Callable[[Tensor, nn.Linear, Tensor], Tensor]

LOSSES: dict[str, Loss] = {
    "torch": lambda x, head, y: functional.cross_entropy(head(x), y),
    "cross_entropy": lambda x, head, y: softmaxkit.torch.cross_entropy(head(x), y),
    "linear_cross_entropy": lambda x, head, y: softmaxkit.torch.linear_cross_entropy(x, head.weight, head.bias, y),
}
SHAPES = [
    f"{rows}x{features}x{classes}"
    for classes in (10, 1000)
    for rows in (64, 256, 1024, 4096)
    for features in (128, 784)
]


def training_step(loss: Loss, shape: str, hidden_layer: bool) -> Callable[[], Tensor]:
    """Every contender starts from the same data and weights."""
    n_rows, n_features, n_classes = map(int, shape.split("x"))
    torch.manual_seed(0)
    X, y = torch.randn(n_rows, n_features), torch.randint(n_classes, (n_rows,))
    body = nn.Sequential(nn.Linear(n_features, n_features), nn.ReLU()) if hidden_layer else nn.Identity()
    head = nn.Linear(n_features, n_classes)
    optimiser = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.01)

    def step() -> Tensor:
        optimiser.zero_grad()
        value = loss(body(X), head, y)
        value.backward()
        optimiser.step()
        return value

    return step


def seconds_per_step(step: Callable[[], Tensor], duration: float = 0.03) -> float:
    step()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < duration:
        step()
        count += 1
    return elapsed / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="NxDxK")
    parser.add_argument("--hidden-layer", action="store_true", help="put a D x D layer and a ReLU before the head")
    parser.add_argument("--rounds", type=int, default=9, help="interleaved rounds, of which the median counts")
    arguments = parser.parse_args()

    print("| N x D x K | torch, µs | " + " | ".join(f"`{name}`" for name in list(LOSSES)[1:]) + " |")
    print("| --- " * (len(LOSSES) + 1) + "|")
    for shape in arguments.shapes:
        steps = [training_step(loss, shape, arguments.hidden_layer) for loss in LOSSES.values()]
        curves = [torch.stack([step().detach() for _ in range(3)]) for step in steps]
        for curve in curves[1:]:
            torch.testing.assert_close(curve, curves[0])
        rounds = [[seconds_per_step(step) for step in steps] for _ in range(arguments.rounds)]
        peer, *ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {shape} | {peer * 1e6:,.0f} | " + " | ".join(f"{peer / seconds:.2f}×" for seconds in ours) + " |")


if __name__ == "__main__":
    main()
