"""No row of a CSV is lost or shifted silently, and each refusal's cure works."""

import csv
import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_rf
from gpu_rf.cli.tables import blocks, totals
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.files import open_table
from gpu_rf.cli.tables.lines import COMPRESSIONS
from tests.cli.support import assert_same_model, changed, text_of, write

ROWS = [["id", "note", "y"], *([str(i), f"text {i % 7}", str(i % 2)] for i in range(1, 201))]


@pytest.fixture(params=["whole", "pieces"])
def read(request, cli, monkeypatch):
    """Gives a file's header and rows, by each of the two ways to read it."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)

    def read(content, name="other.csv", **options):
        file = open_table(write(content, name), Dialect(**options), ["y"])
        if request.param == "whole":
            table = file.whole(file.columns)
        else:
            table = pa.concat_tables(file.pieces(file.columns, 30))
        return [file.columns, *([cell or "" for cell in row.values()] for row in table.to_pylist())]

    return read


def with_cells(name, cells):
    rows = ROWS
    for number, cell in cells.items():
        rows = changed(rows, name, lambda _, cell=cell: cell, number)
    return rows


STRAY = {
    "closed inside a cell": with_cells("note", {10: '"great', 60: '12" pipe'}),
    "closed at a cell's end": with_cells("note", {10: '"great', 60: 'pipe 12"'}),
    "closed on the next line": with_cells("note", {10: '"', 11: '"'}),
    "closed before the cell's end": with_cells("note", {10: '"great" pipe'}),
    "never closed": with_cells("note", {10: '"great'}),
    "in the last column": with_cells("y", {10: '"1'}),
    "in the first column": with_cells("id", {10: '"1', 12: '2"'}),
}


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("form", STRAY)
def test_a_stray_quote_is_refused_at_its_line(read, form, delimiter):
    text = text_of(STRAY[form], delimiter)
    with pytest.raises(ValueError, match=r"on line 11: .*--quotes none"):
        read(text)
    assert read(text, quotes="none") == STRAY[form]


def test_a_stray_quote_in_the_header_takes_no_rows(read):
    rows = [["id", '"note', "y"], *with_cells("note", {5: 'pipe 12"'})[1:]]
    with pytest.raises(ValueError, match=r"on line 1: .*--quotes none"):
        read(rows)
    assert read(rows, quotes="none") == rows


def test_quotes_that_are_meant_need_no_option(read):
    written = {3: '12" pipe', 9: '"two\nlines, here"', 20: '"a ""b"", c"', 30: '"C:\\"'}
    meant = {3: '12" pipe', 9: "two\nlines, here", 20: 'a "b", c', 30: "C:\\"}
    assert read(with_cells("note", written)) == with_cells("note", meant)


@pytest.mark.parametrize(
    ("written", "meant", "style"),
    [
        ('"a,b\nc,d"', "a,b\nc,d", "doubled"),
        (r'"12\" pipe"', '12" pipe', "backslash"),
        (r'"12\" pipe, long"', '12" pipe, long', "backslash"),
        (r'"12\""', '12"', "backslash"),
    ],
)
def test_doubtful_quotes_are_settled_by_the_advised_style(cli, read, written, meant, style):
    rows = with_cells("note", {10: written})
    with pytest.raises(ValueError, match=rf"on line 11: .*--quotes {style}"):
        read(rows)
    assert read(rows, quotes=style) == with_cells("note", {10: meant})
    cli.train(
        f"--quotes {style} --categorical note --task classification", data="other.csv", target="y"
    )
    assert cli.json("inspect m.npz")["rows"] == 200


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [1, 50, 4096])
def test_rows_are_those_that_were_written_wherever_a_block_ends(
    read, monkeypatch, end, block_bytes
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    rng, text = np.random.default_rng(0), io.StringIO()
    notes = ("".join(rng.choice(list('é ,"\\\r\n'), rng.integers(6))) for _ in range(200))
    rows = with_cells("note", dict(enumerate(notes, 1)))
    csv.writer(text, lineterminator=end, quoting=csv.QUOTE_ALL).writerows(rows)
    assert read(text.getvalue(), quotes="doubled") == rows
    assert read(text.getvalue(), quotes="doubled", skip_footer=70) == rows[:-70]
    n_lines = len(text.getvalue().splitlines())
    with pytest.raises(ValueError, match=f"this row has 2, on line {n_lines + 1}: '1,2'"):
        read(text.getvalue() + "1,2", quotes="doubled")


@pytest.mark.parametrize("row", [["9"], ["9", "a"], ["9", "a", "1", ""], ["9", "a", "1", "2"]])
@pytest.mark.parametrize("skip_footer", [0, 1])
def test_a_row_of_another_width_is_refused_at_its_line(read, row, skip_footer):
    rows = [*with_cells("note", {2: '"a\nb"'})[:9], [], row, *ROWS[9:]]
    with pytest.raises(ValueError, match=rf"row has {len(row)}, on line 12.*Mend that line.$"):
        read(rows, skip_footer=skip_footer)


def test_a_row_that_shares_cells_with_the_header_is_data(read):
    rows = [*ROWS[:9], ["9", "note", "y"], *ROWS[9:]]
    assert read(rows) == rows


FOOTERS = {
    "one cell": [["Source: the shop"]],
    "below a gap": [[], ["(200 rows)"], []],
    "below empty cells": [["", "", ""], ["Source: the shop"], ["", "", ""]],
    "around spaces": [["Notes"], ["  "], ["End"]],
    "too wide": [["Made by Ann", " Bo", " Cy", " Di"]],
    "several": [["Notes"], ["a", "b", "c"], ["End"]],
    "totals and a note": [["", "Razem", "100"], ["End"]],
}


def advice(message, option):
    return re.search(rf"{option} [\w-]+", message)[0]


@pytest.mark.parametrize("form", FOOTERS)
@pytest.mark.filterwarnings("ignore:Leaving out")
def test_a_footer_is_skipped_as_advised(read, monkeypatch, form):
    monkeypatch.setattr(totals, "WINDOW", 30)
    rows, n_skipped = [*ROWS, *FOOTERS[form]], 0
    for _ in range(1 + form.startswith("totals")):
        with pytest.raises(ValueError, match=r"on line 20\d") as refusal:
            read(rows, skip_footer=n_skipped)
        n_skipped = int(advice(str(refusal.value), "--skip-footer").split()[1])
    assert read(rows, skip_footer=n_skipped) == ROWS


def sales(n_rows):
    rng = np.random.default_rng(n_rows)
    units, price = rng.integers(1, 50, n_rows), rng.normal(size=n_rows).round(2)
    names = ["shop " + "".join(rng.choice(list("abcdefgh"), 8)) for _ in range(n_rows)]
    return pd.DataFrame({"name": names, "units": units, "y": price})


@pytest.mark.parametrize("n_rows", [4, 50, 3000])
@pytest.mark.parametrize("label", ["Total", "合計", "", "shop abc"])
def test_totals_are_known_by_their_sums(read, n_rows, label):
    frame = sales(n_rows)
    clean = read(text := frame.to_csv(index=False))
    text += f"{label},{frame['units'].sum()},{frame['y'].sum():.2f}\n"
    with pytest.raises(ValueError, match=rf"totals, on line {n_rows + 2:,}.*--skip-footer 1"):
        read(text)
    assert read(text, skip_footer=1) == clean
    assert read(text, footer=False)[:-1] == clean
    with pytest.raises(ValueError, match="totals"):
        read(text.replace(",", ";").replace(".", ","), decimal=",")


def test_one_sum_among_many_columns_is_enough(read):
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 100))).rename(columns={99: "y"})
    frame.loc[20] = [*frame.mean()[:-1], frame["y"].sum()]
    with pytest.raises(ValueError, match="totals, on line 22"):
        read(frame.to_csv(index=False))


@pytest.mark.parametrize("n_rows", [10, 50, 900])
@pytest.mark.parametrize("label", ["Average", "平均", ""])
def test_means_are_known_to_their_last_digit(read, n_rows, label):
    frame = sales(n_rows)
    text = (
        frame.to_csv(index=False) + f"{label},{frame['units'].mean():.2f},{frame['y'].mean():.3f}"
    )
    with pytest.raises(ValueError, match=rf"totals, on line {n_rows + 2}.*--skip-footer 1"):
        read(text)
    assert len(read(text, skip_footer=1)) == n_rows + 1


@pytest.mark.parametrize("n_rows", [50, 3000])
@pytest.mark.parametrize("first", [lambda i: "abc"[i % 3], str, "no. {}".format])
def test_a_lone_word_marks_totals_whatever_their_numbers(read, n_rows, first):
    rows = [["shop", "y"], *([first(i), str(i % 20)] for i in range(n_rows))]
    with pytest.raises(ValueError, match="totals"):
        read([*rows, ["Median", "9"]])
    assert read([*rows, ["NA", "9"]])[:-1] == rows
    assert read([*rows, ["Hull", "9"], ["York", "9"]])[:-2] == rows


def test_a_last_row_that_is_data_is_kept_as_advised(cli, shop):
    data = write([*shop, ["Hull", "", "9", "9", "true", "no", "9"]])
    assert "--no-footer" in cli.train(data=data, code=2).err
    cli.train("--no-footer", data=data)
    assert cli.json("inspect m.npz")["rows"] == 61


def test_ordinary_last_rows_are_not_totals(read):
    rng = np.random.default_rng(0)
    for n_rows in [*range(1, 60), 1500]:
        frame = sales(n_rows).assign(
            id=range(1, n_rows + 1),
            running=lambda frame: frame["units"].cumsum(),
            flag=rng.integers(2, size=n_rows),
            sign=rng.choice([-1, 1], n_rows),
            income=rng.lognormal(0, 2, n_rows).round(2),
            gappy=np.where(rng.random(n_rows) < 0.1, np.nan, 1),
        )
        assert len(read(frame.to_csv(index=False))) == n_rows + 1


def test_rows_of_empty_cells_at_the_end_are_counted_or_kept(read):
    rows = [*ROWS, [""] * 3, [""] * 3]
    with pytest.warns(UserWarning, match=r"2 row\(s\) of empty cells.*--no-footer"):
        assert read(rows) == ROWS
    assert read(rows, footer=False) == rows


def test_pieces_hold_a_small_part_of_the_file(cli, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    text = text_of(ROWS) + text_of(ROWS[1:]) * 3000
    file, before = open_table(write(text), Dialect(), ["y"]), pa.total_allocated_bytes()
    sizes = [(len(piece), pa.total_allocated_bytes()) for piece in file.pieces(["y"], 1000)]
    assert sum(n_rows for n_rows, _ in sizes) == 200 * 3001
    assert max(held for _, held in sizes) - before < len(text) / 5


@pytest.mark.parametrize("suffix", ["", *COMPRESSIONS])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_each_delimiter_and_compression(read, delimiter, suffix):
    rows = [["id", "note: " + ",;|".replace(delimiter, ""), "y"], *ROWS[1:]]
    content = text_of(rows, delimiter).encode()
    with pa.output_stream("packed", COMPRESSIONS.get(suffix)) as stream:
        stream.write(content)
    assert read(Path("packed").read_bytes(), f"a.csv{suffix}") == rows
    if suffix:
        for damaged in Path("packed").read_bytes()[:-12], content:
            with pytest.raises(ValueError, match="can't be read as a table"):
                read(damaged, f"a.csv{suffix}")
        with pytest.raises(ValueError, match="If it is compressed"):
            read(Path("packed").read_bytes())


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("\ufeff", "utf-32-le"),
        ("", "utf-16-le"),
        ("", "cp1252"),
    ],
)
def test_the_advised_encoding_works(cli, shop, mark, encoding):
    cli.train()
    data = write((mark + text_of(shop, "\t", "\r\n")).encode(encoding))
    option = advice(cli.train(data=data, code=2).err, "--encoding")
    cli.train(option, data=data, out="other.npz")
    assert_same_model("other.npz")
    assert cli.predict(option, data=data) == cli.predict()


def test_a_late_byte_of_another_encoding_is_refused_at_its_line(read):
    rows = [*ROWS, *ROWS[1:] * 9, ["1", "Liège", "0"]]
    with pytest.raises(ValueError, match=r"on line 2,002.*--encoding cp1252"):
        read(text_of(rows).encode("cp1252"))


@pytest.fixture
def array(cli):
    """Rows, whose predictions by m.npz all differ. That model has no names for its features."""
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = gpu_rf.RandomForestRegressor(1, bootstrap=False, device="cpu")
    model.fit(X, np.arange(50)).save("m.npz")
    return X


def assert_all_predicted(rows):
    assert [float(row[0]) for row in rows[1:]] == list(range(50))


@pytest.mark.parametrize("delimiter", ", \t")
def test_a_first_row_of_numbers_is_not_taken_for_a_header(cli, array, delimiter):
    np.savetxt("x.csv", array, delimiter=delimiter)
    message = cli("predict m.npz x.csv --out p.csv", code=2).err
    options = shlex.split(re.search(r"If that is data, pass (.*?)\. If", message)[1])
    assert_all_predicted(cli.predict("", *options, data="x.csv"))


def test_a_header_of_numbers_is_skipped_as_advised_and_one_of_words_needs_nothing(cli, array):
    pd.DataFrame(array).to_csv("x.csv", index=False)
    assert "--skip-rows 1 --no-header" in cli("predict m.npz x.csv --out p.csv", code=2).err
    assert_all_predicted(cli.predict("--skip-rows 1 --no-header", data="x.csv"))
    pd.DataFrame(array, columns=["x1", "e", "2nd"]).to_csv("x.csv")
    assert_all_predicted(cli.predict(data="x.csv"))


@pytest.mark.parametrize(
    "text",
    ["nan,NA\n1,2", "1,5;2,5\n1;2", "true,red\ntrue,2", "red,small\nblue,big", "-inf,?\n1,2", "7"],
)
def test_other_first_rows_that_may_be_data(cli, text):
    with pytest.raises(ValueError, match="may have no header: line 1"):
        open_table(write(text), Dialect())
