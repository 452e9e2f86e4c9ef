import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

import gpu_rf
from gpu_rf.cli.tables import blocks, model_reader
from tests.cli.support import changed, write


@pytest.fixture
def frame(cli):
    return pd.read_csv("shop.csv", parse_dates=["joined"])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(model_reader, "CHUNK_CELLS", 60)


def test_predictions_are_pythons_in_order_whatever_the_chunks(cli, frame, small_chunks):
    cli.train()
    model = gpu_rf.load("m.npz")
    header, *rows = cli.predict("--proba")
    assert header == ["prediction", "proba_no", "proba_yes"]
    assert [row[0] for row in rows] == model.predict(frame).tolist()
    assert [list(map(float, row[1:])) for row in rows] == model.predict_proba(frame).tolist()


def test_a_late_fault_leaves_the_earlier_output_and_no_half_file(cli, shop, small_chunks):
    cli.train()
    earlier = cli.predict()
    data = write(changed(shop, "visits", lambda _: "many", 58))
    for out in "p.csv", "p.parquet":
        assert "data row 58" in cli(f"predict m.npz {data} --out {out}", code=2).err
    assert {path.name for path in Path().iterdir()} == {"shop.csv", data, "m.npz", "p.csv"}
    assert len(Path("p.csv").read_text().splitlines()) == len(earlier)


def test_kept_text_is_as_it_was_written(cli, shop):
    ids = ["007", " 1e5 ", "=1+1", "NA", 'a "b", c', "two\nlines", "", "é", "1.10", "true"] * 6
    cells = ["id", *('"' + text.replace('"', '""') + '"' for text in ids)]
    data = write([[cell, *row] for cell, row in zip(cells, shop, strict=True)])
    cli.train()
    assert [row[0] for row in cli.predict("--keep id --verbatim", data=data)] == ["id", *ids]
    assert '\n"007",' in Path("p.csv").read_text()
    cli(f"predict m.npz {data} --keep id --out p.parquet")
    assert pq.read_table("p.parquet")["id"].to_pylist() == [text or None for text in ids]


@pytest.mark.parametrize("kind", ["string", "string_view", "dictionary"])
def test_a_csv_holds_no_formula(cli, frame, kind):
    formulas = ["=1+1", " =A1", "@SUM(A1)", "+SUM(A1)", "-2+x|y!A0", "\t-\nSUM (A1)"]
    plain = ["-3", "+44 (20) 7946 0000", "@ann", "-", "=", "<=50K", "a=b(c)", "-1e5", "A+"]
    ids = pa.array((formulas + plain) * 4)
    ids = ids.dictionary_encode() if kind == "dictionary" else ids.cast(kind)
    frame["plan"] = "=" + frame["plan"]
    pq.write_table(pa.table(frame).append_column("=id", ids), "a.parquet")
    cli.train("--ignore =id", data="a.parquet")
    header, *rows = cli.predict("--keep =id", data="a.parquet")
    assert header == ["'=id", "prediction"]
    assert [row[0] for row in rows] == ([f"'{text}" for text in formulas] + plain) * 4
    assert {row[1] for row in rows} == {"'=yes", "'=no"}
    assert "--verbatim" in cli("shap m.npz a.parquet --out s.tsv").err
    assert '"=' not in Path("s.tsv").read_text()


def test_nothing_is_written_where_it_would_be_read_as_data(cli, frame):
    Path("parts").mkdir()
    frame.to_parquet("parts/a.parquet")
    cli.train("--checkpoint parts/_saved", data="parts")
    assert "as data" in cli.train("--checkpoint parts/saved", data="parts", code=2).err
    assert "as data" in cli("predict m.npz parts --out parts/p.parquet", code=2).err
    assert "would overwrite" in cli.train("--checkpoint new", out="new", code=2).err


def test_the_name_chooses_the_format(cli):
    cli.train(target="spend")
    expected = [float(value) for (value,) in cli.predict()[1:]]
    cli("predict m.npz shop.csv --out p.parquet")
    assert pq.read_table("p.parquet").to_pydict() == {"prediction": expected}
    cli("predict m.npz shop.csv --keep city --out p.tsv.gz")
    assert gzip.decompress(Path("p.tsv.gz").read_bytes()).startswith(b'"city"\t"prediction"\n')


def test_an_input_is_never_overwritten(cli):
    cli.train()
    Path("link.csv").symlink_to("shop.csv")
    Path("twin.csv").hardlink_to("shop.csv")
    for out in "shop.csv", "./link.csv", "twin.csv", "m.npz":
        assert "would overwrite" in cli(f"predict m.npz shop.csv --out {out}", code=2).err


