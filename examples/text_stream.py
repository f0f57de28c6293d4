"""Compare one shuffled pass of `partial_fit` over labelled text with scikit-learn's `SGDClassifier`.

    python examples/text_stream.py train.csv test.csv

Each file has a line of headings, then a text and its label on each line.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier

from softmaxkit import SoftmaxSGD

BATCH = 1000
FEATURES = {
    "TF-IDF of words": TfidfVectorizer(),
    "TF-IDF of words and pairs": TfidfVectorizer(ngram_range=(1, 2)),
    "hashed words": HashingVectorizer(n_features=2**15, alternate_sign=False),
}
MODELS = [SoftmaxSGD(), SoftmaxSGD(alpha=1e-4), SGDClassifier(), SGDClassifier(loss="log_loss")]


def read(path: Path) -> tuple[list[str], np.ndarray]:
    with path.open(newline="", encoding="utf-8") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    return list(texts), np.array(labels)


def one_pass(model: Any, X: Any, y: np.ndarray, seed: int) -> Any:
    model, classes = clone(model).set_params(random_state=seed), np.unique(y)
    order = np.random.default_rng(seed).permutation(len(y))
    for start in range(0, len(y), BATCH):
        rows = order[start : start + BATCH]
        model.partial_fit(X[rows], y[rows], classes=classes)
    return model


def main(train: Path, test: Path, n_shuffles: int = 3) -> None:
    (texts, y), (test_texts, test_y) = read(train), read(test)
    for name, vectorizer in FEATURES.items():
        X, test_X = vectorizer.fit_transform(texts), vectorizer.transform(test_texts)
        print(name)
        for model in MODELS:
            scores = [one_pass(model, X, y, seed).score(test_X, test_y) for seed in range(n_shuffles)]
            print(f"  {np.mean(scores):.1%}  {model}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
