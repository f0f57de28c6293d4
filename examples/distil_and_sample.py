"""Distil a table of letter counts into a small network, and let the network write.

Both models predict a letter from the three before it. The text is Python's own help, which comes with Python.
"""

import re
import string
from pydoc_data.topics import topics

import numpy as np

import softmaxkit

LETTERS = " " + string.ascii_lowercase
CONTEXT, HIDDEN, STEPS, BATCH = 3, 128, 2000, 128

rng = np.random.default_rng(0)
text = np.array([LETTERS.index(letter) for letter in re.sub("[^a-z]+", " ", " ".join(topics.values()).lower())])

# The teacher's logits are the logarithms of the counts, so a letter that never follows a context is masked by -inf.
windows = np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)
table = np.zeros((len(LETTERS),) * (CONTEXT + 1), np.float32)
np.add.at(table, tuple(windows.T), 1)
contexts = np.argwhere(table.any(-1))
counts = table[tuple(contexts.T)]
frequency = counts.sum(-1)
teacher_logits = np.log(counts, out=np.full_like(counts, -np.inf), where=counts > 0)

W1 = rng.normal(0, 0.3, (HIDDEN, CONTEXT * len(LETTERS))).astype(np.float32)
W2 = np.zeros((len(LETTERS), HIDDEN), np.float32)
v1, v2 = np.zeros_like(W1), np.zeros_like(W2)


def student(contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, the hidden layer and the logits."""
    X = softmaxkit.one_hot(contexts, len(LETTERS)).reshape(len(contexts), -1)
    H = np.maximum(X @ W1.T, 0)
    return X, H, H @ W2.T


def divergence() -> float:
    return softmaxkit.kl_divergence(student(contexts)[-1], teacher_logits, sample_weight=frequency)


print(f"teacher: {teacher_logits.size} numbers")
print(f"student: {W1.size + W2.size} numbers")
print(f"divergence before: {divergence():.2f}")
for rows in rng.choice(len(contexts), (STEPS, BATCH), p=frequency / frequency.sum()):
    X, H, logits = student(contexts[rows])
    _, dlogits = softmaxkit.kl_divergence_grad(logits, teacher_logits[rows], out=logits)
    dH = dlogits @ W2 * (H > 0)
    softmaxkit.sgd_update(W2, dlogits.T @ H, lr=0.2, momentum=0.9, velocity=v2)
    softmaxkit.sgd_update(W1, dH.T @ X, lr=0.2, momentum=0.9, velocity=v1)
print(f"divergence after: {divergence():.2f}")

# Three lines grow side by side, since `sample` draws one letter for each row.
lines = np.tile([LETTERS.index(letter) for letter in "the"], (3, 1))
for _ in range(70):
    *_, logits = student(lines[:, -CONTEXT:])
    lines = np.column_stack([lines, softmaxkit.sample(logits, rng, temperature=0.8, top_p=0.9)])
for number, line in enumerate(lines, 1):
    print(f"sample {number}: {''.join(LETTERS[letter] for letter in line)}")
