"""Folders and globs of parts, from the real writers, are one table in the writer's order."""

import gzip
import pickle
from datetime import datetime
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_rf
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.files import open_table
from gpu_rf.data import parts
from tests.cli.support import assert_same_model, text_of, write

N_ROWS = 60


@pytest.fixture
def frame(cli):
    """The shop's rows, numbered, in 12 groups. A model of them lies in m.npz."""
    frame = pd.read_csv("shop.csv").assign(id=range(N_ROWS), group=np.arange(N_ROWS) // 5)
    frame.to_csv("shop.csv", index=False)
    cli.train("--ignore id")
    return frame


def in_dask(frame):
    return dd.from_pandas(frame, npartitions=12)


def in_polars(**options):
    return pl.PartitionBy("parts", **options)


def by_duckdb(frame, options):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("shop", pa.table(frame))
        connection.execute(f"COPY shop TO 'parts' ({options})")


def as_spark(frame, suffix, write_part):
    """The layout of Spark 4, whose first part may be empty."""
    Path("parts/_temporary").mkdir(parents=True)
    for name in "_SUCCESS", "._SUCCESS.crc", "_temporary/part-00099.csv":
        write("crc" * (name != "_SUCCESS"), f"parts/{name}")
    for number in range(13):
        name = f"part-{number:05}-542bafd1-47c6-4d7a-8249-22bbdca2af62-c000{suffix}"
        write_part(frame[frame["group"] == number - 1], f"parts/{name}")
        write("crc", f"parts/.{name}.crc")


WRITERS = {
    "Dask Parquet": lambda f: in_dask(f).to_parquet("parts", write_metadata_file=True),
    "Dask Parquet by key": lambda f: in_dask(f).to_parquet("parts", partition_on="group"),
    "Dask CSV": lambda f: in_dask(f).to_csv("parts"),
    "Dask CSV unpadded": lambda f: in_dask(f).to_csv(
        [f"parts/{number}.csv.gz" for number in range(12)], compression="gzip", index=False
    ),
    "Polars Parquet": lambda f: pl.LazyFrame(f).sink_parquet(in_polars(max_rows_per_file=2)),
    "Polars Parquet by key": lambda f: pl.DataFrame(f).write_parquet("parts", partition_by="group"),
    "Polars CSV": lambda f: pl.LazyFrame(f).sink_csv(in_polars(max_rows_per_file=2)),
    "Polars CSV by key": lambda f: pl.LazyFrame(f).sink_csv(in_polars(key="group")),
    "DuckDB Parquet by key": lambda f: by_duckdb(f, "FORMAT parquet, PARTITION_BY 'group'"),
    "DuckDB CSV by key": lambda f: by_duckdb(f, "FORMAT csv, PARTITION_BY 'group'"),
    "DuckDB Parquet by thread": lambda f: by_duckdb(f, "FORMAT parquet, PER_THREAD_OUTPUT"),
    "Spark Parquet": lambda f: as_spark(
        f, ".snappy.parquet", lambda part, path: part.to_parquet(path, index=False)
    ),
    "Spark CSV": lambda f: as_spark(f, ".csv", lambda part, path: part.to_csv(path, index=False)),
    "Hive, with no suffix": lambda f: as_spark(
        f, "_0", lambda part, path: part.to_parquet(path, index=False)
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_parts_are_the_table_that_was_written(cli, frame, writer):
    WRITERS[writer](frame)
    expected = cli.predict("--keep id --proba")
    for data in "parts", "parts/*", "parts/**", "par*":
        if data != "par*" or "key" not in writer:
            assert cli.predict("--keep id --proba", data=data) == expected
    cli.train("--ignore id", data="parts", out="other.npz")
    assert_same_model("other.npz")
    if "CSV" not in writer:
        table = pickle.loads(pickle.dumps(gpu_rf.ParquetTable("parts")))
        assert set(table.names) == set(frame.columns)
        np.testing.assert_array_equal(table.read(["id", "group"]), frame[["id", "group"]])


@pytest.mark.parametrize("writer", ["Polars", "DuckDB Parquet", "DuckDB CSV"])
@pytest.mark.parametrize("keys", [["a b/c=d", None, "é%20"], [1.5, None, -2.0], [None] * 3])
def test_a_folders_name_gives_back_its_value(cli, writer, keys):
    table = pa.table({"id": [0, 1, 2], "_key": pa.array(keys, None if keys[0] else pa.string())})
    if writer == "Polars":
        pl.DataFrame(table).write_parquet("parts", partition_by="_key")
    else:
        by_duckdb(table, f"FORMAT {writer.split()[1]}, PARTITION_BY _key")
    rows = open_table("parts", Dialect(), ["id"]).whole(["id", "_key"]).sort_by("id")
    assert list(map(str, rows["_key"].to_pylist())) == list(map(str, keys))


WORDS, TIMES = pa.array(["a", "b"]), pa.array([datetime(2024, 1, 1), datetime(2024, 1, 2)])
DRIFTS = {
    "text and categories": (WORDS, WORDS.dictionary_encode()),
    "views and categories": (WORDS.cast("string_view"), WORDS.dictionary_encode()),
    "views and large text": (WORDS.cast("string_view"), WORDS.cast("large_string")),
    "ordered and not": (pa.array(pd.Categorical(["b", "a"], ordered=True)), WORDS),
    "no type": (pa.nulls(2), WORDS),
    "null floats and text": (pa.nulls(2, pa.float64()), WORDS),
    "null integers and categories": (pa.nulls(2, pa.int32()), WORDS.dictionary_encode()),
    "null floats and times": (pa.nulls(2, pa.float64()), TIMES),
    "null text and numbers": (pa.nulls(2, pa.string()), pa.array([1.5, 2])),
    "no rows": (pa.array([], pa.string()), pa.array([1.5, 2])),
    "integers and floats": (pa.array([1, 2]), pa.array([1.5, 2])),
    "units of time": (TIMES.cast(pa.timestamp("ms")), TIMES),
}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("drift", DRIFTS)
def test_types_may_drift_between_parquet_files(cli, drift, step):
    Path("parts").mkdir()
    for number, column in enumerate(DRIFTS[drift][::step]):
        pq.write_table(pa.table({"x": column}), f"parts/{number}.parquet")
    expected = [value for column in DRIFTS[drift][::step] for value in column.to_pylist()]
    file = open_table("parts", Dialect())
    assert file.whole(["x"])["x"].to_pylist() == expected
    assert pa.concat_tables(file.pieces(["x"], 3))["x"].to_pylist() == expected


def test_a_column_of_nan_says_nothing_of_its_type(tmp_path):
    pq.write_table(pa.table({"x": [np.nan, np.nan]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"x": WORDS}), tmp_path / "1.parquet")
    assert gpu_rf.ParquetTable(tmp_path).read("x").tolist() == [None, None, "a", "b"]


def write_parts(*contents):
    Path("parts").mkdir(exist_ok=True)
    for number, content in enumerate(contents):
        write(content, f"parts/{number}.csv")
    return "parts"


def test_csv_parts_may_differ_in_column_order_and_be_empty(cli, shop):
    cli.train()
    shouted = [list(map(str.upper, shop[0])), *shop[30:]]
    data = write_parts("", shop[:30], shop[:1], "\n", [row[::-1] for row in shouted])
    write(gzip.compress(b""), "parts/9.csv.gz")
    write("0123abcd  1.csv", "parts/1.csv.md5")
    cli.train(data=data, out="other.npz")
    assert_same_model("other.npz")
    assert cli.predict("--keep balance", data=data) == cli.predict("--keep balance")


def test_a_row_of_empty_cells_at_the_end_of_a_part_keeps_its_place(cli, shop):
    cli.train()
    data = write_parts([*shop[:30], [""] * 7], [shop[0], *shop[30:], [""] * 7])
    kept = [row[0] for row in cli.predict("--keep visits", data=data)]
    assert kept == [row[2] for row in shop[:30]] + [""] + [row[2] for row in shop[30:]] + [""]


@pytest.mark.parametrize(
    "second",
    [
        lambda rows: rows[30:],
        lambda rows: [row[1:] for row in rows],
        lambda rows: [[*row, "more"] for row in rows],
    ],
    ids=["no header", "a column less", "a column more"],
)
def test_csv_parts_with_other_columns_are_refused(cli, shop, second):
    message = cli.train(data=write_parts(shop[:30], second(shop)), code=2).err
    assert "parts/1.csv" in message
    assert "has no column" in message


def test_parts_with_no_header(cli, shop):
    cli.train()
    data = write_parts("", shop[1:30], shop[30:])
    assert "--no-header" in cli.train(data=data, code=2).err
    cli.train("--no-header", data=data, target="column6", out="other.npz")
    assert_same_model("other.npz")


def test_joined_files_are_refused_and_their_folder_is_read(cli, shop):
    cli.train()
    halves = shop[:30], [shop[0], *shop[30:]]
    joined = write("".join("\ufeff" + text_of(half) for half in halves))
    assert "repeats its header on line 31" in cli.train(data=joined, code=2).err
    cli.train(data=write_parts(*halves), out="other.npz")
    assert_same_model("other.npz")


def test_mixed_files_are_refused_and_a_glob_picks_some(cli, frame):
    in_dask(frame).to_parquet("parts")
    write("# Sales", "parts/README.md")
    assert "README.md" in cli.train(data="parts", code=2).err
    assert cli.predict(data="parts/*.parquet") == cli.predict()
    Path("parts/README.md").unlink()
    in_dask(frame).to_parquet("parts/more")
    assert "give parts." in cli.train(data="parts/*", code=2).err
    assert len(cli.predict(data="parts")) == 2 * N_ROWS + 1


def test_a_linked_folder_is_read_and_a_lost_part_is_refused(cli, frame):
    in_dask(frame).to_parquet("elsewhere")
    Path("parts").mkdir()
    Path("parts/linked").symlink_to("../elsewhere")
    assert cli.predict(data="parts") == cli.predict()
    Path("elsewhere/part.3.parquet").write_bytes(b"")
    assert "part.3.parquet" in cli.train(data="parts", code=2).err
    Path("elsewhere/part.3.parquet").unlink()
    Path("parts/gone.parquet").symlink_to("nowhere")
    assert "gone.parquet" in cli.train(data="parts", code=2).err


def test_parquet_with_no_suffix(cli, frame):
    frame.to_parquet("export")
    assert cli.predict(data="export") == cli.predict()
    frame.rename(columns={"city": "PAR1"}).to_csv("export", index=False)
    assert open_table("export", Dialect(), ["plan"]).columns[0] == "PAR1"


def test_work_done_in_the_order_of_plain_text_is_refused(cli, frame, monkeypatch):
    """Release 0.1.0 read part.10 before part.2."""
    in_dask(frame).to_parquet("parts", write_index=False)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "_rank", str)
        cli.train("--checkpoint saved", data="parts")
    assert "data" in cli.train("--checkpoint saved", data="parts", out="other.npz", code=2).err
    assert "fitted on" in cli("importance m.npz parts", code=2).err

    for number, path in enumerate(sorted(map(str, Path("parts").iterdir()))):
        Path(path).rename(f"parts/{number}.parquet")
    cli.train("--checkpoint saved", data="parts", out="other.npz")
    assert_same_model("other.npz")
    cli("importance m.npz parts")
