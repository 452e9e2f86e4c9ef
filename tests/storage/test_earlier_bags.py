"""Weighted trees of format 1 keep the bags that they drew, in which no row rests."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpu_rf
from gpu_rf.cli.commands import run
from tests.storage.version_1.write_weights import JOBS, OPTIONS


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parent / "version_1/weights", tmp_path / "kept")
    )
    return pd.read_csv("rows.csv")


@pytest.mark.parametrize("name", JOBS)
def test_a_checkpoint_goes_on_with_its_bags(name, capsys):
    assert (
        run(f"train {OPTIONS} {JOBS[name]} --checkpoint {name} --out m.npz --keep-rows".split())
        == 0
    )
    resumed, whole = gpu_rf.load("m.npz"), gpu_rf.load(f"{name}.npz")
    np.testing.assert_equal(resumed.estimators_samples_, whole.estimators_samples_)
    np.testing.assert_equal(*(vars(model).get("oob_curve_") for model in (resumed, whole)))
    assert ("no out-of-bag score" in capsys.readouterr().err) == (name == "rare")


def test_a_warm_start_goes_on_with_its_bags_and_a_new_fit_does_not(rows):
    model, arguments = gpu_rf.load("heavy.npz"), (rows[["x"]], rows.y.astype(str), rows.w)
    samples, curve = model.estimators_samples_, model.oob_curve_
    model.set_params(n_estimators=7, warm_start=True).fit(*arguments)
    np.testing.assert_equal(model.estimators_samples_[:6], samples)
    np.testing.assert_equal(model.oob_curve_[:6], curve)
    assert not np.array_equal(clone(model).fit(*arguments).estimators_samples_[:6], samples)


def test_a_class_that_was_in_every_bag_is_still_refused(rows):
    with pytest.raises(ValueError, match=r"class 'True' is ever out of bag.*Fit afresh"):
        gpu_rf.oob_permutation_importance(gpu_rf.load("rare.npz"), rows[["x"]], rows.y.astype(str))
