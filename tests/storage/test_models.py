"""Model files and pickles."""

import copy
import datetime
import enum
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

import gpu_rf
from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.io.archive import read_archive, write_archive
from gpu_rf.io.errors import ModelFileError
from tests.storage.version_1.write import FOLDER, results, table

X, ROWS = table(), np.arange(24)
LABELS = np.array(["a", "b", "c"], object)[ROWS % 3]
KINDS = [
    RandomForestClassifier,
    RandomForestRegressor,
    gpu_rf.ExtraTreesClassifier,
    gpu_rf.ExtraTreesRegressor,
    gpu_rf.QuantileForestRegressor,
]


class Colour(enum.IntEnum):
    RED, BLUE = 1, 2


class Subclass(RandomForestRegressor):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def fitted(kind=RandomForestClassifier, y=ROWS % 3, **parameters):
    return kind(3, **{"random_state": 0, "device": "cpu", **parameters}).fit(X, y)


def reloaded(model, path, **options):
    model.save(path, **options)
    return gpu_rf.load(path)


def assert_same_state(loaded, model):
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_predictors", "forest_"}:
        assert type(getattr(loaded, name)) is type(getattr(model, name)), name
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)
    for name, value in vars(model.forest_).items():
        np.testing.assert_array_equal(getattr(loaded.forest_, name), value, name, strict=True)


@pytest.mark.parametrize("y", [ROWS % 3, np.c_[ROWS % 3, ROWS % 2]], ids=["one", "two outputs"])
@pytest.mark.parametrize("kind", KINDS)
def test_files_and_pickles_keep_all_state(kind, y, path):
    model = kind(3, bootstrap=True, oob_score=True, device="cpu").fit(X, y, 1 + ROWS % 2)
    whole = reloaded(model, path, keep_rows=True)
    for loaded in whole, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_same_state(loaded, model)
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


def test_a_file_is_the_same_from_both_backends_and_predicts_on_both(cuda, path):
    on_gpu, on_cpu = fitted(device="cuda"), fitted()
    loaded = reloaded(on_gpu, path)
    np.testing.assert_array_equal(loaded.predict_proba(X), on_cpu.predict_proba(X))
    loaded.device = loaded.device_ = "cpu"
    loaded.save(path)
    on_cpu.save(path.with_name("cpu"))
    assert path.read_bytes() == path.with_name("cpu").read_bytes()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-7, 2**40]),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([True, False]),
        np.array([1, 2], np.float32),
        np.array(["007", "é"]),
        np.array([b"a", b"\xff"]),
        np.array(["2024-01-01", "2025-01-01"], "M8[D]"),
        np.array([np.str_(""), np.str_("b")], object),
        np.array([2**70, np.int8(1)], object),
        np.array([Decimal("1.10"), Decimal(2)], object),
        np.array([datetime.date(2024, 1, 1), datetime.date(2025, 1, 1)], object),
    ],
    ids=repr,
)
def test_labels_come_back_as_given(labels, path):
    model = fitted(y=labels[ROWS % 2])
    classes = reloaded(model, path).classes_
    np.testing.assert_array_equal(classes, model.classes_, strict=True)
    assert list(map(type, classes)) == list(map(type, model.classes_))


def test_parameters_that_are_objects_do_not_break_saving(path):
    model = fitted(
        y=LABELS,
        oob_score=balanced_accuracy_score,
        random_state=np.random.RandomState(0),
        categorical_features=pd.Index(["size"]),
        class_weight={np.str_("a"): np.float32(1.5)},
        max_depth=np.int64(4),
    )
    loaded = reloaded(model, path)
    assert (loaded.oob_score, loaded.oob_score_) == (True, model.oob_score_)
    refit = clone(loaded).fit(X, LABELS)
    np.testing.assert_array_equal(refit.forest_.threshold, model.forest_.threshold)
    assert isinstance(model.random_state, np.random.RandomState)

    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.oob_score is balanced_accuracy_score
    assert unpickled.random_state.rand() == model.random_state.rand()


