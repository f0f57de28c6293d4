"""The data sets, as users have them: only the pixels are scaled."""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer

NAMES = ("fashion", "banking77", "penguins", "iris", "wine", "breast_cancer", "digits")


class Dataset(NamedTuple):
    name: str
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    C: float = 1.0

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def l2(self) -> float:
        return 1 / (self.C * len(self.y))


def load(args: argparse.Namespace) -> Iterator[Dataset]:
    readers = {"fashion": _fashion, "banking77": _banking77, "penguins": _penguins}
    for name in args.data:
        if name not in readers:
            yield _table(name, *getattr(datasets, f"load_{name}")(return_X_y=True))
        elif location := getattr(args, name):
            yield readers[name](location)


def _fashion(folder: Path) -> Dataset:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    X, X_test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(255) for part in ("train", "t10k"))
    y, y_test = (read(f"{part}-labels-idx1", 8).astype(np.int64) for part in ("train", "t10k"))
    return Dataset("fashion", X, y, X_test, y_test)


def _banking77(folder: Path) -> Dataset:
    train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
    words = TfidfVectorizer()
    classes, y = np.unique(train["category"], return_inverse=True)
    X = words.fit_transform(train["text"])
    return Dataset("banking77", X, y, words.transform(test["text"]), np.searchsorted(classes, test["category"]), 10.0)


def _penguins(file: Path) -> Dataset:
    columns = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    table = pd.read_csv(file).dropna(subset=columns)
    return _table("penguins", table[columns].to_numpy(), np.unique(table["species"], return_inverse=True)[1])


def _table(name: str, X: np.ndarray, y: np.ndarray) -> Dataset:
    """Every fourth row is held out."""
    held = np.arange(len(y)) % 4 == 0
    return Dataset(name, X[~held], y[~held], X[held], y[held])
