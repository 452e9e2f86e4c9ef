"""One table gives one forest and one prediction, in whatever form it comes and whoever predicts."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import gpu_rf
from tests.cli.support import assert_same_model

pl = pytest.importorskip("polars")

MARKER, N_ROWS, N_PARTS = -999, 120, 12
WORDS = np.array(["Leeds", "Liège", "New York", "a, b", 'the "best"', "=1+1", "東京"])

# Each makes a column of this many rows. scikit-learn can hold the first four.
COLUMNS = {
    "fraction": lambda rng, n: rng.integers(-4000, 4000, n) / 8,
    "count": lambda rng, n: rng.integers(30, size=n),
    "flag": lambda rng, n: rng.random(n) < 0.5,
    "marked": lambda rng, n: np.where(rng.random(n) < 0.2, MARKER, rng.integers(99, size=n)),
    "price": lambda rng, n: rng.integers(10**6, size=n) / 100,
    "serial": lambda rng, n: 2**40 + rng.integers(500, size=n),
    "number_as_text": lambda rng, n: (rng.integers(1, 900, n) / 4).astype(str),
    "word": lambda rng, n: rng.choice(WORDS, n),
    "code": lambda rng, n: np.char.zfill(rng.integers(12, size=n).astype(str), 3),
    "day": lambda rng, n: np.datetime64("2020-01-01") + rng.integers(900, size=n),
    "moment": lambda rng, n: np.datetime64("2020-01-01T00:00:00") + rng.integers(10**8, size=n),
}


def random_table(rng, names, classifies):
    """Some columns have gaps. The target depends on every column, and on where the gaps are."""
    columns, signal = {}, np.zeros(N_ROWS)
    for name in names:
        values = COLUMNS[name](rng, N_ROWS)
        is_null = rng.random(N_ROWS) < rng.choice([0, 0.15])
        columns[name] = pa.array(values, mask=is_null)
        order = np.unique(values, return_inverse=True)[1]
        signal += np.where(is_null, 1.5, order / order.max())
    target = np.where(signal > np.median(signal), "high", "low") if classifies else signal
    return pa.table(columns | {"y": target})


def as_files(table, stem):
    """A file and a folder of parts, in both formats."""
    paths, size = [], N_ROWS // N_PARTS
    for suffix, write in (("csv", csv.write_csv), ("parquet", pq.write_table)):
        write(table, f"{stem}.{suffix}")
        (folder := Path(f"{stem}_{suffix}")).mkdir()
        for part in range(N_PARTS):
            write(table.slice(part * size, size), folder / f"part.{part}.{suffix}")
        paths += [f"{stem}.{suffix}", folder]
    return paths


def as_frames(table, stem):
    """The features in each library, typed and as the text of the CSV file."""
    features = table.drop_columns("y")
    return {
        "arrow": features,
        "pandas": features.to_pandas(),
        "pandas on arrow": features.to_pandas(types_mapper=pd.ArrowDtype),
        "pandas nullable": features.to_pandas().convert_dtypes(),
        "pandas text": pd.read_csv(f"{stem}.csv", dtype=str).drop(columns="y"),
        "polars": pl.from_arrow(features),
        "polars text": pl.read_csv(f"{stem}.csv", infer_schema=False).drop("y"),
    }


def raw_rows(forest, table):
    """What an exported model takes, with the markers still in it."""
    rows = forest.export_matrix(table)
    if "marked" in table.column_names:
        rows[:, table.column_names.index("marked")] = table["marked"].to_numpy()
    return rows


def exported_values(cli, forest, table):
    """From each format that holds the forest: class shares, or means."""
    onnxruntime, treelite = pytest.importorskip("onnxruntime"), pytest.importorskip("treelite")
    cli("export m.npz --format onnx --out m.onnx")
    yield onnxruntime.InferenceSession("m.onnx").run(None, {"X": raw_rows(forest, table)})[-1]

    rows = forest.export_matrix(table)
    cli("export m.npz --format treelite --markers-as-nan --out m.tl")
    yield treelite.gtil.predict(treelite.Model.deserialize("m.tl"), rows, nthread=1).squeeze()

    if set(forest.feature_names_in_) <= set(list(COLUMNS)[:4]):
        cli("export m.npz --format sklearn --markers-as-nan --out m.pickle")
        theirs = pickle.loads(Path("m.pickle").read_bytes())
        frame = pd.DataFrame(rows, columns=forest.feature_names_in_)
        yield getattr(theirs, "predict_proba", theirs.predict)(frame)


@pytest.mark.parametrize("seed", range(9))
def test_every_route_gives_one_prediction(cli, seed):
    rng, classifies = np.random.default_rng(seed), seed % 2
    choices = list(COLUMNS)[: 4 if seed % 3 == 0 else None]
    names = rng.permutation(choices)[: rng.integers(3, len(choices) + 1)].tolist()
    training, new = (random_table(rng, names, classifies) for _ in range(2))
    y = training["y"].to_numpy()

    kind = gpu_rf.RandomForestClassifier if classifies else gpu_rf.RandomForestRegressor
    settings = {"missing_values": MARKER, "random_state": 0, "device": "cpu"}
    forest = kind(3, **settings).fit(training.drop_columns("y"), y)
    for path in as_files(training, "training"):
        cli.train(f"--missing={MARKER}", data=path, target="y")
        assert_same_model(forest)
    for frame in as_frames(training, "training").values():
        assert_same_model(kind(3, **settings).fit(frame, y))

    expected = forest.predict(new)
    for path in as_files(new, "new"):
        printed = [row[0] for row in cli.predict(data=path)[1:]]
        np.testing.assert_array_equal(np.array(printed, expected.dtype), expected, str(path))
    gpu_rf.load("m.npz").save("again.npz")
    for name, frame in as_frames(new, "new").items():
        np.testing.assert_array_equal(gpu_rf.load("again.npz").predict(frame), expected, name)
    values = forest.predict_proba(new) if classifies else expected
    for theirs in exported_values(cli, forest, new):
        np.testing.assert_allclose(theirs, values, atol=1e-9)
