"""Files as people save them give the clean file's model, or a message with the cure."""

import bz2
import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gpu_rf
from gpu_rf.cli.tables import blocks, examples
from tests.cli.support import assert_same_model, changed, text_of, write


def each_cell(rows, change):
    return [list(map(change, row)) for row in rows]


def day_first(iso):
    return "/".join(reversed(iso.split("-")))


def european(number):
    return f"{float(number):,.2f}".translate(str.maketrans(",.", ".,"))


HARMLESS = {
    "CRLF": lambda rows: text_of(rows, end="\r\n"),
    "CR": lambda rows: text_of(rows, end="\r"),
    "byte-order mark": lambda rows: "\ufeff" + text_of(rows),
    "semicolons": lambda rows: text_of(rows, ";"),
    "tabs": lambda rows: text_of(rows, "\t"),
    "spaces": lambda rows: text_of(rows, " , "),
    "quotes": lambda rows: each_cell(rows, '"{}"'.format),
    "spaces and quotes": lambda rows: text_of(each_cell(rows, '"{}"'.format), ", "),
    "blank lines": lambda rows: [[], *rows[:9], ["  "], [""] * 7, *rows[9:], [""] * 7, []],
    "closing separator": lambda rows: [[*row, ""] for row in rows],
    "row index": lambda rows: [[str(i or ""), *row] for i, row in enumerate(rows)],
    "header in capitals": lambda rows: [list(map(str.upper, rows[0])), *rows[1:]],
    "loose accents": lambda rows: (
        unicodedata.normalize("NFD", text_of(rows[:30])) + text_of(rows[30:])
    ),
    "exponents": lambda rows: changed(rows, "visits", lambda cell: f"{int(cell):e}"),
    "capital booleans": lambda rows: changed(rows, "member", str.upper),
}


@pytest.mark.parametrize("form", HARMLESS)
def test_a_harmless_form_changes_nothing(cli, shop, form):
    cli.train()
    cli.train(data=write(HARMLESS[form](shop)), out="other.npz")
    assert_same_model("other.npz")
    predicted = cli.predict("--proba", data="other.csv")
    if form == "blank lines":  # Among the data, a row of empty cells keeps its place.
        del predicted[9]
    assert predicted == cli.predict("--proba")


