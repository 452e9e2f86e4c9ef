import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpu_rf import ParquetTable, RandomForestClassifier, RandomForestRegressor, row_sources
from gpu_rf.data import parquet_rows
from tests.backends.cuda.test_streaming import assert_same_forest

FEATURES = ["size", "count", "town", "when", "late"]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(parquet_rows, "FEWEST_ROWS", 37)


@pytest.fixture
def table():
    rng, n_rows = np.random.default_rng(0), 200
    size = rng.normal(size=n_rows).astype(np.float32)
    towns = np.sort(rng.choice(["Ayr", "Bath", "Cork", "Derry"], n_rows))
    return pa.table(
        {
            "size": size,
            "count": pa.array(rng.integers(9, size=n_rows), mask=rng.random(n_rows) < 0.1),
            "town": towns,
            "when": np.datetime64("2020-01-01") + rng.integers(99, size=n_rows),
            "late": [None] * 150 + list(rng.choice(["yes", "no"], 50)),
            "label": np.where(size + (towns == "Bath") > 0.3, "high", "low"),
            "price": size * 2.0 + rng.normal(size=n_rows),
            "weight": rng.integers(3, size=n_rows),
        }
    )


@pytest.fixture
def folder(table, tmp_path):
    """Each file has the types of its own values, and one has no rows."""
    for number, (start, end) in enumerate([(0, 90), (90, 90), (90, 101), (101, 200)]):
        part = table.slice(start, end - start)
        part = part.set_column(4, "late", pa.array(part["late"].to_pylist()))
        parquet.write_table(part, tmp_path / f"part-{number}.parquet", row_group_size=40)
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("kind", "target"), [(RandomForestClassifier, "label"), (RandomForestRegressor, "price")]
)
def test_a_folder_gives_the_forest_of_its_table(cuda, table, folder, where, kind, target):
    X, y = table.select(FEATURES), table[target].to_numpy()
    expected = kind(3, random_state=0, device="cpu").fit(X, y)
    model = kind(3, random_state=0, device=where)
    model.fit(ParquetTable(folder, [*FEATURES, target]), target)
    assert model.schema_ == expected.schema_
    assert model.schema_.levels[2] == ("Ayr", "Bath", "Cork", "Derry")
    assert_same_forest(model.forest_, expected.forest_)
    np.testing.assert_array_equal(model.predict(ParquetTable(folder)), expected.predict(X))
    assert model.score(ParquetTable(folder), target) == expected.score(X, y)


def test_weights_and_several_targets_are_named_too(table, folder):
    y = np.column_stack([table["price"], table["size"]])
    expected = RandomForestRegressor(3, random_state=0, device="cpu")
    expected.fit(table.drop(["price", "size", "weight"]), y, table["weight"].to_numpy())
    model = RandomForestRegressor(3, random_state=0, device="cpu")
    model.fit(ParquetTable(folder), ["price", "size"], sample_weight="weight")
    assert_same_forest(model.forest_, expected.forest_)


@pytest.mark.parametrize("offset", [0, 2**40])
def test_a_warm_start_keeps_the_precision_that_the_values_need(tmp_path, offset):
    first = pa.table({"x": np.arange(100), "y": np.arange(100) % 7})
    second = first.set_column(0, "x", pa.array(np.arange(100) + offset))
    model, expected = (
        RandomForestRegressor(1, random_state=0, device="cpu", warm_start=True) for _ in range(2)
    )
    for n_trees, data in enumerate((first, second), 1):
        parquet.write_table(data, tmp_path / "data.parquet")
        model.set_params(n_estimators=n_trees).fit(ParquetTable(tmp_path), "y")
        expected.set_params(n_estimators=n_trees).fit(data.drop(["y"]), data["y"].to_numpy())
    assert_same_forest(model.forest_, expected.forest_)


def test_every_way_to_name_the_files(table, folder):
    files = sorted(folder.glob("*.parquet"))
    for source in (folder, str(folder / "*"), files):
        again = pickle.loads(pickle.dumps(ParquetTable(source)))
        assert again.shape == table.shape
        np.testing.assert_array_equal(again.read("price"), table["price"])
    assert ParquetTable(files[0]).shape == (90, 8)


def test_partition_folders_are_columns_and_a_pandas_index_is_not(tmp_path):
    root = tmp_path / "run=1"
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "year": [2023, 2024] * 2}, index=[7, 3, 9, 4])
    frame.to_parquet(root, partition_cols=["year"])
    for source in (root, root / "*" / "*.parquet", sorted(root.glob("*/*.parquet"))):
        found = ParquetTable(source)
        np.testing.assert_array_equal(found.read("year"), [2023, 2023, 2024, 2024])
    assert ParquetTable(root).names == ("x", "year")


@pytest.mark.parametrize("label", ["town", "flag"])
def test_each_file_may_number_its_categories_in_its_own_way(tmp_path, label):
    towns = [["Cork", "Ayr", "Cork"], ["Bath", "Ayr", "Bath", "Cork"]]
    frames = [
        pd.DataFrame({"town": pd.Categorical(part), "flag": [town == "Ayr" for town in part]})
        for part in towns
    ]
    for number, frame in enumerate(frames):
        frame.assign(twin=frame["town"]).to_parquet(tmp_path / f"{number}.parquet")
    model = RandomForestClassifier(1, bootstrap=False, max_features=None, device="cpu")
    found = model.fit(ParquetTable(tmp_path, ["twin"]), label).predict(ParquetTable(tmp_path))
    assert found.tolist() == pd.concat(frames)[label].tolist()


def test_only_the_codes_are_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 2**18)
    X = np.random.default_rng(0).integers(100, size=(40, 50_000)) / 3
    data = pa.table({f"x{i}": column for i, column in enumerate(X)})
    parquet.write_table(data, tmp_path / "data.parquet", row_group_size=2000)
    source, model = ParquetTable(tmp_path), RandomForestRegressor(1, max_samples=99, device="cpu")
    del data
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() - before for _ in source.frames(1500)) < X.nbytes / 5
    tracemalloc.start()
    model.fit(source, "x0").predict(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes * 0.6


def test_mistakes_are_named(table, folder):
    model = RandomForestClassifier(1, device="cpu")
    with pytest.raises(FileNotFoundError, match="no Parquet file"):
        ParquetTable(folder / "nothing")
    with pytest.raises(ValueError, match="no column 'lable'"):
        model.fit(ParquetTable(folder), "lable")
    with pytest.raises(ValueError, match="0 feature"):
        model.fit(ParquetTable(folder, ["label"]), "label")
    with pytest.raises(ValueError, match=r"missing|None|NaN"):
        model.fit(ParquetTable(folder), "late")
    model.fit(ParquetTable(folder), "label")
    with pytest.raises(ValueError, match="now missing:\n- price"):
        model.predict(ParquetTable(folder, FEATURES))
    parquet.write_table(pa.table({"size": ["big"]}), folder / "part-9.parquet")
    with pytest.raises(ValueError, match=r"disagree about a column.*size"):
        ParquetTable(folder)
