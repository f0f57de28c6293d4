"""Train the textbook's softmax regression on scikit-learn's digits. Given a file name, draw the result there too."""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from softmaxkit_reference.textbook import cross_entropy, one_hot, predict, scores, sgd_epoch

pixels, labels = load_digits(return_X_y=True)
X, T = pixels / 16, one_hot(labels, 10)
rng = np.random.default_rng(0)
train, held_out = np.split(rng.permutation(len(X)), [1400])

W, b = np.zeros((10, 64)), np.zeros(10)
losses = []
for epoch in range(21):
    if epoch > 0:
        order = rng.permutation(train)
        sgd_epoch(X[order], W, b, T[order], lr=0.02)
    losses.append([cross_entropy(scores(X[rows], W, b), T[rows]) for rows in (train, held_out)])

print(f"held-out loss: {losses[0][1]:.3f} before, {losses[-1][1]:.3f} after")
print(f"held-out accuracy: {np.mean(predict(X[held_out], W, b) == labels[held_out]):.3f}")


def draw(path: str) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[2, 3])

    left.suptitle("Mean cross-entropy")
    curves = left.subplots()
    training_loss, held_out_loss = np.transpose(losses)
    curves.plot(training_loss, label="training rows")
    curves.plot(held_out_loss, "o", markersize=4, label="held-out rows")
    curves.set(xlabel="epoch", xticks=range(0, len(losses), 5), ylim=0)
    curves.spines[["top", "right"]].set_visible(False)
    curves.legend(frameon=False)

    right.suptitle("Each row of W, as an 8 × 8 image")
    panels, limit = right.subplots(2, 5), np.abs(W).max()
    for digit, panel in enumerate(panels.flat):
        image = panel.imshow(W[digit].reshape(8, 8), cmap="RdBu_r", vmin=-limit, vmax=limit)
        panel.set(title=digit, xticks=[], yticks=[])
    right.colorbar(image, ax=panels, shrink=0.8, label="weight")
    figure.savefig(path, dpi=130)


if len(sys.argv) > 1:
    draw(sys.argv[1])
