"""A training loop of one's own on scikit-learn's digits: a cosine schedule and gradient clipping."""

import numpy as np
from sklearn.datasets import load_digits

import softmaxkit

EPOCHS = 30

rng = np.random.default_rng(0)
pixels, y = load_digits(return_X_y=True)
X = (pixels / 16).astype(np.float32)
train, test = np.split(rng.permutation(len(X)), [1400])

W, b = np.zeros((10, 64), np.float32), np.zeros(10, np.float32)
vW, vb = np.zeros_like(W), np.zeros_like(b)

for epoch in range(EPOCHS):
    lr = 0.25 * (1 + np.cos(np.pi * epoch / EPOCHS))
    # With nothing to do between steps, softmaxkit.sgd_epoch runs this whole loop in compiled code.
    for rows in np.array_split(rng.permutation(train), 22):
        loss, dW, db, _ = softmaxkit.linear_cross_entropy_grad(X[rows], W, b, y[rows])
        dW /= max(1, np.linalg.norm(dW))
        softmaxkit.sgd_update(W, dW, lr=lr, l2=1e-4, momentum=0.9, velocity=vW)
        softmaxkit.sgd_update(b, db, lr=lr, momentum=0.9, velocity=vb)
    if epoch % 10 == 9:
        print(f"epoch {epoch + 1}: held-out loss {softmaxkit.linear_cross_entropy(X[test], W, b, y[test]):.3f}")

print(f"held-out accuracy: {np.mean(softmaxkit.predict(X[test], W, b) == y[test]):.3f}")
