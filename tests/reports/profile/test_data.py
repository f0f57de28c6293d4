"""`--data` files as people save them."""

import zipfile

import numpy as np
import pytest
from scipy import sparse

from softmaxkit_reports._profile._data import load_dataset
from softmaxkit_reports._profile._training import train

Y = np.arange(60) % 3
X = np.random.default_rng(0).integers(1, 60, (60, 4)) + 60 * np.eye(4, dtype=int)[Y]
NAMES = np.array(["a", "b", "c"])


def csr_members(matrix):
    return {key: getattr(sparse.csr_array(matrix), key) for key in ("data", "indices", "indptr", "shape")}


@pytest.fixture
def load(tmp_path):
    def save_and_load(**arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return load_dataset(tmp_path / "data.npz")

    return save_and_load


@pytest.mark.parametrize(
    "features",
    [X.astype(np.uint8), X.astype(">f2"), np.asfortranarray(X), X.reshape(60, 2, 2), X * 1e300, X * 1e-300, X + 1e6],
    ids=["uint8", "swapped float16", "Fortran", "images", "huge", "tiny", "offset"],
)
def test_features_of_any_form_give_the_same_data(load, features):
    np.testing.assert_allclose(load(X=features, y=Y).X, load(X=X.astype(float), y=Y).X, atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (NAMES[Y], "a b c"),
        (NAMES[Y].astype(bytes), "a b c"),
        (Y * 10.0 - 10, "-10 0 10"),
        (Y.astype(np.uint8)[:, None], "0 1 2"),
        (np.eye(3)[Y], "0 1 2"),
    ],
)
def test_labels_of_any_form_give_the_same_classes(load, labels, names):
    data = load(X=X, y=labels)
    assert data.classes == tuple(names.split())
    np.testing.assert_array_equal(data.y, Y)


def test_every_class_is_held_out_alike_even_if_the_file_is_sorted(load):
    data = load(X=X, y=np.sort(Y))
    assert np.bincount(data.y[data.held_out]).tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    "arrays",
    [{"X": np.column_stack([X, np.ones(60)])}, csr_members(np.eye(4)[Y]), {"X": X, "held_out": np.arange(60) >= 48}],
    ids=["a constant column", "sparse", "own split"],
)
def test_training_learns_and_follows_the_reference(load, arrays):
    training = train(load(y=Y, **arrays), ["NumPy"])
    kernels, reference, numpy = training.runs
    assert kernels.accuracy == 1
    assert kernels.losses[-1] < kernels.losses[0] / 2
    np.testing.assert_allclose([kernels.losses, numpy.losses], [reference.losses] * 2, rtol=1e-4)
    assert training.confusion == ((0, 0, 4), (1, 1, 4), (2, 2, 4))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "labels": Y}, "no array named X or y; it holds ['x', 'labels']"),
        ({"X": X}, "no array named y"),
        ({"X": X, "y": NAMES[Y].astype(object)}, "y holds pickled"),
        ({"X": sparse.csr_matrix(X), "y": Y}, "X holds pickled"),
        ({"X": np.where(np.eye(60, 4, -7), np.nan, X), "y": Y}, "X[7, 0] is nan"),
        ({"X": X * 1j, "y": Y}, "complex"),
        ({"X": X.astype(str), "y": Y}, "real numbers"),
        ({"X": X[:0], "y": Y[:0]}, "at least 5 rows"),
        ({"X": X[:, :0], "y": Y}, "one feature"),
        ({"X": 3.0, "y": Y}, "its shape is ()"),
        ({"X": X, "y": Y[1:]}, "60 rows; its shape is (59,)"),
        ({"X": X, "y": np.ones((60, 3))}, "one-hot"),
        ({"X": X, "y": np.where(Y == 2, np.nan, Y)}, "y[2] is nan"),
        ({"X": X, "y": Y / 2}, "y[1] is 0.5"),
        ({"X": X, "y": Y * 0}, "one class"),
        ({"X": X, "y": np.arange(60)}, "class of its own"),
        ({"X": X, "y": Y, "held_out": Y}, "held_out"),
        ({"data": [1.0], "indices": [0], "indptr": [0, 1], "shape": [60], "y": Y}, "not a CSR matrix"),
        (csr_members(X) | {"shape": (60, 2), "y": Y}, "not a CSR matrix"),
    ],
)
def test_bad_data_is_refused_and_the_earlier_report_stays(refused, tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    (tmp_path / "index.html").write_text("earlier")
    assert cause in refused("report", "--data", "data.npz", "--out", ".")
    assert (tmp_path / "index.html").read_text() == "earlier"


def test_other_files_are_refused(refused, tmp_path):
    np.savez(tmp_path / "whole.npz", X=X, y=Y)
    whole = (tmp_path / "whole.npz").read_bytes()
    np.save(tmp_path / "one.npy", X)
    (tmp_path / "truncated.npz").write_bytes(whole[:500])
    (tmp_path / "empty.npz").write_bytes(b"")
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    for name in ("one.npy", "truncated.npz", "empty.npz", "table.csv"):
        assert "not a .npz file" in refused("report", "--data", name)

    (tmp_path / "corrupt.npz").write_bytes(whole[:500] + b"\xff" + whole[501:])
    assert "cannot read X" in refused("report", "--data", "corrupt.npz")
    with zipfile.ZipFile(tmp_path / "text.npz", "w") as archive:
        archive.writestr("X", "text")
        archive.writestr("y", "text")
    assert "real numbers" in refused("report", "--data", "text.npz")
