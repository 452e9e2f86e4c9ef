"""Frames and categories become the same matrix, whichever library and chunks they come in."""

import pickle
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_rf.data.inputs import read_table
from gpu_rf.data.summary import Reading, merge, summarise

pl = pytest.importorskip("polars")

NAN, DAY = np.nan, 86_400e6
LIBRARIES = {
    "arrow": lambda table: table,
    "arrow in chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "arrow batch": lambda table: table.to_batches()[0],
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas objects": lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
}
MOMENTS = [datetime(1970, 1, 2), None, datetime(2027, 1, 1, 0, 0, 0, 1)]
MOMENT_VALUES = [DAY, NAN, 20_819 * DAY + 1]
ZONED = pa.array(
    [at and at.replace(tzinfo=UTC) for at in MOMENTS], pa.timestamp("ns", "Asia/Tokyo")
)
COLUMNS = {
    "float": ([0.1, None, 1.7e9 + 0.5], "number", [0.1, NAN, 1.7e9 + 0.5]),
    "integer": ([3, None, 2**40 + 1], "number", [3, NAN, 2**40 + 1]),
    "boolean": ([True, None, False], "number", [1, NAN, 0]),
    "decimal": ([Decimal("1.25"), None, Decimal("-3.50")], "number", [1.25, NAN, -3.5]),
    "date": ([date(1970, 1, 3), None, date(1969, 12, 31)], "datetime", [2 * DAY, NAN, -DAY]),
    "datetime": (MOMENTS, "datetime", MOMENT_VALUES),
    "zoned": (ZONED, "zoned datetime", MOMENT_VALUES),
    "duration": ([timedelta(1), None, timedelta(0, -1)], "duration", [DAY, NAN, -1e6]),
    "time": ([time(12), None, time(0, 0, 1)], "time", [DAY / 2, NAN, 1e6]),
    "text": (["b", None, "a"], "category", [1, NAN, 0]),
    "dictionary": (pa.array(["b", None, "a"]).dictionary_encode(), "category", [1, NAN, 0]),
    "null": ([None] * 3, "empty", [NAN] * 3),
    "no text": (pa.array([None] * 3, pa.string()), "empty", [NAN] * 3),
}


def learn(X, categorical_features=None, **limits):
    return summarise(read_table(X), Reading(categorical_features)).finish(**limits)


def matrix(schema, X):
    return schema.matrix(read_table(X))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("column", COLUMNS)
def test_each_kind_of_column_is_read_alike(library, column):
    values, kind, expected = COLUMNS[column]
    table = pa.table({"first": pa.array([1, 2, 3], pa.float32()), "x": values})
    frame = LIBRARIES[library](table)
    schema = learn(frame)
    assert (schema.names, schema.kind(1)) == (("first", "x"), kind)
    np.testing.assert_array_equal(matrix(schema, frame).T, [[1, 2, 3], expected])
    np.testing.assert_array_equal(matrix(learn(table), frame[1:2]), [[2, NAN]])
    assert pickle.loads(pickle.dumps(schema)) == schema


@pytest.mark.parametrize("library", LIBRARIES)
def test_numbers_can_be_declared_categories(library):
    ids = [2**60 + 1, 2**60, 2**60 + 1]
    frame = LIBRARIES[library](pa.table({"id": ids, "share": [0.5, None, -2.0]}))
    schema = learn(frame, ["id", 1])
    assert schema.levels == {0: (2**60, 2**60 + 1), 1: (-2, 0.5)}
    np.testing.assert_array_equal(matrix(schema, frame), [[1, 1], [0, NAN], [1, 0]])


def test_levels_are_matched_by_value_and_not_by_code():
    fitted = pd.DataFrame({"x": pd.Categorical(["b", "a"], ["unused", "b", "a"])})
    schema = learn(fitted)
    assert schema.levels == {0: ("a", "b")}
    later = ["new", "b", "unused", "a"]
    for frame in (
        pd.DataFrame({"x": pd.Categorical(later, later)}),
        pl.DataFrame({"x": pl.Series(later, dtype=pl.Enum(later))}),
        pl.DataFrame({"x": pl.Series(later, dtype=pl.Categorical)}),
        pa.table({"x": pa.chunked_array([pa.array([x]).dictionary_encode() for x in later])}),
        np.array(later)[:, None],
    ):
        np.testing.assert_array_equal(matrix(schema, frame)[:, 0], [NAN, 1, NAN, 0])


def test_equal_numbers_are_one_level():
    schema = learn(pd.DataFrame({"x": pd.Categorical([7, 1])}))
    for values in ([7.0, 1.0], [Decimal(7), True], pd.array([7, 1], "UInt8")):
        np.testing.assert_array_equal(matrix(schema, pd.DataFrame({"x": values})), [[1], [0]])


def test_units_and_zones_do_not_move_a_time():
    moments = pd.Series(pd.to_datetime(["2020-03-01 12:00", "2021-07-01 00:30"], utc=True))
    schema = learn(moments.to_frame("at"))
    moved = moments.dt.tz_convert("America/Lima").dt.as_unit("s").to_frame("at")
    np.testing.assert_array_equal(matrix(schema, moved), matrix(schema, moments.to_frame("at")))