def test_types_come_from_the_model(cli, shop):
    codes = {"Leeds": "01", "York": "2", "Liège": "x"}
    rows = changed(shop, "city", codes.get)
    cli.train("--categorical city", data=write(rows), target="spend")
    expected = cli.predict(data="other.csv")
    kept = [at for at, row in enumerate(rows) if row[0] != "x"]
    numeric = changed([rows[at] for at in kept], "city", lambda code: code.replace("2", "2.0"))
    reordered = [[*row[::-1], "extra"] for row in numeric]
    assert cli.predict(data=write(reordered)) == [expected[at] for at in kept]


def test_a_level_is_found_in_another_case_and_an_unseen_one_is_reported(cli, shop):
    cli.train("--forest extra", target="spend")
    assert cli.predict(data=write(changed(shop, "city", str.upper))) == cli.predict()
    missing = cli.predict(data=write(changed(shop, "city", lambda _: "")))
    data = write(changed(shop, "city", lambda _: "Hull"))
    assert cli.predict(data=data) == missing != cli.predict()
    assert "60 value(s) that training never saw" in cli(f"predict m.npz {data} --out p.csv").err


def test_models_from_python_serve_too(cli, frame):
    named = gpu_rf.RandomForestClassifier(3, categorical_features=["visits"], device="cpu")
    named.fit(frame[["city", "visits", "spend"]], frame["member"]).save("m.npz")
    assert "Pass --target" in cli("evaluate m.npz shop.csv", code=2).err
    result = cli.json("evaluate m.npz shop.csv --target member")
    assert result["accuracy"] == named.score(frame, frame["member"])

    X = frame[["visits", "balance"]].to_numpy()
    unnamed = gpu_rf.RandomForestRegressor(3, device="cpu").fit(X, frame["spend"])
    unnamed.save("m.npz")
    assert "by position" in cli("predict m.npz shop.csv --out p.csv", code=2).err
    frame[["city", "visits", "balance"]].to_csv("other.csv", index=False)
    rows = cli.predict("--ignore city", data="other.csv")[1:]
    assert [float(value) for (value,) in rows] == unnamed.predict(X).tolist()


def test_an_empty_line_of_a_single_column_keeps_its_place(cli, shop):
    cli.train("--no-bootstrap", data=write([[row[2], row[5]] for row in shop]))
    _, first, _, last = cli.predict(data=write("visits\n1\n\n29\n"))
    assert (first, last) == (["no"], ["yes"])


def test_scores_are_scikit_learns(cli, frame, small_chunks):
    cli.train("--ignore visits --max-depth 2")
    model, y, weights = gpu_rf.load("m.npz"), frame["plan"], {"sample_weight": frame["visits"]}
    predicted, shares = model.predict(frame), model.predict_proba(frame)[:, 1]
    result = cli.json("evaluate m.npz shop.csv --weight visits")
    del result["classes"], result["confusion"]  # See test_class_report.py.
    assert result == pytest.approx(
        {
            "rows": 60,
            "rows_without_target": 0,
            "accuracy": metrics.accuracy_score(y, predicted, **weights),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **weights),
            "roc_auc": metrics.roc_auc_score(y, shares, **weights),
            "log_loss": metrics.log_loss(y, shares, **weights),
            "average_precision": metrics.average_precision_score(y == "yes", shares, **weights),
        }
    )
    cli.train(target="spend")
    errors = gpu_rf.load("m.npz").predict(frame) - frame["spend"]
    assert cli.json("evaluate m.npz shop.csv")["mae"] == pytest.approx(np.abs(errors).mean())


def test_misuse_is_named(cli, shop):
    cli.train()
    data = write(changed(shop, "plan", lambda plan: plan[0]))
    assert "No label in 'plan'" in cli(f"evaluate m.npz {data}", code=2).err
    data = write([row[1:] for row in shop])
    assert "no column 'city'" in cli(f"predict m.npz {data} --out p.csv", code=2).err
    data = write([[*row, "prediction"] for row in shop])
    assert "two columns" in cli(f"predict m.npz {data} --keep prediction --out p.csv", code=2).err
    assert "not a gpu-rf model" in cli("predict shop.csv other.csv --out p.csv", code=2).err
    cli.train(target="spend")
    assert "for classifiers" in cli("predict m.npz shop.csv --proba --out p.csv", code=2).err
