"""Models come back from their files bit for bit, and bad files are refused."""

import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, PredefinedSplit, RepeatedStratifiedKFold, ShuffleSplit

import softmaxkit
from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD
from support.models import documents, every_estimator, noisy_classes, unscaled

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model"


@pytest.fixture(params=["save", "pickle"])
def restore(request, file):
    def through_file(model):
        model.save(file)
        return softmaxkit.load(file)

    return through_file if request.param == "save" else lambda model: pickle.loads(pickle.dumps(model))


@every_estimator
@pytest.mark.parametrize("names", [["né", 'a"b', ""], [False, True, True], [-7, 2**62, 0], [1.0, 2.0, 3.0]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_restores_predictions_labels_names_and_parameters(make, restore, names, dtype):
    X, y = noisy_classes()
    X, y = pd.DataFrame(X.astype(dtype), columns=list("abcdeß")), pd.Series(np.array(names)[y])
    model = make(class_weight={np.array(names)[0]: 2}, max_iter=np.int64(50)).fit(X, y)
    loaded = restore(model)
    assert (type(loaded), loaded.get_params(), loaded.n_iter_) == (type(model), model.get_params(), model.n_iter_)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_, strict=True)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X), strict=True)


def test_restores_an_infinite_C(restore):
    assert np.inf == restore(SoftmaxRegression(C=np.inf).fit(*noisy_classes())).C


@pytest.mark.parametrize("data", [noisy_classes(), noisy_classes(n_features=150), documents(400)])
@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(3)])
def test_a_stream_goes_on_as_if_never_saved(restore, data, seed):
    X, y = data
    model = SoftmaxSGD(random_state=seed, average=seed == 3).partial_fit(X[:200], y[:200], np.unique(y))
    loaded = restore(model).partial_fit(X[200:], y[200:])
    assert_array_equal(loaded.coef_, model.partial_fit(X[200:], y[200:]).coef_)
    assert loaded.loss_curve_ == model.loss_curve_


@pytest.mark.parametrize("name", ["regression", "sgd"])
@pytest.mark.parametrize("form", ["v1.npz", "v2.npz", "v3.npz", "0.1.0.pickle", "v2.pickle"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_models_of_every_release_still_open(name, form):
    path, expected = FIXTURES / f"{name}-{form}", json.loads((FIXTURES / "v1.json").read_text())
    model = softmaxkit.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())
    assert model.get_params().keys() == type(model)().get_params().keys()
    X = pd.DataFrame(expected["X"], columns=["width", "mass"])
    assert model.classes_.tolist() == ["high", "low", "mid"]
    assert_allclose(model.predict_proba(X), expected[name], rtol=1e-10)
    if name == "sgd":
        assert_allclose(model.partial_fit(X, model.predict(X)).predict_proba(X), expected[name], atol=0.05)


def rewrite(file, change):
    with np.load(file) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    with file.open("wb") as out:
        np.savez(out, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda header, arrays: header.update(version=4), "version 4 is newer.*upgrade"),
        (lambda header, arrays: header.update(format="other"), "not written by"),
        (lambda header, arrays: header.update(estimator="Other"), "damaged"),
        (lambda header, arrays: arrays.pop("coef_"), "damaged"),
        (lambda header, arrays: arrays.update(coef_=np.zeros((3, 2))), "do not fit together"),
        (lambda header, arrays: arrays.update({"_stream.moments.mean": np.zeros(1)}), "do not fit together"),
        (lambda header, arrays: arrays.update(coef_=np.array([print], object)), "is a pickle"),
        (lambda header, arrays: header.update(version=0), "no format version"),
        (lambda header, arrays: header["fitted"].update(n_iters=1), "no attribute n_iters"),
        (lambda header, arrays: header["fitted"].update(feature_names_in_={"objects": ["a"]}), "do not fit together"),
        (lambda header, arrays: header["fitted"]["_stream"]["stream"].update(n_rows=0), "do not fit together"),
        (lambda header, arrays: header["fitted"]["_stream"]["stream"].update(seed="1"), "damaged"),
        (lambda header, arrays: header["fitted"].update(loss_curve_=[{"array": "coef_"}] * 9), "damaged"),
        (lambda header, arrays: arrays.update(spare=np.zeros(1)), "does not mention the member spare"),
        (lambda header, arrays: arrays.update(spare=np.zeros((10**13, 0))), "out of all proportion"),
        (lambda header, arrays: arrays.update(classes_=np.zeros(3)), "different labels"),
        (lambda header, arrays: arrays["coef_"].fill(np.nan), "not finite"),
    ],
)
def test_refuses_a_changed_file(file, change, message):
    SoftmaxSGD().fit(*noisy_classes()).save(file)
    rewrite(file, change)
    with pytest.raises(ValueError, match=message):
        softmaxkit.load(file)