def test_a_loaded_model_grows_on_as_the_original_would(path):
    loaded = reloaded(fitted(oob_score=True), path).set_params(n_estimators=5, warm_start=True)
    whole = clone(loaded).fit(X, ROWS % 3)
    assert_same_state(loaded.fit(X, ROWS % 3), whole)


def test_only_a_pickle_holds_a_users_own_types(path):
    labelled = fitted(y=np.array(list(Colour), object)[ROWS % 2])
    with pytest.raises(TypeError, match=r"fitted\.classes.*Colour"):
        labelled.save(path)
    assert pickle.loads(pickle.dumps(labelled)).classes_[0] is Colour.RED

    own = fitted(Subclass)
    own.remark = {1, 2}
    with pytest.raises(TypeError, match="Subclass"):
        own.save(path)
    assert_same_state(pickle.loads(pickle.dumps(own)), own)
    with pytest.raises(NotFittedError):
        RandomForestRegressor().save(path)
    assert not list(path.parent.iterdir())


def test_a_file_keeps_a_users_own_fitted_attributes(path):
    model = fitted()
    model.source_, model.remark = {"rows": (1, 2)}, "not fitted"
    loaded = reloaded(model, path)
    assert (loaded.source_, hasattr(loaded, "remark")) == (model.source_, False)


def test_a_cluster_estimator_does_not_take_the_place_of_its_namesake(path):
    pytest.importorskip("distributed")
    assert pytest.importorskip("gpu_rf.dask").RandomForestClassifier is not RandomForestClassifier
    assert type(reloaded(fitted(), path)) is RandomForestClassifier


def test_numpy_opens_a_file_without_pickle(path):
    model = fitted()
    model.save(path)
    with np.load(path, allow_pickle=False) as file:
        assert json.loads(file["model.json"])["estimator"] == "RandomForestClassifier"
        np.testing.assert_array_equal(file["fitted.forest.threshold"], model.forest_.threshold)


def test_no_truncation_or_changed_byte_goes_unnoticed(path):
    model = fitted()
    model.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in [0, *rng.integers(len(whole), size=20)]:
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match="truncated"):
            gpu_rf.load(path)
    n_refused = 0
    for place in rng.integers(len(whole), size=200):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = gpu_rf.load(path)
        except ModelFileError:
            n_refused += 1
        else:  # The byte was a date or the like.
            assert_same_state(loaded, model)
    assert n_refused > 100


EDITS = {
    "format 99.*Upgrade gpu-rf": lambda state, arrays: state.update(format_version=99),
    "no format version": lambda state, arrays: state.pop("format_version"),
    "part of a checkpoint": lambda state, arrays: state.pop("estimator"),
    "has no Pipeline": lambda state, arrays: state.update(estimator="Pipeline"),
    "has no predict": lambda state, arrays: state["extra"].update(predict=1),
    "has no __dict__": lambda state, arrays: state["extra"].update(__dict__=1),
    "has no colour": lambda state, arrays: state["parameters"].update(colour=1),
    "forest has no age. Upgrade": lambda state, arrays: state["fitted"]["forest"].update(age=1),
    "no criterion 'mae'": lambda state, arrays: state["fitted"]["rules"].update(criterion="mae"),
    "unknown type 'record'": lambda state, _: state["extra"].update(a_={"$record": ["Path", {}]}),
    "unknown type 'object'": lambda state, arrays: state["extra"].update(a_={"$object": 1}),
    "feature is out of range": lambda state, arrays: arrays["fitted.forest.feature"].fill(3),
    "labels don't match": lambda state, arrays: arrays.update({"fitted.classes": np.arange(2)}),
    "columns don't match": lambda state, arrays: state["fitted"]["columns"].update(n_features=2),
    "settings don't match": lambda state, arrays: state["fitted"]["rules"].update(n_classes=9),
    "its settings don't": lambda state, arrays: state["fitted"].update(n_classes=2**30),
    "its bags can't": lambda state, arrays: state["fitted"].pop("row_weights"),
    "predictions don't match": lambda state, arrays: state["fitted"].update(oob_prediction=[1]),
    "bags can't be drawn": lambda state, arrays: state["fitted"].update(n_rows=0),
    "damaged: its fitted model has no forest": lambda state, arrays: state["fitted"].pop("forest"),
    "damaged: it has no fitted model": lambda state, arrays: state["fitted"].clear(),
}
FORMAT_1_EDITS = {
    "has no predict": lambda state, arrays: state["attributes"].update(predict=1),
    "unknown type 'Path'": lambda state, _: state["attributes"].update(a_={"record": ["Path", {}]}),
    "unknown type 'object'": lambda state, arrays: state["attributes"].update(a_={"object": 1}),
    "feature is out of range": lambda state, arrays: arrays["forest_.feature"].fill(3),
    "leaves don't match": lambda state, arrays: arrays["leaves_"].fill(255),
    "targets don't match": lambda state, arrays: arrays["targets_"].fill(np.nan),
    "damaged": lambda state, arrays: state["attributes"].pop("forest_"),
}


