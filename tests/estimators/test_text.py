"""Text is read as the numbers, times or levels that it spells, in every library and chunk."""

import pickle
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_rf
from gpu_rf import RandomForestRegressor, row_sources
from gpu_rf.data import parquet_rows
from gpu_rf.data.inputs import read_table
from gpu_rf.data.refusals import CellError
from gpu_rf.data.spelling import Spelling
from gpu_rf.data.summary import MANY_LEVELS, Reading, merge, summarise
from tests.estimators.support import assert_same_trees, run_python

pl = pytest.importorskip("polars")

NAN, DAY = np.nan, 86_400e6
FRAMES = {
    "arrow": lambda cells: pa.table({"x": pa.array(cells, pa.string())}),
    "polars": lambda cells: pl.DataFrame({"x": pl.Series(cells, dtype=pl.String)}),
    "pandas": lambda cells: pd.DataFrame({"x": cells}),
    "objects": lambda cells: np.array(cells, object)[:, None],
}
DAYS = [datetime(2023, 1, 1, 9, 30) + timedelta(days=31 * i, minutes=7 * i) for i in range(100)]
AMOUNTS = [round(1000 + 37.25 * i, 2) for i in range(100)]
Y = np.arange(100.0)


def forest(**parameters):
    return RandomForestRegressor(3, random_state=0, device="cpu", **parameters)


def column(cells):
    return pd.DataFrame({"x": cells})


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize(
    ("cells", "parameters", "kind", "expected"),
    [
        (["1.5", " -2 ", "1e3", "NA", "?", "", None], {}, "number", [1.5, -2, 1e3, *[NAN] * 4]),
        (["007", "1.5"], {}, "number", [7, 1.5]),
        (["TRUE", "false", None], {}, "number", [1, 0, NAN]),
        (["1.234,5", "7"], {"decimal": ",", "thousands": "."}, "number", [1234.5, 7]),
        (["1\xa0234", "7"], {"thousands": "\xa0"}, "number", [1234, 7]),
        (
            ["1", ".", "-9.0", "inf"],
            {"missing_values": [".", -9, "inf"]},
            "number",
            [1, *[NAN] * 3],
        ),
        (["010", "007", "12"], {}, "category", [1, 0, 2]),
        (["2", "10"], {"categorical_features": [0]}, "category", [1, 0]),
        (["b ", "a", "b", "None", "?"], {}, "category", [2, 1, 2, NAN, 0]),
        (["1970-01-02", "1970-01-01T12:00", "NA"], {}, "datetime", [DAY, DAY / 2, NAN]),
        (["1970-02", "1970-01"], {}, "datetime", [31 * DAY, 0]),
        (["1970-01-01 00:00:00.000001500"], {}, "datetime", [1.5]),
        (["1970-01-01T13:00+01:00", "1970-01-02T00:00Z"], {}, "zoned datetime", [DAY / 2, DAY]),
        (["6:00", "12:00:00"], {}, "time", [DAY / 4, DAY / 2]),
        (["02/01/1970", "01/02/1970"], {"date_format": "%d/%m/%Y"}, "datetime", [DAY, 31 * DAY]),
        (["1970-01-02", "1900-01-01"], {"missing_values": "1900-01-01"}, "datetime", [DAY, NAN]),
        (["NA", "", None], {}, "empty", [NAN] * 3),
    ],
)
def test_text_is_what_it_spells(library, cells, parameters, kind, expected):
    X = FRAMES[library](cells)
    fitted = forest(**{"categorical_features": [], **parameters}).fit(X, Y[: len(cells)])
    assert fitted.schema_.kind(0) == kind
    np.testing.assert_array_equal(fitted.schema_.matrix(read_table(X))[:, 0], expected)


def test_numbers_stored_as_text_give_the_forest_of_the_numbers(backend):
    numbers = column(AMOUNTS)
    fitted = backend.forest(RandomForestRegressor, 3).fit(numbers.astype(str), Y)
    assert_same_trees(fitted, forest().fit(numbers, Y))
    np.testing.assert_array_equal(fitted.predict(numbers.astype(str)), fitted.predict(numbers))
    assert forest().fit(numbers[:9].astype(str).astype("category"), Y[:9]).is_categorical_.all()


