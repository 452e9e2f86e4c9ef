import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_rf import RandomForestClassifier, RandomForestRegressor, shap_values
from gpu_rf.cli import shapley
from gpu_rf.cli.commands import Exit, run
from gpu_rf.cli.tables import model_reader
from gpu_rf.io.models import save_model


@pytest.fixture
def rows(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.integers(40, size=50) / 4, "kind": rng.choice([*"uv"], 50)})
    table.loc[3, "size"] = np.nan
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shapley, "CHUNK_ROWS", 7)
    monkeypatch.setattr(model_reader, "CHUNK_CELLS", 100)
    table.assign(id=[f"r{i}" for i in range(50)], row=0).to_csv("rows.csv", index=False)
    return table


def explain(forest, *options, targets=None, out="values.parquet"):
    save_model(forest, "model.npz", {"target": targets})
    return run(["shap", "model.npz", "rows.csv", "--out", out, *options])


def test_a_classifier_takes_a_line_for_each_row_and_class(rows):
    y = np.where(rows["size"] > 5, "big", rows["kind"])
    forest = RandomForestClassifier(5, random_state=0).fit(rows, y)
    assert explain(forest, "--keep", "id") == 0
    table, expected = pd.read_parquet("values.parquet"), shap_values(forest, rows)
    assert list(table) == ["id", "row", "class", "base_value", "shap_size", "shap_kind"]
    assert_array_equal(table["row"], np.arange(50).repeat(3))
    assert list(table["id"]) == [f"r{row}" for row in table["row"]]
    assert list(table["class"]) == ["big", "u", "v"] * 50
    assert_array_equal(table["shap_kind"], expected.values[:, 1].ravel())
    assert_allclose(table.iloc[:, 3:].sum(axis=1), forest.predict_proba(rows).ravel(), atol=1e-12)


def test_unnamed_features_of_a_regressor_as_csv(rows):
    X = rows[["size"]].to_numpy()
    forest = RandomForestRegressor(3, random_state=0).fit(X, np.arange(50.0))
    assert explain(forest, "--ignore=kind", "--ignore=id", "--ignore=row", out="values.csv") == 0
    table = pd.read_csv("values.csv")
    assert list(table) == ["row", "base_value", "shap_x0"]
    assert_allclose(table["base_value"] + table["shap_x0"], forest.predict(X))


@pytest.mark.parametrize(
    ("estimator", "outputs"), [(RandomForestRegressor, "pq"), (RandomForestClassifier, "ppqqq")]
)
def test_several_outputs_are_named(rows, estimator, outputs):
    forest = estimator(3, random_state=0).fit(rows, np.arange(50)[:, None] % [2, 3])
    assert explain(forest, targets=["p", "q"]) == 0
    table = pd.read_parquet("values.parquet")
    assert "".join(table["output"]) == outputs * 50
    assert_array_equal(table["shap_size"], shap_values(forest, rows).values[:, 0].ravel())


def test_a_clash_of_names_is_refused(rows, tmp_path, capsys):
    forest = RandomForestRegressor(1, random_state=0).fit(rows, np.arange(50.0))
    assert explain(forest, "--keep", "row") == Exit.BAD_INPUT
    assert "two columns named 'row'" in capsys.readouterr().err
    assert not (tmp_path / "values.parquet").exists()


def test_one_output_may_have_text_labels_and_another_numbers(cli):
    cli.train("--target visits --task classification")
    cli("shap m.npz shop.csv --out s.parquet")
    assert {"yes", "no", "0"} <= set(pd.read_parquet("s.parquet")["class"])
