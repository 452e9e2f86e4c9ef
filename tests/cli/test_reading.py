"""The command line and Python read a table alike, and the model knows how."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_rf
from tests.cli.support import assert_same_model, changed, text_of, write


def assert_python_agrees(cli, data, *frames):
    expected = [float(value) for (value,) in cli.predict(data=data)[1:]]
    gpu_rf.load("m.npz").save("m.npz")
    for frame in frames:
        assert gpu_rf.load("m.npz").predict(frame).tolist() == expected
    assert [float(value) for (value,) in cli.predict(data=data)[1:]] == expected


def advised(message):
    """Each set of options that a message says to pass."""
    found = re.findall(r"(?:[Pp]ass|or) ((?:--[a-z-]+ (?:'[^']*'|\w+) ?)+)", message)
    return list(map(shlex.split, found))


def european(rows):
    for name in "balance", "spend":
        rows = changed(rows, name, lambda c: f"{float(c):,}".translate(str.maketrans(",.", ".,")))
    return text_of(changed(rows, "joined", lambda day: ".".join(day.split("-")[::-1])), ";")


@pytest.mark.parametrize("option", ["--missing=-999", '--missing-values {"visits":-999}'])
def test_python_honours_the_markers(cli, shop, option):
    data = write(changed(shop, "visits", lambda cell: cell if int(cell) % 3 else "-999"))
    cli.train(f"{option} --ignore balance", data=data, target="spend")
    assert_python_agrees(cli, data, pd.read_csv(data), pd.read_csv(data, na_values=["-999"]))
    assert cli.json("inspect m.npz")["columns"][2]["missing"] == [-999]


@pytest.mark.parametrize("delimiter", [",", " , "])
def test_python_predicts_alike_on_what_pandas_reads(cli, shop, delimiter):
    rows = changed(shop, "city", {"Leeds": "None", "York": "NA", "Liège": "Liège"}.get)
    rows = changed(rows, "visits", lambda cell: f"{int(cell) % 4:03}")
    cli.train("--ignore balance", data=write(text_of(rows, delimiter)), target="spend")
    as_text = pd.read_csv("other.csv", dtype=str, keep_default_na=False)
    assert_python_agrees(cli, "other.csv", pd.read_csv("other.csv"), as_text)
    assert gpu_rf.load("m.npz").schema_.levels[2] == ("000", "001", "002", "003")


def test_the_model_remembers_the_spelling(cli, shop):
    cli.train(target="spend", out="plain.npz")
    data = write(european(shop))
    cli.train("--decimal , --thousands . --date-format %d.%m.%Y", data=data, target="spend")
    assert_same_model("plain.npz")
    score = cli.json("evaluate plain.npz shop.csv")
    assert cli.json(f"evaluate m.npz {data}") == score
    assert cli.json("evaluate m.npz shop.csv --decimal .") == score
    shown, facts = cli("inspect m.npz").out, cli.json("inspect m.npz")
    assert "1.234,5" in shown
    assert "datetime, as %d.%m.%Y" in shown
    assert (facts["decimal"], facts["thousands"]) == (",", ".")
    Path("m.npz").rename("first.npz")
    cli.train("--warm-start first.npz --n-estimators 5", data=data, target="spend")
    assert_python_agrees(cli, data, pd.read_csv(data, sep=";", dtype=str))


def test_a_marker_of_the_features_leaves_a_class_alone(cli, shop):
    data = write(changed(shop, "plan", lambda plan: str(int(plan == "yes"))))
    assert "They are kept" in cli.train("--missing 0", data=data).err
    assert gpu_rf.load("m.npz").classes_.tolist() == [0, 1]
    assert cli.json(f"evaluate m.npz {data}")["rows"] == 60


def test_a_marker_among_amounts_is_neither_learned_nor_dropped_unasked(cli, shop):
    data = write(changed(shop, "spend", lambda _: "-999", 5))
    message = cli.train("--missing=-999", data=data, target="spend", code=2).err
    for option, n_rows in zip(advised(message), (59, 60), strict=True):
        cli.train("--missing=-999", *option, data=data, target="spend")
        assert cli.json("inspect m.npz")["rows"] == n_rows
        assert cli.json(f"evaluate m.npz {data}")["rows"] == n_rows


def cell(name, value):
    return lambda rows: text_of(changed(rows, name, lambda _: value, 5), ";")


def every(name, change):
    return lambda rows: text_of(changed(rows, name, change), ";")


FAULTS = {
    "a point": (cell("balance", "."), "plan", 2),
    "infinity": (cell("balance", "-inf"), "plan", 2),
    "no date": (cell("joined", "soon"), "plan", 2),
    "capitals": (cell("city", "YORK"), "plan", 1),
    "commas": (lambda rows: text_of([r[:6] for r in rows], ";").replace(".", ","), "plan", 2),
    "spaces": (every("balance", lambda c: f"{float(c):,}".replace(",", "\xa0")), "plan", 2),
    "month names": (every("joined", lambda c: f"{pd.Timestamp(c):%d %b %Y}"), "plan", 2),
    "a currency": (every("balance", "USD {}".format), "plan", 1),
    "no label": (cell("plan", "NA"), "plan", 2),
    "no amount": (cell("spend", "oops"), "spend", 2),
    "counts": (every("visits", lambda c: str(int(c) % 10)), "visits", 2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_advised_option_works(cli, shop, fault):
    change, target, n_cures = FAULTS[fault]
    data = write(change(shop))
    cures = advised(cli.train(data=data, target=target, code=2).err)
    assert len(cures) == n_cures
    for option in cures:
        cli.train("", *option, data=data, target=target)
        assert cli.json(f"evaluate m.npz {data}")["rows"] >= 59


def test_an_option_that_prediction_advises_works(cli, shop):
    cli.train()
    data = write(cell("balance", ".")(shop))
    (option,) = advised(cli(f"predict m.npz {data} --out p.csv", code=2).err)
    assert cli.predict("", *option, data=data) == cli.predict(data=write(cell("balance", "")(shop)))


@pytest.mark.parametrize(
    ("change", "is_same"), [("{}T00:00:00.000000000".format, True), (lambda day: day[:7], False)]
)
def test_iso_times_are_read_to_any_precision(cli, shop, change, is_same):
    cli.train(out="plain.npz")
    cli.train(data=write(changed(shop, "joined", change)))
    assert gpu_rf.load("m.npz").schema_.kind(1) == "datetime"
    if is_same:
        assert_same_model("plain.npz")


@pytest.mark.parametrize("n_values", [3, 10, 44])
def test_whole_numbers_that_repeat_need_a_task(cli, n_values):
    data = write([["x", "y"], *([str(i), str(i % n_values)] for i in range(200))])
    assert "--task classification or --task" in cli.train(data=data, target="y", code=2).err
    assert not Path("m.npz").exists()


@pytest.mark.parametrize("n_ids", [70, 119, 120])
def test_unseen_levels_are_reported_once_and_ids_never(cli, shop, n_ids):
    ids = ["id", *(f"id{i % n_ids}" for i in range(120))]
    rows = [[*row, name] for row, name in zip([*shop, *shop[1:]], ids, strict=True)]
    cli.train(data=write(rows))
    assert "Warning" not in cli("predict m.npz other.csv --out p.csv").err
    write(changed(rows, "city", lambda _: "Hull"))
    assert cli("predict m.npz other.csv --out p.csv").err.count("Warning") == 1


def test_a_warm_start_uses_a_column_that_was_empty(cli, shop):
    cli.train(data=write(changed(changed(shop, "visits", lambda _: ""), "city", lambda _: "")))
    Path("m.npz").rename("first.npz")
    cli.train("--warm-start first.npz --n-estimators 9")
    model = gpu_rf.load("m.npz")
    assert (model.schema_.kind(0), model.schema_.kind(2)) == ("category", "number")
    assert np.argmax(model.feature_importances_) == 2
