"""`train --tune`."""

import json
from pathlib import Path

import pytest

import gpu_rf
from tests.cli.support import assert_same_model, changed, write


def test_the_model_is_the_plain_fit_of_the_best_setting(cli):
    printed = cli.train("--tune --report report.json").out
    tuning = json.loads(Path("report.json").read_text())["tuning"]
    best = max(tuning["settings"], key=lambda setting: setting["score"])
    assert (tuning["params"], tuning["optimistic_score"]) == (best["params"], best["score"])
    flags = [f"--{name.replace('_', '-')} {value}" for name, value in best["params"].items()]
    cli.train(" ".join(flags), out="plain.npz")
    assert_same_model("plain.npz")
    assert cli.json("inspect m.npz")["tuning"] == tuning
    for text in printed, cli("inspect m.npz").out:
        assert "(optimistic)" in text and "out-of-bag" not in text


def test_a_grid_and_a_scorer(cli):
    cli.train("--tune --scoring roc_auc --param-grid", '{"max_depth": [1, null]}')
    tuning = cli.json("inspect m.npz")["tuning"]
    assert [setting["params"]["max_depth"] for setting in tuning["settings"]] == [1, None]
    assert tuning["scoring"] == "roc_auc"
    assert gpu_rf.load("m.npz").max_depth == tuning["params"]["max_depth"]


def test_a_grid_may_name_classes_that_are_numbers(cli, shop):
    write(changed(shop, "plan", lambda plan: str(int(plan == "yes"))), "shop.csv")
    cli.train('--tune --param-grid {"class_weight":[{"0":1,"1":3}]}')
    assert gpu_rf.load("m.npz").class_weight == {0: 1, 1: 3}


def test_a_warm_start_does_not_inherit_the_search(cli):
    cli.train("--tune")
    cli.train("--warm-start m.npz --n-estimators 5", out="more.npz")
    assert "tuning" not in cli.json("inspect more.npz")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('--param-grid {"max_depth":[1]}', "needs --tune"),
        ("--tune --param-grid depth", "must be JSON"),
        ('--tune --param-grid {"max_depth":1}', "list"),
        ('--tune --param-grid {"depth":[1]}', "depth"),
        ('--tune --param-grid {"decimal":[","]}', "read only once"),
        ("--tune --checkpoint trees", "--checkpoint"),
        ("--tune --forest extra", "bootstrap"),
    ],
)
def test_a_bad_search_is_refused(cli, line, message):
    assert message in cli.train(line, code=2).err
    assert not Path("m.npz").exists()
