"""A checkpoint of format 1 keeps its trees where a fit now finds other levels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_rf
from gpu_rf.cli.commands import run
from tests.storage.version_1.write_levels import JOB

RESUME = f"{JOB} --out m.npz --checkpoint checkpoint --report report.json"


@pytest.fixture(autouse=True)
def kept_files(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "version_1" / "levels", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_the_trees_send_each_present_level_where_they_did():
    assert run(f"{RESUME} --categorical hour".split()) == 0
    assert json.loads(Path("report.json").read_text())["resumed_trees"] == 3
    whole, resumed = gpu_rf.load("whole.npz"), gpu_rf.load("m.npz")
    assert [resumed.schema_.kind(column) for column in (0, 3)] == ["empty", "category"]
    assert len(resumed.schema_.levels[1]) < len(whole.schema_.levels[1])

    X = pd.read_csv("rows.csv", dtype=str).drop(columns="y")
    is_kept = X["town"].isin(resumed.schema_.levels[1])
    X = X.assign(id=None, town=X["town"].where(is_kept), word=X["word"].str.strip())
    np.testing.assert_array_equal(resumed.apply(X), whole.apply(X.astype({"code": int})))


def test_a_column_that_is_no_longer_a_category_is_named_and_no_tree_is_lost(capsys):
    before = {path: path.read_bytes() for path in Path("checkpoint").iterdir()}
    assert run(RESUME.split()) == 2
    assert "pass --categorical 'hour'" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in before}
