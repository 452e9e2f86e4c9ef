"""The stored format stands apart from the names in the code, and covers all that is fitted."""

import dataclasses
import inspect
import pickle
import pickletools
import pydoc
from pathlib import Path

import numpy as np
import pytest

import gpu_rf
from gpu_rf.core.criteria import Criterion
from gpu_rf.estimators.base import BaseForest
from gpu_rf.io import file_schema, migrations
from gpu_rf.io.archive import read_archive
from gpu_rf.io.codec import decode, encode
from gpu_rf.io.errors import ModelFileError
from gpu_rf.io.file_schema import COLUMNS, FITTED, FOREST, RULES, Field
from tests.storage.version_1.write import FOLDER, table

X, ROWS = table(), np.arange(24)
RECORDS = {"forest": FOREST, "columns": COLUMNS, "rules": RULES}
PUBLIC = [kind for name in gpu_rf.__all__ if isinstance(kind := getattr(gpu_rf, name), type)]
ESTIMATORS = [kind for kind in PUBLIC if issubclass(kind, BaseForest)]


def fitted(kind=gpu_rf.RandomForestClassifier):
    return kind(3, bootstrap=True, oob_score=True, random_state=0, device="cpu").fit(X, ROWS % 3)


def attributes(record):
    return {field.attribute for field in record.fields.values()}


def stored_fields(key):
    with (FOLDER / "classifier.npz").open("rb") as file:
        return migrations.file_state(*read_archive(file))["fitted"][key]


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_every_field_of_a_stored_class_is_in_the_schema(record):
    assert {field.name for field in dataclasses.fields(record.build)} == attributes(record)


def test_every_fitted_attribute_is_in_the_schema(tmp_path):
    found = set()
    for kind in ESTIMATORS:
        model = fitted(kind).fit(X, ROWS % 3, 1 + ROWS % 2)
        model.save(tmp_path / "model")
        names = vars(model).keys() | vars(gpu_rf.load(tmp_path / "model")).keys()
        found |= names - kind().get_params().keys() - {"_predictors"}
    by_class = fitted().set_params(max_samples=dict.fromkeys(range(3), 4))
    found |= {
        name for name in vars(by_class.fit(X, ROWS % 3, sample_group=ROWS)) if name[-1] == "_"
    }
    assert found == attributes(FITTED)


def test_every_criterion_has_a_name():
    assert set(file_schema.CRITERIA.values()) == set(Criterion)


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "model-files.md").read_text(encoding="utf-8")
    keys = [
        key
        for record in (FITTED, file_schema.RANKED_ROWS, *RECORDS.values())
        for key in record.fields
    ]
    assert [key for key in [*keys, *file_schema.CRITERIA] if f"`{key}`" not in page] == []


@pytest.mark.parametrize("key", RECORDS)
def test_renaming_a_class_and_its_fields_changes_nothing_stored(key):
    record = RECORDS[key]
    fields = {k: f._replace(attribute=f"new_{f.attribute}") for k, f in record.fields.items()}
    kind = dataclasses.make_dataclass("Renamed", [field.attribute for field in fields.values()])
    renamed, stored = file_schema.Record(key, kind, fields), stored_fields(key)
    np.testing.assert_equal(renamed.write(renamed.read(stored)), record.write(record.read(stored)))


def test_a_field_that_is_newer_than_a_file_takes_the_schemas_value():
    fields = {**COLUMNS.fields, "later": Field("later_field", if_absent=7)}
    found = file_schema.Record("columns", dict, fields).read(stored_fields("columns"))
    assert found["later_field"] == 7


@pytest.mark.parametrize("value", [{}, {"$array": "a"}, {"a.b": (1,), "a": {"b": [2]}}, {1: b"a"}])
def test_no_dict_is_taken_for_a_tag(value):
    assert decode(encode(value, {}), {}) == value


def test_a_pickle_names_only_what_is_public():
    model, selector = fitted(), gpu_rf.OOBFeatureSelector(gpu_rf.ExtraTreesRegressor())
    view = model.estimators_[0]
    everything = (
        model,
        selector,
        view,
        model.estimators_,
        model.forest_,
        model.schema_,
        model.rules_,
    )
    texts = {str(text) for _, text, _ in pickletools.genops(pickle.dumps(everything, 5))}
    assert {text for text in texts if text.startswith("gpu_rf")} == {
        "gpu_rf",
        "gpu_rf.ExtraTreesRegressor",
        "gpu_rf.OOBFeatureSelector",
        "gpu_rf.RandomForestClassifier",
        "gpu_rf.forest.Forest",
    }
    assert not texts & {"_alone", "_model", "_estimator", *attributes(FITTED)}


def test_a_dask_estimator_pickles_under_its_public_name():
    pytest.importorskip("distributed")
    remote = pytest.importorskip("gpu_rf.dask")
    assert b"gpu_rf.dask.ExtraTreesRegressor" in pickle.dumps(remote.ExtraTreesRegressor())
    assert b"dask" not in pickle.dumps(remote.from_local(fitted()))


def test_a_class_of_a_later_release_is_named():
    stored = pickle.dumps(gpu_rf.ExtraTreesRegressor()).replace(b".ExtraTrees", b".LaterTrees")
    with pytest.raises(ModelFileError, match=r"has no gpu_rf\.LaterTreesRegressor\. Upgrade"):
        pickle.loads(stored)


@pytest.mark.parametrize("kind", PUBLIC)
def test_a_public_class_still_shows_its_source_and_help(kind):
    assert inspect.getsource(kind).startswith(f"class {kind.__name__}")
    assert kind.__doc__.splitlines()[0] in pydoc.render_doc(kind)
