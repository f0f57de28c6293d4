"""Train a small PyTorch network on scikit-learn's digits, with its last layer and loss fused."""

import torch
from sklearn.datasets import load_digits

import softmaxkit.torch

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
X, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
train, test = torch.randperm(len(X)).split(1400)

body = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.ReLU())
head = torch.nn.Linear(48, 10)
criterion = softmaxkit.torch.LinearCrossEntropyLoss()
optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.01)

for _ in range(20):
    for rows in train[torch.randperm(len(train))].split(64):
        # In place of torch.nn.CrossEntropyLoss()(head(body(X[rows])), y[rows]).
        loss = criterion(body(X[rows]), head.weight, head.bias, y[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

with torch.no_grad():
    p = softmaxkit.torch.softmax(head(body(X[test])))
print(f"held-out accuracy: {(p.argmax(-1) == y[test]).float().mean():.3f}")