def repack(file, compression, **replaced):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in (members | {f"{name}.npy": content for name, content in replaced.items()}).items():
            archive.writestr(name, content)


def member(shape, n_bytes, dtype="<f8"):
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return out.getvalue() + bytes(n_bytes)


@pytest.fixture
def peak():
    """The most memory that has been held since the last call."""

    def most():
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.clear_traces()
        return held

    tracemalloc.start()
    yield most
    tracemalloc.stop()


@pytest.mark.parametrize("name", ["header", "coef_", "intercept_", "classes_", "_stream.moments.mean", "spare"])
@pytest.mark.parametrize(
    "claim",
    [((3, 10**13), 0), ((3,), 6 * 10**6), ((3, 250_000), 6 * 10**6), ((3,), 6 * 10**6, "<U500000")],
    ids=["more than it holds", "less than it holds", "compressed zeros", "long items"],
)
def test_a_huge_member_is_refused_unread(file, name, claim, peak):
    file.write_bytes((FIXTURES / "sgd-v2.npz").read_bytes())
    repack(file, zipfile.ZIP_DEFLATED, **{name: member(*claim)})
    peak()
    with pytest.raises(ValueError, match="damaged"):
        softmaxkit.load(file)
    assert peak() < 10**6


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_large_model_is_read_without_a_copy(file, compression, peak):
    model = SoftmaxRegression()
    model.coef_, model.intercept_, model.classes_ = np.eye(3, 2**19), np.zeros(3), np.arange(3)
    model.save(file)
    repack(file, compression)
    peak()
    loaded = softmaxkit.load(file)
    assert peak() < 1.3 * model.coef_.nbytes
    assert_array_equal(loaded.coef_, model.coef_)


@pytest.mark.parametrize("write", [np.save, np.savez, lambda out, array: pickle.dump(array, out)])
def test_refuses_a_foreign_file(file, write):
    with file.open("wb") as out:
        write(out, np.arange(3))
    with pytest.raises(ValueError, match="cannot be loaded as a softmaxkit model"):
        softmaxkit.load(file)


def test_truncation_is_refused_and_a_changed_byte_never_changes_the_model(file):
    model = SoftmaxRegression().fit(*noisy_classes())
    model.save(file)
    whole = file.read_bytes()
    for position in range(0, len(whole), 7):
        file.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="cannot be loaded"):
            softmaxkit.load(file)
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            loaded = softmaxkit.load(file)
        except ValueError as error:
            assert "cannot be loaded" in str(error)
        else:
            assert_array_equal(loaded.coef_, model.coef_)


