"""Ordered categoricals grow as their codes would, and are levels everywhere else."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

import gpu_rf
from gpu_rf import ExtraTreesClassifier, RandomForestRegressor
from gpu_rf.data.inputs import read_table
from gpu_rf.data.summary import MANY_LEVELS, Reading, merge, summarise
from gpu_rf.io.errors import ModelFileError
from gpu_rf.io.export.sklearn_private import has_set_splits
from tests.estimators.support import ALL_ESTIMATORS, GRADES, assert_same_trees, graded

pl = pytest.importorskip("polars")


def ordered(values, levels=None):
    return pd.Categorical(values, values if levels is None else levels, ordered=True)


def as_codes(X):
    codes = X.grade.cat.codes
    return X.assign(grade=codes.where(codes >= 0).astype(np.float32))


def assert_grown_as_numbers(forest, on_codes):
    for name, array in on_codes.forest_.arrays().items():
        if name != "level_rank":
            np.testing.assert_array_equal(getattr(forest.forest_, name), array, name, strict=True)


def schema_of(*parts, **reading):
    tables = (read_table(pd.DataFrame({"x": part})) for part in parts)
    return merge(summarise(table, Reading(**reading)) for table in tables).finish()


def values(forest, X):
    return getattr(forest, "predict_proba", forest.predict)(X)


def test_fifty_levels_with_a_monotone_effect_do_as_well_as_their_codes():
    rng = np.random.default_rng(0)
    codes, names = rng.integers(50, size=1200), [f"level {n}" for n in rng.permutation(50)]
    grade = pd.Categorical.from_codes(codes, names, ordered=True)
    X = pd.DataFrame({"grade": grade, "noise": rng.normal(size=1200)})
    y = codes / 10 + rng.normal(size=1200)
    forest = RandomForestRegressor(20, random_state=0, device="cpu")
    found, expected = (forest.fit(t[:200], y[:200]).predict(t[200:]) for t in (X, as_codes(X)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_the_trees_are_those_of_the_codes(backend, estimator):
    (X, y), (later, _) = graded(), graded(every_grade=True)
    forest = backend.forest(estimator, 3).fit(X, y)
    on_codes = clone(forest).set_params(device="cpu").fit(as_codes(X), y)
    assert_grown_as_numbers(forest, on_codes)
    assert (forest.schema_.levels[0], forest.schema_.ordered) == (GRADES, (0,))
    assert (forest.rules_.ordered, forest.rules_.categorical) == (((0, 6),), ((2, 3),))
    assert forest.forest_.ranks()[0].tolist() == [list(range(6))] * 3
    assert forest.is_categorical_.tolist() == [True, False, True]
    expected = values(on_codes, as_codes(later))
    for grade in later.grade, later.grade.astype(object), later.grade.cat.as_unordered():
        np.testing.assert_array_equal(values(forest, later.assign(grade=grade)), expected)


def test_every_library_and_file_gives_one_forest(tmp_path):
    X, y = graded()
    arrow, polars = pa.table(X), pl.from_pandas(X).cast({"grade": pl.Enum(GRADES)})
    X.to_parquet(tmp_path / "pandas.parquet", row_group_size=7)
    polars.write_parquet(tmp_path / "polars.parquet", row_group_size=7)
    expected = RandomForestRegressor(2, random_state=0, device="cpu").fit(X, y)
    files = map(gpu_rf.ParquetTable, tmp_path.iterdir())
    for form in arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), polars, *files:
        forest = clone(expected).set_params(categorical_features=["grade"]).fit(form, y)
        assert forest.schema_ == expected.schema_
        assert_same_trees(forest, expected)
        np.testing.assert_array_equal(forest.predict(form), expected.predict(X))


def test_other_categoricals_have_no_order():
    words = ["b", "a"]
    for X in (
        pd.DataFrame({"x": pd.Categorical(words, words)}),
        pa.table({"x": pa.array(words).dictionary_encode()}),
        pl.DataFrame({"x": pl.Series(words, dtype=pl.Categorical)}),
    ):
        schema = summarise(read_table(X)).finish()
        assert (schema.levels, schema.ordered) == ({0: ("a", "b")}, ())


@pytest.mark.parametrize(
    "column",
    [
        ordered([30, 2.5, 7]),
        ordered(["few", 5, 2]),
        ordered([True, False]),
        ordered(pd.to_datetime(["2024-05-01", "2021-01-01"])),
        pd.cut([1, 5, 20], [0, 2, 10, 30]),
    ],
    ids=["numbers", "mixed", "booleans", "times", "intervals"],
)
def test_levels_of_any_type_keep_their_order(column):
    X = pd.DataFrame({"x": column.take([*range(len(column)), -1], allow_fill=True)})
    schema = schema_of(X.x)
    np.testing.assert_array_equal(schema.matrix(read_table(X))[:, 0], [*range(len(column)), np.nan])


def test_unseen_text_is_missing_wherever_the_order_has_its_text():
    later = read_table(pd.DataFrame({"x": ["many"]}))
    assert np.isnan(schema_of(ordered(["few", 5, 2])).matrix(later)).all()


def test_declared_levels_are_tidied_and_markers_are_left_out():
    column = ordered(["z ", "a"], ["z ", "NA", "?", "m", "z", "a"])
    assert schema_of(column, missing_values="?").levels == {0: ("z", "m", "a")}
    empty = schema_of(ordered([None], ["b", "a"]))
    assert (empty.kinds, empty.levels, empty.ordered) == ({0: "empty"}, {}, ())


def test_a_long_order_keeps_no_level_that_under_two_rows_have():
    ids = [f"id {n}" for n in range(MANY_LEVELS, -1, -1)]
    schema = schema_of(ordered([ids[9], ids[9], ids[5], ids[2], ids[2]], ids))
    assert (schema.levels, schema.ordered) == ({0: (ids[2], ids[9])}, (0,))
    assert schema.rare_levels == {0: pytest.approx(0.2)}
    assert schema_of(ordered(ids[:3], ids)).kinds == {0: "empty"}
    assert schema_of(ordered(ids[:3], ids[:-1])).levels == {0: tuple(ids[:-1])}


@pytest.mark.parametrize(
    ("orders", "expected"),
    [(["zb", "ba", "yz"], "yzba"), (["za", "zma", "m"], "zma"), (["ca", "ba", "d"], "bcad")],
)
def test_parts_merge_their_orders_in_any_sequence(orders, expected):
    for sequence in permutations(orders):
        parts = [ordered(list(order)) for order in sequence]
        schema = schema_of([None], *parts, pd.Categorical([None]))
        assert (schema.levels, schema.ordered) == ({0: tuple(expected)}, (0,))
        chunks = pa.table({"x": pa.chunked_array(map(pa.array, parts))})
        assert summarise(read_table(chunks)).finish() == schema


def test_chunks_may_together_have_more_levels_than_their_indices_can_count():
    levels = [f"level {n}" for n in range(199)]
    parts = (pa.array(ordered(own * 2, own)) for own in (levels[99:], levels[:100]))
    table = read_table(pa.table({"x": pa.chunked_array(parts)}))
    assert summarise(table).finish().levels == {0: tuple(levels)}


@pytest.mark.parametrize("orders", [["ab", "ba"], ["ab", "bc", "ca"]])
def test_orders_that_disagree_are_refused(orders):
    with pytest.raises(ValueError, match=r"disagree about the order of column 'x'.* 'a' < 'b'"):
        schema_of(*(ordered(list(order)) for order in orders))


@pytest.mark.parametrize("other", [["a", "c"], pd.Categorical(["a", "c"])], ids=["text", "levels"])
def test_a_part_with_values_in_no_order_leaves_the_column_unordered(other):
    schema = schema_of(ordered(["b", "a"], ["z", "b", "a"]), other)
    assert (schema.levels, schema.ordered) == ({0: ("a", "b", "c")}, ())


def test_parquet_files_merge_their_orders(tmp_path):
    def fitted(*columns):
        for number, column in enumerate(columns):
            pq.write_table(pa.table({"x": pa.array(column)}), tmp_path / f"{number}.parquet")
        table = gpu_rf.ParquetTable(tmp_path)
        return RandomForestRegressor(1, device="cpu").fit(table, np.arange(table.shape[0])).schema_

    schema = fitted(ordered(["b", "a"]), pa.nulls(2, pa.string()), ordered(["z", "b"]))
    assert (schema.levels, schema.ordered) == ({0: ("z", "b", "a")}, (0,))
    assert fitted(ordered(["b", "a"]), ["a"], ordered(["z", "b"])).ordered == ()
    with pytest.raises(ValueError, match="disagree about the order of column 'x'"):
        fitted(ordered(["b", "a"]), ordered(["a"]), ordered(["a", "b"]))


def test_a_constraint_follows_the_order(backend):
    X, y = graded()
    forest = backend.forest(RandomForestRegressor, 3, monotonic_cst={"grade": 1}).fit(X, y)
    assert_grown_as_numbers(forest, clone(forest).set_params(device="cpu").fit(as_codes(X), y))
    rises = np.diff([forest.predict(X.assign(grade=grade)) for grade in GRADES], axis=0)
    assert rises.min() >= 0 < rises.max()


def test_a_warm_start_keeps_the_first_order(backend):
    X, y = graded()
    forest = backend.forest(RandomForestRegressor, 2, warm_start=True, oob_score=True).fit(X, y)
    backwards = X.assign(grade=X.grade.cat.reorder_categories(GRADES[::-1]))
    forest.set_params(n_estimators=4).fit(backwards, y)
    assert_same_trees(forest, clone(forest).set_params(device="cpu").fit(X, y))


def test_a_warm_start_finds_the_order_of_a_column_that_was_empty(backend):
    X, y = graded()
    forest = backend.forest(RandomForestRegressor, 2, warm_start=True)
    on_codes = clone(forest).set_params(device="cpu")
    for model, table in (forest, X), (on_codes, as_codes(X)):
        model.fit(X.assign(grade=None), y)
        model.set_params(n_estimators=4, monotonic_cst={"grade": 1}).fit(table, y)
    assert_grown_as_numbers(forest, on_codes)
    restored = pickle.loads(pickle.dumps(forest))
    np.testing.assert_array_equal(restored.predict(X), on_codes.predict(as_codes(X)))


@pytest.mark.parametrize("estimator", [ExtraTreesClassifier, gpu_rf.QuantileForestRegressor])
def test_every_analysis_gives_what_it_gives_for_the_codes(backend, estimator):
    def analyses(forest, X):
        forest.fit(X, y)
        return [
            forest.oob_curve_,
            forest.oob_quantiles(0.5) if hasattr(forest, "oob_quantiles") else None,
            gpu_rf.oob_permutation_importance(forest, X, y).importances,
            gpu_rf.interaction_strength(forest, X, y),
            gpu_rf.shap_values(forest, X).values,
            gpu_rf.proximities(forest, X).toarray(),
            forest.decision_path(X)[0].toarray(),
        ]

    X, y = graded()
    forest = backend.forest(estimator, 4, bootstrap=True, oob_score=True, max_depth=4)
    expected = analyses(clone(forest).set_params(device="cpu"), as_codes(X))
    np.testing.assert_equal(analyses(forest, X), expected)


def test_the_selector_keeps_the_order(backend):
    X = graded()[0].dropna()[["size", "town", "grade"]]
    y = X.grade.cat.codes  # The other columns can only do harm.
    forest = backend.forest(RandomForestRegressor, 8, max_features=1, monotonic_cst={"grade": 1})
    found = gpu_rf.OOBFeatureSelector(forest, step=1).fit(X, y).estimator_
    on_cpu = gpu_rf.OOBFeatureSelector(clone(forest).set_params(device="cpu"), step=1)
    assert_grown_as_numbers(found, on_cpu.fit(as_codes(X), y).estimator_)
    last = found.n_features_in_ - 1
    assert last < 2
    assert (found.schema_.levels[last], found.schema_.ordered) == (GRADES, (last,))


def test_a_printed_split_names_the_levels_in_their_order():
    X = pd.DataFrame({"grade": ordered(GRADES)})
    forest = RandomForestRegressor(1, bootstrap=False, device="cpu").fit(X, np.arange(6) > 2)
    left, right = forest.estimators_[0].to_text().splitlines()
    assert left.startswith("grade in {'poor', 'fair', 'good'}")
    assert right.startswith("grade in {'very good', 'great', 'best'}")


@pytest.mark.parametrize("target", ["onnx", "treelite", "sklearn"])
@pytest.mark.parametrize("levels", [GRADES, (9, 4, 70, 0, 5, 1)], ids=["text", "numbers"])
def test_an_export_predicts_alike(target, levels):
    (X, y), (later, _) = graded(), graded(every_grade=True)
    X, later = (t.assign(grade=t.grade.cat.rename_categories(levels)) for t in (X, later))
    forest = RandomForestRegressor(3, monotonic_cst=[1, 0, 0], random_state=0, device="cpu")
    matrix = forest.fit(X, y).export_matrix(later)
    if target == "onnx":
        runtime = pytest.importorskip("onnxruntime")
        session = runtime.InferenceSession(forest.to_onnx().SerializeToString())
        found = session.run(None, {"X": matrix})[-1]
    elif target == "treelite":
        found = pytest.importorskip("treelite").gtil.predict(
            forest.to_treelite(), matrix, nthread=1
        )
    elif has_set_splits():
        found = forest.to_sklearn().predict(later)
    else:
        pytest.skip("needs scikit-learn 1.10")
    np.testing.assert_allclose(found.squeeze(), forest.predict(later), atol=1e-9)


def test_a_file_keeps_the_order_and_is_checked(tmp_path):
    X, y = graded()
    forest = RandomForestRegressor(2, device="cpu").fit(X, y)
    forest.save(tmp_path / "model")
    loaded = gpu_rf.load(tmp_path / "model")
    assert (loaded.schema_, loaded.rules_) == (forest.schema_, forest.rules_)
    np.testing.assert_array_equal(loaded.predict(X), forest.predict(X))
    forest.schema_ = replace(forest.schema_, ordered=(1,))
    forest.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="its columns don't match its trees"):
        gpu_rf.load(tmp_path / "model")
