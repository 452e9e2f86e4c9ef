"""A Parquet file's ordered categoricals keep their order on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpu_rf import RandomForestRegressor
from gpu_rf.cli.tables import examples
from tests.cli.support import assert_same_model
from tests.estimators.support import GRADES, graded

JOB = '--task regression --monotonic-cst {"grade":1} --checkpoint job --report report.json'


@pytest.mark.parametrize("held_cells", [0, examples.HELD_CELLS], ids=["on disk", "in memory"])
def test_parts_train_and_resume_as_their_frame_fits(cli, monkeypatch, held_cells):
    monkeypatch.setattr(examples, "HELD_CELLS", held_cells)
    X, y = graded()
    rows = X.assign(y=np.where(np.arange(len(y)) % 9, y, np.nan))
    Path("parts").mkdir()
    # The first part does not declare the lowest grade.
    first, second = rows[rows.grade != "poor"], rows[rows.grade == "poor"]
    first = first.assign(grade=first.grade.cat.remove_categories("poor"))
    first.to_parquet("parts/0.parquet", index=False, row_group_size=20)
    second.to_parquet("parts/1.parquet", index=False)
    # This one lacks the column.
    rows[:5].drop(columns="grade").to_parquet("parts/2.parquet", index=False)
    kept = pd.concat([rows.loc[[*first.index, *second.index]], rows[:5]], ignore_index=True)
    kept.loc[len(kept) - 5 :, "grade"] = np.nan
    kept = kept.dropna(subset="y")
    expected = RandomForestRegressor(3, monotonic_cst={"grade": 1}, random_state=0, device="cpu")
    expected.fit(kept[X.columns], kept.y)
    for n_resumed in 0, 3:
        cli.train(JOB, data="parts", target="y")
        assert pd.read_json("report.json", typ="series").resumed_trees == n_resumed
        assert_same_model(expected)
    X.to_csv("later.csv", index=False)
    found = [float(row[0]) for row in cli.predict(data="later.csv")[1:]]
    np.testing.assert_allclose(found, expected.predict(X))


def test_inspect_shows_the_order(cli):
    X, y = graded()
    letters = list("zyxwvutsr")
    X["letter"] = pd.Categorical(np.resize(letters, len(X)), letters, ordered=True)
    RandomForestRegressor(1, device="cpu").fit(X, y).save("m.npz")
    shown = cli("inspect m.npz").out
    assert "6 levels, 'poor' < 'fair' < 'good' < 'very good' < 'great' < 'best'\n" in shown
    assert "9 levels, 'z' < 'y' < 'x' < 'w' < 'v' < 'u' < ... < 'r'\n" in shown
    orders = [column.get("order") for column in cli.json("inspect m.npz")["columns"]]
    assert orders == [list(GRADES), None, None, letters]
