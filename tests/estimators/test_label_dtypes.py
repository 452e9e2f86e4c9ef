"""Labels of any library and dtype give predictions that scikit-learn's metrics take."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics

import gpu_rf

X = np.arange(12.0).reshape(-1, 1)
BITS = [0, 1, 1] * 4
FLAGS, WORDS = list(map(bool, BITS)), ["no", "yes", "yes"] * 4
DECIMALS = list(map(Decimal, BITS))

COLUMNS = {
    "pandas Int8": (pd.Series(BITS, dtype="Int8"), BITS),
    "pandas UInt64": (pd.Series(BITS, dtype="UInt64"), BITS),
    "pandas Float64": (pd.Series(BITS, dtype="Float64"), BITS),
    "pandas boolean": (pd.Series(FLAGS, dtype="boolean"), FLAGS),
    "pandas object": (pd.Series(BITS, dtype=object), BITS),
    "pandas category": (pd.Series(BITS, dtype="category"), BITS),
    "pandas category of Int64": (pd.Series(BITS, dtype="Int64").astype("category"), BITS),
    "pandas category of flags": (pd.Series(FLAGS, dtype="category"), FLAGS),
    "pandas sparse": (pd.Series(BITS, dtype="Sparse[int]"), BITS),
    "pandas Arrow integer": (pd.Series(BITS, dtype="int64[pyarrow]"), BITS),
    "pandas Arrow flag": (pd.Series(FLAGS, dtype="bool[pyarrow]"), FLAGS),
    "pandas string": (pd.Series(WORDS, dtype="string"), WORDS),
    "Polars integer": (pl.Series(BITS), BITS),
    "Polars flag": (pl.Series(FLAGS), FLAGS),
    "Polars decimal": (pl.Series(DECIMALS), BITS),
    "Polars enum": (pl.Series(WORDS, dtype=pl.Enum(["yes", "no"])), WORDS),
    "Arrow flag": (pa.chunked_array([FLAGS]), FLAGS),
    "Arrow decimal": (pa.chunked_array([DECIMALS]), BITS),
    "Arrow dictionary": (pa.chunked_array([BITS]).dictionary_encode(), BITS),
    "Arrow 8-bit flag": (pa.chunked_array([pa.array(BITS, pa.int8()).cast(pa.bool8())]), FLAGS),
}
FRAMES = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame, pa.ChunkedArray: pa.table}


def fitted(y):
    return gpu_rf.RandomForestClassifier(1, bootstrap=False, device="cpu").fit(X, y)


@pytest.mark.parametrize("name", COLUMNS)
def test_one_output(name):
    y, plain = COLUMNS[name]
    model = fitted(y)
    assert metrics.accuracy_score(plain, model.predict(X)) == model.score(X, y) == 1


@pytest.mark.parametrize("name", COLUMNS)
def test_several_outputs(name, tmp_path):
    column, plain = COLUMNS[name]
    y = FRAMES[type(column)]({"a": column, "b": column})
    fitted(y).save(tmp_path / "m.npz")
    model = gpu_rf.load(tmp_path / "m.npz")
    for output in model.predict(X).T:
        assert metrics.accuracy_score(plain, output) == 1
    assert model.score(X, y) == 1


def test_outputs_of_different_dtypes_are_one_multilabel_array():
    y = pd.DataFrame({"a": pd.array(BITS, "Int64"), "b": pd.array(FLAGS, "boolean")})
    model = fitted(y)
    assert [labels.dtype.kind for labels in model.classes_] == ["i", "b"]
    assert metrics.f1_score(np.column_stack([BITS, BITS]), model.predict(X), average="macro") == 1


@pytest.mark.parametrize("other", ["UInt64", "Int64", "Float64"])
def test_a_large_label_keeps_its_value(other):
    large = pd.array([2**63 + 1 if bit else 3 for bit in BITS], "UInt64")
    predicted = fitted(pd.DataFrame({"a": large, "b": pd.array(BITS, other)})).predict(X)
    assert predicted[:, 0].tolist() == large.tolist()


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]"])
def test_a_missing_label_is_refused(dtype):
    column = pd.Series([None, *BITS[1:]], dtype=dtype)
    for y in column, pd.DataFrame({"a": column, "b": column}):
        with pytest.raises(ValueError, match=r"missing|NaN"):
            fitted(y)


def test_decimal_fractions_stay_as_they_are():
    forest = fitted(pl.Series([Decimal(bit) / 2 for bit in BITS]))
    assert list(map(repr, forest.classes_)) == ["Decimal('0.0')", "Decimal('0.5')"]