def assert_refused(source, edit, fault, path):
    with source.open("rb") as file:
        state, arrays = read_archive(file)
    edit(state, arrays)
    write_archive(path, state, arrays)
    with pytest.raises(ModelFileError, match=f"model.npz can't be loaded: .*{fault}"):
        gpu_rf.load(path)


@pytest.mark.parametrize("fault", EDITS)
def test_a_well_formed_file_with_bad_content_is_refused(fault, path):
    fitted().save(path)
    assert_refused(path, EDITS[fault], fault, path)


@pytest.mark.parametrize("fault", FORMAT_1_EDITS)
def test_a_file_of_format_1_passes_the_same_checks(fault, path):
    assert_refused(FOLDER / "quantiles.npz", FORMAT_1_EDITS[fault], fault, path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("n_groups", 0),
        ("n_draws", 2**31 - 1),
        ("n_draws", 10_000 * len(ROWS) + 1),
        ("seed", 2**64),
        ("max_features", 2**30),
        ("max_features", None),
        ("max_depth", 2**30),
        ("max_leaf_nodes", 2**30),
        ("min_samples_split", 2**30),
        ("min_samples_leaf", 0),
        ("measured_rows", 2**40),
        ("ccp_alpha", -1.0),
        ("monotonic", [1]),
    ],
)
def test_a_rule_that_no_fit_gives_is_refused(key, value, path):
    fitted().save(path)
    assert_refused(
        path, lambda state, _: state["fitted"]["rules"].update({key: value}), f"its {key} ", path
    )


@pytest.mark.parametrize("n_draws", [2**31 - 1, None])
def test_more_rows_do_not_excuse_bags_that_the_trees_never_had(n_draws, path):
    def edit(state, arrays):
        state["fitted"]["n_rows"], state["fitted"]["rules"]["n_draws"] = 2**31 - 1, n_draws

    fitted().save(path)
    assert_refused(path, edit, "bags are larger than its trees", path)


@pytest.mark.parametrize(
    ("name", "value"), [("leaves", 255), ("targets", np.nan), ("weights", 0), ("weights", 2**30)]
)
def test_damaged_ranked_rows_are_refused(name, value, path):
    fitted(gpu_rf.QuantileForestRegressor).fit(X, ROWS, ROWS % 3).save(path)
    member = f"fitted.ranked_rows.{name}"
    assert_refused(path, lambda _, arrays: arrays[member].fill(value), f"{name} don't match", path)


def test_unpickling_validates_too():
    model = fitted()
    model.forest_.feature[0] = 99
    for stored in pickle.dumps(model), pickle.dumps(model.forest_):
        with pytest.raises(ModelFileError, match="feature is out of range"):
            pickle.loads(stored)


def test_a_missing_file_is_not_called_damaged(path):
    with pytest.raises(FileNotFoundError):
        gpu_rf.load(path)


@pytest.mark.parametrize("name", ["classifier", "regressor", "quantiles", "outputs"])
def test_files_and_pickles_of_format_1_open(name):
    expected = json.loads((FOLDER / "predictions.json").read_text())[name]
    unpickled = pickle.loads((FOLDER / "models.pickle").read_bytes())[name]
    for model in gpu_rf.load(FOLDER / f"{name}.npz"), unpickled:
        assert results(model) == expected
        assert len(model.estimators_samples_) == model.n_estimators