def test_periods_are_times():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["1970-02", None, "1970-01"], freq="M")})
    schema = learn(frame)
    assert schema.kind(0) == "datetime"
    np.testing.assert_array_equal(matrix(schema, frame).T, [[31 * DAY, NAN, 0]])


def test_text_among_numbers_is_a_category_only_when_declared():
    frame = pd.DataFrame({"age": [31, "old", 47.5, None]})
    with pytest.raises(ValueError, match="'age' has 'old', which is not a number"):
        learn(frame)
    assert learn(frame, ["age"]).levels == {0: (31, 47.5, "old")}
    assert learn(frame.astype("category")).levels == {0: (31, 47.5, "old")}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    values=st.lists(st.sampled_from([NAN, -3, -0.0, 0, 1, 2, 2.5, 90, 2**31, 2**40]), min_size=1),
    dtype=st.sampled_from(["f4", "f8", "?", "i1", "u8", "i8"]),
)
def test_an_arrays_levels_are_those_that_sorting_finds(values, dtype):
    with np.errstate(invalid="ignore"):
        column = np.array(values).astype(dtype)
    X, levels = column[:, None], np.unique(column[column == column]).tolist()
    schema = learn(X, [0])
    assert list(schema.levels.get(0, ())) == levels
    numbers = [levels.index(value) if value == value else NAN for value in column.tolist()]
    np.testing.assert_array_equal(matrix(schema, X)[:, 0], numbers)


def test_equal_values_of_different_types_count_as_one_level():
    X = np.array([[date(2020, 1, 1)], [datetime(2020, 1, 1)], ["a"], [None], [NAN]], object)
    assert sorted(summarise(read_table(X), Reading([0])).counts[0].values()) == [1, 2]


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0], "c": [3.0]})
    schema = learn(frame)
    for later in (frame[["c", "a", "b"]], frame.assign(extra=[[1, 2]])[["extra", "b", "c", "a"]]):
        np.testing.assert_array_equal(matrix(schema, later), [[1, 2, 3]])
    with pytest.raises(ValueError, match=r"now missing:\n- b\n$"):
        matrix(schema, frame.rename(columns={"b": "B"}))


@pytest.mark.parametrize(
    ("fitted", "later", "cause"),
    [
        ([1.5], ["a"], "'x' has 'a', which is not a number"),
        (["a"], [1], "Text never equals a number"),
        (pd.Categorical([1]), ["a"], "Text never equals a number"),
        ([date(2020, 1, 1)], [5.0], "'x' is of the kind 'number'"),
        ([datetime(2020, 1, 1)], [datetime(2020, 1, 1, tzinfo=UTC)], "'zoned datetime'"),
        ([1], [[1]], "'x' holds values that are neither"),
        ([1], [1j], "'x' holds values that are neither"),
        (pd.Categorical([1]), [np.inf], "infinity in column 0"),
    ],
)
def test_a_column_that_changes_its_kind_is_refused(fitted, later, cause):
    with pytest.raises(ValueError, match=cause):
        matrix(learn(pd.DataFrame({"x": fitted})), pd.DataFrame({"x": later}))


def test_the_matrix_is_only_as_wide_as_the_values_need():
    frame = pd.DataFrame({"size": np.float32([0.1]), "count": [2**24], "name": ["a"]})
    schema = learn(frame)
    assert matrix(schema, frame).dtype == schema.dtype == "float32"
    larger = frame.assign(count=2**24 + 1)
    assert matrix(schema, larger).tolist() == [[np.float32(0.1), 2**24 + 1, 0]]


def test_a_float32_frame_is_not_copied():
    values = np.zeros((100_000, 8), np.float32)
    frame = pd.DataFrame(values, columns=list("abcdefgh"))
    tracemalloc.start()
    try:
        assert matrix(learn(frame), frame).dtype == np.float32
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 10
    finally:
        tracemalloc.stop()


def test_past_the_limit_the_most_frequent_levels_are_kept():
    frame = pd.DataFrame({"x": list("zzzdcbcda")})
    schema = learn(frame, max_levels=2)
    assert schema.levels == {0: ("c", "z")}
    assert np.isnan(matrix(schema, frame)).sum() == 4


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([None, *"abcdef"]), st.sampled_from([None, 1, 2**30])), min_size=1
    ),
    data=st.data(),
)
def test_chunks_and_their_order_do_not_change_the_schema(rows, data):
    def table(rows):
        return pa.table(dict(zip("xy", zip(*rows, strict=True), strict=True)))

    shuffled, size = data.draw(st.permutations(rows)), data.draw(st.integers(1, len(rows)))
    chunks = [table(shuffled[start : start + size]) for start in range(0, len(rows), size)]
    merged = merge(summarise(read_table(chunk)) for chunk in chunks)
    assert merged.finish(max_levels=3) == learn(table(rows), max_levels=3)


def test_chunks_of_different_kinds_are_refused():
    chunks = [pd.DataFrame({"x": [value]}) for value in (NAN, "a", 1.0)]
    assert (
        merge(summarise(read_table(chunk)) for chunk in chunks[:2]).finish().kind(0) == "category"
    )
    with pytest.raises(ValueError, match="'x' has 'a', which is not a number"):
        merge(summarise(read_table(chunk)) for chunk in chunks).finish()
    with pytest.raises(ValueError, match="'x' is of the kind 'category' in some rows"):
        merge(summarise(read_table(c)) for c in (chunks[1].astype("category"), chunks[2]))
