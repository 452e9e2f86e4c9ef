from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_rf
from tests.estimators.support import assert_same_trees


@pytest.fixture
def frame(cli):
    """Near-equal rows in each site. 007 and 7 are two sites."""
    rng, ids = np.random.default_rng(0), np.arange(60) % 12
    frame = pd.DataFrame({"a": ids + rng.random(60).round(2), "b": rng.integers(99, size=60)})
    frame["site"] = np.array(["007", *map(str, range(1, 12))])[ids]
    frame["plan"] = ids % 3 == 0
    frame.to_csv("shop.csv", index=False)
    return frame


def in_python(frame, **parameters):
    forest = gpu_rf.RandomForestClassifier(3, random_state=0, oob_score=True, **parameters)
    return forest.set_params(device="cpu").fit(
        frame[["a", "b"]], frame.plan, sample_group=frame.site
    )


def test_groups_and_draws_by_class_give_the_forest_of_python(cli, frame):
    cli.train("--group site --no-replace --max-samples", '{"True": 2, "False": 0.5}')
    found, expected = (
        gpu_rf.load("m.npz"),
        in_python(frame, replace=False, max_samples={1: 2, 0: 4}),
    )
    assert_same_trees(found, expected)
    assert found.oob_score_ == expected.oob_score_ and not hasattr(found, "row_groups_")


def test_later_commands_know_the_column_of_groups(cli, frame):
    cli.train("--group site --n-estimators 2", out="two.npz")
    cli.train("--warm-start two.npz --oob-score")
    expected = in_python(frame)
    assert_same_trees(gpu_rf.load("m.npz"), expected)
    rises = gpu_rf.oob_permutation_importance(expected, frame[["a", "b"]], frame.plan)
    found = {row["feature"]: row["importance"] for row in cli.json("importance m.npz shop.csv")}
    assert [found["a"], found["b"]] == rises.importances_mean.tolist()
    assert "sample_group is not" in cli("importance m.npz shop.csv --group b", code=2).err
    assert "--group names a column" in cli("importance m.npz --group site", code=2).err
    cli("select shop.csv --target plan --group site --n-estimators 3 --device cpu --out s.npz")
    assert gpu_rf.load("s.npz").rules_.n_groups == 12


def test_a_checkpoint_resumes_only_with_its_groups(cli, frame):
    cli.train("--group site --checkpoint kept")
    max(Path("kept").glob("*.npz")).unlink()
    cli.train("--group site --checkpoint kept")
    assert_same_trees(gpu_rf.load("m.npz"), in_python(frame))
    assert "differs in: group" in cli.train("--group b --checkpoint kept", code=2).err


def test_a_row_without_a_group_is_refused(cli, frame):
    frame.assign(site=frame.site.mask(frame.index == 4, "")).to_csv("shop.csv", index=False)
    assert "'site' is missing in data row 5" in cli.train("--group site", code=2).err


def test_balanced_weights_have_a_score(cli, frame):
    frame.assign(plan=frame.index < 2).to_csv("shop.csv", index=False)
    assert "no out-of-bag score" not in cli.train("--class-weight balanced").err
    assert gpu_rf.load("m.npz").oob_score_ > 0.5
