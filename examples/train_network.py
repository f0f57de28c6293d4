"""Train a small network on scikit-learn's digits with torch's loss and optimiser, and then with ours."""

import time
from collections.abc import Callable
from functools import partial

import torch
from sklearn.datasets import load_digits

import softmaxkit.torch

pixels, digits = load_digits(return_X_y=True)
X, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
train, test = torch.randperm(len(X), generator=torch.Generator().manual_seed(0)).split(1400)


def fit(cross_entropy: Callable, SGD: Callable, epochs: int) -> tuple[float, float]:
    """The seconds of training, and the held-out accuracy."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 128), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(128, 10))
    optimiser = SGD(network.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
    start = time.perf_counter()
    for _ in range(epochs):
        for rows in train[torch.randperm(len(train))].split(64):
            optimiser.zero_grad()
            cross_entropy(network(X[rows]), y[rows]).backward()
            optimiser.step()
    return time.perf_counter() - start, (network(X[test]).argmax(1) == y[test]).float().mean().item()


for name, parts in {
    "torch": (torch.nn.functional.cross_entropy, torch.optim.SGD),
    "torch, fused": (torch.nn.functional.cross_entropy, partial(torch.optim.SGD, fused=True)),
    "softmaxkit": (softmaxkit.torch.functional.cross_entropy, softmaxkit.torch.SGD),
}.items():
    # The first call compiles the kernels, or loads them.
    fit(*parts, epochs=1)
    seconds, accuracy = min(fit(*parts, epochs=20) for _ in range(3))
    print(f"{name}: {seconds:.3f} s, held-out accuracy {accuracy:.3f}")
