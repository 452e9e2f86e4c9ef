"""The commands store nothing for each training row, unless they are told to."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import gpu_rf
from gpu_rf.backends.numpy.out_of_bag.tally import VoteTally
from tests.cli.support import assert_same_model, changed, write

WEIGHTED = "--weight visits --class-weight balanced"


def by_row(path="m.npz"):
    with np.load(path) as file:
        return {name for name in file if name != "model.json" and 60 in file[name].shape}


@pytest.mark.parametrize("command", ["train", "select"])
def test_only_keep_rows_stores_them(cli, command):
    job = f"{command} shop.csv --target plan --out m.npz --n-estimators 5 --device cpu {WEIGHTED}"
    cli(f"{job} --random-state 0")
    assert not by_row()
    cli(f"{job} --random-state 0 --keep-rows")
    assert by_row() == {"fitted.row_weights", "fitted.oob_class_shares"}


def test_train_scores_without_making_each_rows_prediction(cli, monkeypatch):
    cli.train("--keep-rows", out="whole.npz")
    monkeypatch.setattr(VoteTally, "predictions", lambda _: pytest.fail("Nobody keeps these."))
    cli.train()
    assert gpu_rf.load("m.npz").oob_score_ == gpu_rf.load("whole.npz").oob_score_


def test_importance_reads_the_weights_again(cli, shop):
    cli.train(f"{WEIGHTED} --keep-rows", out="whole.npz")
    cli.train(WEIGHTED)
    renamed = write([[name.replace("visits", "w") for name in shop[0]], *shop[1:]], "renamed.csv")
    expected = cli.json(f"importance whole.npz {renamed}")
    assert cli.json("importance m.npz shop.csv") == expected
    assert "visits" in cli(f"importance m.npz {renamed}", code=2).err
    assert cli.json(f"importance m.npz {renamed} --weight w") == expected
    other = write(changed(shop, "visits", lambda _: "99", 7))
    assert "not the weights" in cli(f"importance m.npz {other}", code=2).err

    gpu_rf.load("whole.npz").save("m.npz")  # A file from Python does not know the column.
    line = "importance m.npz shop.csv --target plan"
    assert "--weight on the command line" in cli(line, code=2).err
    assert cli.json(f"{line} --weight visits") == expected


def test_a_warm_start_reads_the_weights_again_and_scores(cli):
    cli.train(f"{WEIGHTED} --n-estimators 6", out="whole.npz")
    cli.train(WEIGHTED, out="few.npz")
    cli.train("--warm-start few.npz --n-estimators 6 --oob-score")
    assert_same_model("whole.npz")
    assert gpu_rf.load("m.npz").oob_score_ == gpu_rf.load("whole.npz").oob_score_


def test_an_option_that_would_do_nothing_is_refused(cli):
    cli.train()
    assert "needs DATA" in cli("importance m.npz --weight visits", code=2).err
    assert "needs --out" in cli("select shop.csv --target plan --keep-rows", code=2).err


@pytest.mark.parametrize("route", ["Python", "command line"])
def test_a_file_has_no_address_and_nothing_for_each_row(cli, route):
    rng, n_rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"email": [f"user{n}@example.org" for n in range(n_rows)]})
    frame["age"] = rng.integers(90, size=n_rows)
    y = np.where(frame["age"] + rng.integers(20, size=n_rows) > 80, "ill", "well")
    if route == "Python":
        model = gpu_rf.RandomForestClassifier(3, class_weight="balanced", oob_score=True)
        model.set_params(device="cpu", max_depth=4).fit(frame, y).save("m.npz")
    else:
        frame.assign(plan=y).to_csv("people.csv", index=False)
        cli.train("--class-weight balanced --max-depth 4", data="people.csv")
    with zipfile.ZipFile("m.npz") as file:
        contents = b"".join(map(file.read, file.namelist()))
    assert not any("@example".encode(code) in contents for code in ("utf-8", "utf-32-le"))
    with np.load("m.npz") as file:
        assert max(file[name].size for name in file if name != "model.json") < n_rows