def test_text_is_read_without_any_frame_library():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "pandas", "polars"]))
        import gpu_rf
        forest = gpu_rf.RandomForestRegressor(1, decimal=",", date_format="%d/%m/%Y", device="cpu")
        X = [["1,5", "31/01/2024", "a"], ["2", "01/02/2024", "b"]]
        print(forest.fit(X, [0, 1]).schema_.kinds, len(forest.predict(X)))
    """
    assert run_python(script).strip() == "{1: 'datetime', 2: 'category'} 2"


NUMBER_FORMS = ["USD {:.2f}", "R$ {:.2f}", "Rs.{:.0f}", "€{}", "{} €", "({})", "{}%", "{} kg"]
NUMBER_FORMS += ["{:.0f} months", "{:.0f}km/h", "\u2212{}", "{}-", "{:,.2f}", "<{}", "{:.0f}/64"]
TIME_FORMS = ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d %B %Y", "%d-%b-%y"]
TIME_FORMS += ["%b %d, %Y", "%b %Y", "%b-%y", "%m/%Y", "%I:%M %p", "%a, %d %b %Y %H:%M:%S"]
TIME_FORMS += ["%Y年%m月%d日", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S UTC"]
OTHER_FORMS = ["%Y-W%W", "%d janv. %Y", "%d days %H:%M:%S", "%Hh %Mm"]


@pytest.mark.parametrize("form", NUMBER_FORMS + TIME_FORMS + OTHER_FORMS)
def test_another_spelling_is_refused_and_each_advised_parameter_works(form):
    is_number = form in NUMBER_FORMS
    X = column([form.format(n) for n in AMOUNTS] if is_number else [f"{d:{form}}" for d in DAYS])
    with pytest.raises(
        CellError, match=r"Column 'x' has .* categorical_features=\['x'\]"
    ) as caught:
        forest().fit(X, Y)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    choices = [choice for cure in caught.value.cures for choice in cure.choices]
    spellings = [c for c in choices if c.keys() & {"date_format", "decimal", "thousands"}]
    assert bool(spellings) == (form in [*TIME_FORMS, "{:,.2f}"])
    assert form not in TIME_FORMS or {"date_format": form} in spellings
    for choice in spellings:
        assert forest(**choice).fit(X, Y).schema_.kind(0) in ("number", "datetime", "time")
    assert len(forest(**choices[-1]).fit(X, Y).predict(X)) == len(X)


@pytest.mark.parametrize(
    "form", ["A{}", "SKU-10{}", "user_{}", "user{}@example.org", "{} High Street", "store {}"]
)
def test_names_with_a_number_in_them_are_levels(form):
    X = column([form.format(i % 50) for i in range(100)])
    assert len(forest().fit(X, Y).schema_.levels[0]) == 50


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("cell", ["01/01/23", "31/02/2023"])
def test_a_date_must_fit_its_format_exactly(library, cell):
    X = FRAMES[library](["02/01/2023", cell])
    with pytest.raises(ValueError, match=f"'{cell}', which is not a date"):
        forest(date_format="%d/%m/%Y").fit(X, [0, 1])


@pytest.mark.parametrize("cell", [".", "-", "unknown", "inf", "see note 4"])
def test_one_odd_cell_is_cured_as_a_marker(cell):
    X = column([cell, *map(str, AMOUNTS[1:])])
    with pytest.raises(CellError, match="fit with missing_values=") as caught:
        forest().fit(X, Y)
    cured = forest(**caught.value.cures[0].choices[0]).fit(X, Y)
    assert_same_trees(cured, forest().fit(column([NAN, *AMOUNTS[1:]]), Y))


def test_each_column_remembers_its_own_date_format(tmp_path):
    X = pd.DataFrame({"eu": ["13/01/1970", "02/01/1970"], "us": ["01/13/1970", "02/01/1970"]})
    forest(date_format=["%d/%m/%Y", "%m/%d/%Y"]).fit(X, [0, 1]).save(tmp_path / "m.npz")
    assert gpu_rf.load(tmp_path / "m.npz").export_matrix(X[1:]).tolist() == [[DAY, 31 * DAY]]


CELLS = ["1", "007", "2.5", " 3", "1,5", "1.000", "-9", "16777217", "NA", "?", "", None, "a", "A b"]
CELLS += ["true", "inf", "2020-01-01", "2020-01-01T01:00Z", "2020-02", "02/01/2020", "1/2/2020"]
SPELLINGS = [Spelling(), Spelling(",", "."), Spelling(date_formats=("%d/%m/%Y", "%m/%d/%Y"))]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    cells=st.lists(st.sampled_from(CELLS), min_size=1, max_size=4),
    spelling=st.sampled_from(SPELLINGS),
    markers=st.sampled_from([None, -9, ["a", "inf"]]),
    size=st.integers(1, 3),
)
def test_neither_the_chunks_nor_the_library_change_the_reading(cells, spelling, markers, size):
    reading = Reading(None, markers, spelling)

    def read(frame, parts, is_whole):
        try:
            summaries = [summarise(read_table(frame(p)), reading, None, is_whole) for p in parts]
            schema = merge(summaries).finish()
        except CellError:
            return None
        return schema, [repr(schema.matrix(read_table(frame([cell]))).tolist()) for cell in cells]

    chunks = [cells[start : start + size] for start in range(0, len(cells), size)]
    assert read(FRAMES["arrow"], [cells], True) == read(FRAMES["polars"], chunks[::-1], False)


def test_a_parquet_table_of_text_gives_the_frames_forest(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "FEWEST_ROWS", 10)
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 100)
    codes = ["10", "11"] * 45 + ["07"] * 10  # Only the last chunk shows that they are codes.
    table = pa.table({"code": codes, "count": [str(i) for i in range(100)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    fitted = forest().fit(gpu_rf.ParquetTable(tmp_path / "a.parquet"), Y)
    assert fitted.schema_.levels == {0: ("07", "10", "11")}
    assert_same_trees(fitted, forest().fit(table, Y))


DATES = [date(2024, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (np.float64([0.1, 0.2, 0.3]), np.float32([0.1, 0.2, 0.3])),
        (np.float32([0.1, 0.2, 0.3]), ["0.1", "0.2", "0.3"]),
        (DATES, list(map(str, DATES))),
        ([7, 10, 2**60 + 1], ["007", "10", str(2**60 + 1)]),
        ([True, False, True], ["true", "false", "true"]),
        (["York", "Li\xe8ge", "Hull"], [" YORK", "Lie\u0300ge", "Hull."]),
    ],
)
def test_levels_are_matched_by_value_across_dtypes(one, other):
    for first, later in (one, other), (other, one):
        fitted = forest(categorical_features=["x"], bootstrap=False).fit(column(first), [0, 1, 0])
        assert fitted.predict(column(later)).tolist() == [0, 1, 0]
        assert not np.isnan(fitted.schema_.matrix(read_table(column(later)))).any()


def test_mostly_unseen_levels_give_one_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 16)
    fitted = forest().fit(column(["a", "b"]), [0, 1])
    for cells, n_warnings in (["c"] * 6 + ["a"] * 5, 1), (["c"] * 5 + ["a", None] * 6, 0):
        column(cells).to_parquet(tmp_path / "a.parquet")
        for X in column(cells), gpu_rf.ParquetTable(tmp_path / "a.parquet"):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fitted.predict(X)
            assert len(caught) == n_warnings
            assert all("column 'x'" in str(w.message) and w.filename == __file__ for w in caught)


@pytest.mark.filterwarnings("error")
def test_a_column_of_many_levels_keeps_none_that_one_row_has():
    ids = [f"id{i}" for i in range(100)]
    few = ids[: MANY_LEVELS - 1] + ["other"] * (101 - MANY_LEVELS)
    X = pd.DataFrame({"id": ids, "nearly": ["twice", "twice", *ids[2:]], "few": few})
    fitted = pickle.loads(pickle.dumps(forest().fit(X, Y)))
    assert fitted.schema_.kind(0) == "empty"
    assert fitted.schema_.levels[1] == ("twice",)
    assert len(fitted.schema_.levels[2]) == MANY_LEVELS
    assert len(fitted.predict(X)) == 100


@pytest.mark.parametrize("later", [[0.5, 7.0], ["a", "b"], DATES[:2]], ids=type)
def test_a_warm_start_uses_a_column_that_was_empty(backend, later, tmp_path):
    X = pd.DataFrame({"new": [None] * 20, "old": ["u", "v"] * 10})
    y = np.repeat([0.0, 1.0], 10)
    fitted = backend.forest(RandomForestRegressor, 2, warm_start=True).fit(X, y + (X.old == "u"))
    before = fitted.predict_trees(X)
    X["new"] = np.repeat(later, 10)
    fitted.set_params(n_estimators=4).fit(X, y).save(tmp_path / "m.npz")
    by_tree = gpu_rf.load(tmp_path / "m.npz").predict_trees(X)
    np.testing.assert_array_equal(by_tree[:, :2], before)
    np.testing.assert_array_equal(by_tree[:, 2:].T, [y, y])