def test_a_failed_save_keeps_the_earlier_file(file, monkeypatch):
    def fill_disk(descriptor):
        raise OSError("no space left")

    X, y = noisy_classes()
    SoftmaxRegression().fit(X, y).save(file)
    before = file.read_bytes()
    monkeypatch.setattr("os.fsync", fill_disk)
    with pytest.raises(OSError, match="no space"):
        SoftmaxRegression().fit(unscaled(X), y).save(file)
    with pytest.raises(NotFittedError):
        SoftmaxRegression().save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def test_no_changed_bit_in_an_arrays_header_goes_unnoticed(file):
    """A member longer than zipfile's buffer, whose checksum a shorter shape or header would leave unread."""
    model = SoftmaxRegression()
    model.coef_, model.intercept_, model.classes_ = np.arange(3000.0).reshape(3, -1), np.zeros(3), np.arange(3)
    model.save(file)
    whole = file.read_bytes()
    start = whole.index(b"NUMPY", whole.index(b"coef_.npy"))
    for position in range(start, start + 80):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :])
        with pytest.raises(ValueError, match="cannot be loaded"):
            softmaxkit.load(file)


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64, np.random.Philox, np.random.SFC64])
def test_restores_any_random_state(file, bits):
    model = SoftmaxSGD(random_state=np.random.RandomState(bits(1))).fit(*noisy_classes())
    model.save(file)
    assert softmaxkit.load(file).random_state.rand() == model.random_state.rand()


def test_the_header_is_strict_json(file):
    SoftmaxRegression(C=np.inf).fit(*noisy_classes()).save(file)
    with np.load(file) as archive:
        header = json.loads(archive["header"].tobytes(), parse_constant=pytest.fail)
    assert header["params"]["C"] == {"float": "inf"}


@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(2),
        RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        ShuffleSplit(2, test_size=0.3, random_state=1),
        PredefinedSplit(np.arange(400) % 2),
        [(np.arange(300), range(300, 400))],
    ],
    ids=lambda cv: type(cv).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_restores_a_cross_validation_with_its_splitter(file, cv):
    X, y = noisy_classes()
    model = SoftmaxRegressionCV(np.array([0.1, 1]), l1_ratios=(0, 1), cv=cv).fit(X, y, groups=np.arange(400) % 7)
    model.save(file)
    loaded = softmaxkit.load(file)
    assert_array_equal(loaded.coef_path_, model.coef_path_)
    assert_array_equal(loaded.fit(X, y, groups=np.arange(400) % 7).scores_, model.scores_)


@pytest.mark.parametrize(
    "name, value, error",
    [
        ("scoring", print, TypeError),
        ("feature_names_in_", ["a"], ValueError),
        ("coef_", np.zeros((5, 6)), ValueError),
        ("classes_", [0], ValueError),
    ],
)
def test_what_would_not_load_is_not_saved(file, name, value, error):
    model = SoftmaxRegressionCV([1], cv=2).fit(*noisy_classes())
    model.save(file)
    before = file.read_bytes()
    setattr(model, name, value)
    with pytest.raises(error, match=name):
        model.save(file)
    assert file.read_bytes() == before


def test_a_cross_validation_of_version_2_still_scores_by_accuracy():
    model = softmaxkit.load(FIXTURES / "cv-v2.npz")
    assert model.score([[-9], [-9], [9], [9]], [0, 1, 1, 1]) == 0.75
    assert model.scores_.shape == (2, 1, 2)
    with pytest.raises(AttributeError, match="stored without its paths"):
        _ = model.coefs_paths_


def test_paths_of_zeros_may_be_compressed_but_must_fit_the_model(file, rng):
    model = SoftmaxRegressionCV(np.geomspace(1e-5, 1e-4, 20), l1_ratios=[1], refit=False)
    model.fit(rng.normal(size=(20, 3000)), np.arange(20) % 2).save(file)
    repack(file, zipfile.ZIP_DEFLATED)
    assert_array_equal(softmaxkit.load(file).coefs_paths_, model.coefs_paths_)
    for shape in (6, 1, 20, 1, 3001), (5, 1, 20, 2, 3001), (5, 1, 20, 1, 3002):
        repack(file, zipfile.ZIP_DEFLATED, _narrow_paths=member(shape, 8 * np.prod(shape)))
        with pytest.raises(ValueError, match="out of all proportion"):
            softmaxkit.load(file)