# How the file differs, what the message says, and the options that settle it.
DOUBTFUL = {
    "title": (lambda r: [["Customers"], [], *r], "--skip-rows 2", "--skip-rows 2"),
    "padded title": (lambda r: [["Customers", *[""] * 6], *r], "--skip-rows 1", "--skip-rows 1"),
    "totals": (
        lambda r: [*r, ["Total", "", "9", "9", "", "", "9"]],
        "--skip-footer 1",
        "--skip-footer 1",
    ),
    "decimal comma": (
        lambda r: text_of(r, ";").replace(".", ","),
        "--decimal",
        "--decimal ,",
    ),
    "grouped digits": (
        lambda r: text_of(
            changed(changed(r, "balance", european), "spend", lambda c: c.replace(".", ",")), ";"
        ),
        "--thousands",
        "--decimal , --thousands .",
    ),
    "day first": (
        lambda r: changed(r, "joined", day_first),
        "--date-format",
        "--date-format %d/%m/%Y",
    ),
    "cp1252": (lambda r: text_of(r).encode("cp1252"), "--encoding", "--encoding cp1252"),
    "UTF-16": (lambda r: text_of(r).encode("utf-16"), "--encoding", "--encoding utf-16"),
    "colons": (lambda r: text_of(r, ":"), "--delimiter", "--delimiter :"),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubtful_form_is_refused_with_the_option_that_settles_it(cli, shop, form):
    change, advice, option = DOUBTFUL[form]
    data = write(change(shop))
    cli.train()
    assert advice in cli.train(data=data, out="other.npz", code=2).err
    assert advice in cli(f"predict m.npz {data} --out p.csv", code=2).err
    cli.train(option, data=data, out="other.npz")
    assert_same_model("other.npz")
    assert cli.predict(option, data=data) == cli.predict()


def cell(name, value, row=5):
    return lambda rows: changed(rows, name, lambda _: value, row)


BROKEN = {
    "'#DIV/0!' in data row 5, which is not a number": cell("balance", "#DIV/0!"),
    "'about 3' in data row 60": cell("visits", "about 3", 60),
    "'-inf' in data row 5, which is not a finite": cell("balance", "-inf"),
    "plain digits": lambda rows: changed(rows, "balance", "${}".format),
    " kg' in data row 1": lambda rows: changed(rows, "balance", "{} kg".format),
    "holds units": cell("visits", "days", 1),
    "'soon' in data row 5, which is not a date": cell("joined", "soon"),
    "both 'YORK' and 'York'": cell("city", "YORK", 1),
    "'NA' among its labels": cell("plan", "NA"),
    "'Yes'": cell("plan", "Yes"),
    "this row has 8": cell("city", "York,UK"),
    "never closed": cell("spend", '"1'),
    "several columns named 'city'": lambda rows: [[*row, row[0]] for row in rows],
    "no name for column8": lambda rows: [[*row, "1" * bool(i)] for i, row in enumerate(rows)],
    "--no-header": lambda rows: text_of(rows[1:]),
    "has no rows": lambda rows: rows[:1],
    "is empty": lambda rows: "",
    "has a target": lambda rows: changed(rows, "plan", lambda _: ""),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused_with_its_cause(cli, shop, message):
    assert message in cli.train(data=write(BROKEN[message](shop)), code=2).err
    assert not Path("m.npz").exists()


def types(cli):
    return {column["name"]: column["type"] for column in cli.json("inspect m.npz")["columns"]}


def test_a_mostly_unknown_number_does_not_become_a_category(cli, shop):
    rows = [*shop[:11], *changed(shop, "balance", lambda _: "unknown")[11:]]
    assert "--missing 'unknown'" in cli.train(data=write(rows), code=2).err
    cli.train("--categorical balance", data="other.csv")
    assert types(cli)["balance"] == "category"
    cli.train("--missing unknown", data="other.csv")
    assert types(cli)["balance"] == "number"
    assert len(cli.predict(data="other.csv")) == 61  # The model remembers the marker.


@pytest.mark.parametrize("marker", ["NA", "?", "nan", "-999 --missing -999"])
def test_a_marker_among_numbers_is_an_empty_cell(cli, shop, marker):
    marker, _, option = marker.partition(" ")
    cli.train(data=write(cell("visits", "")(shop)))
    cli.train(option, data=write(cell("visits", marker)(shop)), out="other.npz")
    assert_same_model("other.npz")


def test_rows_with_no_target_are_left_out_and_counted(cli, shop):
    cli.train(data=write([*shop[:5], *shop[6:]]))
    for marker, option in ("", ""), ("NA", "--missing NA"):
        printed = cli.train(option, data=write(cell("plan", marker)(shop)), out="other.npz")
        assert "Left out 1 row(s) with no target" in printed.err
        assert_same_model("other.npz")
        assert cli.json("evaluate m.npz other.csv")["rows_without_target"] == 1
    cli.train("--missing=", data="other.csv")
    assert gpu_rf.load("m.npz").classes_.tolist() == ["NA", "no", "yes"]


@pytest.mark.parametrize(
    ("labels", "option"),
    [
        (["007", "010"], ""),
        (["True", "False"], ""),
        (["1.0", "2.0"], ""),
        (["-3", "12"], ""),
        (["1.10", "1.1"], "--task classification"),
        (["=A1", "é ☃"], ""),
    ],
)
def test_labels_come_back_as_written(cli, shop, labels, option):
    rows = changed(shop, "plan", lambda plan: labels[plan == "yes"])
    cli.train(f"--no-bootstrap {option}", data=write(rows))
    assert [row[0] for row in cli.predict("--verbatim")[1:]] == [row[5] for row in rows[1:]]
    assert cli.json("evaluate m.npz other.csv")["accuracy"] == 1


def test_the_target_decides_the_task(cli, shop):
    many = changed(shop, "spend", lambda spend: str(int(float(spend))))
    for rows, target, task in (shop, "spend", "regression"), (many, "spend", "regression"):
        cli.train(data=write(rows), target=target)
        assert cli.json("inspect m.npz")["task"] == task
    dirty = write(cell("spend", "oops")(shop))
    assert "--task classification" in cli.train(data=dirty, target="spend", code=2).err
    mixed = cell("plan", "1.0")(changed(shop, "plan", lambda plan: str(int(plan == "yes"))))
    assert "two ways" in cli.train(data=write(mixed), code=2).err


def test_a_file_with_no_header_has_numbered_columns(cli, shop):
    cli.train()
    data = write([["| junk"], *shop[1:]])
    assert "--skip-rows" in cli.train("--no-header", data=data, target="column6", code=2).err
    cli.train("--skip-rows 1 --no-header", data=data, target="column6", out="other.npz")
    assert_same_model("other.npz")


def test_a_late_line_break_in_quotes_is_text(cli, shop, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    rows = [*shop, *changed(shop, "city", lambda _: '"Upon' + "\n" * 200 + 'Tyne"')[1:]]
    cli.train(data=write(rows))
    facts = cli.json("inspect m.npz")
    assert (facts["rows"], facts["columns"][0]["levels"]) == (120, 4)


@pytest.mark.parametrize("name", ["visits", "member", "city"])
def test_a_columns_first_cells_do_not_decide_its_type(cli, shop, name):
    cli.train()
    expected = types(cli)
    cli.train(
        data=write(
            [
                *changed(shop, name, lambda _: "NA"),
                *changed(shop, name, lambda _: "")[1:],
                *shop[1:],
            ]
        )
    )
    assert types(cli) == expected


def test_compressed_files(cli, shop):
    cli.train()
    text = text_of(shop, "\t").encode()
    for name, packed in ("a.TSV.GZ", gzip.compress(text)), ("a.tsv.bz2", bz2.compress(text)):
        cli.train(data=write(packed, name), out="other.npz")
        assert_same_model("other.npz")
        assert name in cli.train(data=write(packed[:-20], name), code=2).err


@pytest.mark.parametrize("held_cells", [10**6, 1], ids=["whole", "on disk"])
def test_parquet_gives_the_model_of_the_csv(cli, shop, monkeypatch, held_cells):
    monkeypatch.setattr(examples, "HELD_CELLS", held_cells)
    cli.train(data=write(cell("plan", "")(shop)))
    as_text = pyarrow.csv.ConvertOptions(column_types={"visits": "string", "joined": "string"})
    table = pyarrow.csv.read_csv("other.csv", convert_options=as_text)
    Path("parts").mkdir()
    pq.write_table(table, "one.parquet", row_group_size=7)
    pq.write_table(table[:25], "parts/a.parquet")
    pq.write_table(table[25:], "parts/b.parquet")
    Path("parts/_SUCCESS").touch()
    for data in "one.parquet", "parts", "parts/*.parquet":
        cli.train(data=data, out="other.npz")
        assert_same_model("other.npz")
        assert cli.predict(data=data) == cli.predict()

    dirty = table.set_column(2, "visits", pa.array(["1", "2", "3"] * 19 + ["4", "oops", "5"]))
    pq.write_table(dirty, "one.parquet")
    assert "'oops' in data row 59" in cli.train(data="one.parquet", code=2).err
    assert "Parquet" in cli.train(data=write("PAR1", "one.parquet"), code=2).err


def test_a_csv_gives_the_model_that_python_fits_on_its_frame(cli):
    cli.train()
    frame = pd.read_csv("shop.csv", parse_dates=["joined"])
    forest = gpu_rf.RandomForestClassifier(3, random_state=0, device="cpu")
    assert_same_model(forest.fit(frame.drop(columns="plan"), frame["plan"]))


def test_npz(cli):
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    y = (X[:, 0] > 0) * 5
    np.savez("a.npz", X=X, y=y, feature_names=["a", "b", "c"])
    cli.train(data="a.npz", target="y")
    assert_same_model(gpu_rf.RandomForestClassifier(3, random_state=0, device="cpu").fit(X, y))
    assert list(types(cli)) == ["a", "b", "c"]
    np.savez("a.npz", X=X, y=y.astype(object))
    assert "Python objects" in cli.train(data="a.npz", target="y", code=2).err
    np.savez("a.npz", x_train=X)
    assert "needs a 2-D array X" in cli.train(data="a.npz", target="y", code=2).err
