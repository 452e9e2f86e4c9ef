import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets.dataset import Dataset
from benchmarks.quality import command, scoring
from benchmarks.quality.scoring import ENTRANTS, Entrant, squared_error
from benchmarks.timing.libraries import LIBRARIES, OURS, REFERENCE, Library
from gpu_rf import RandomForestClassifier

SMALL = ["--trees=3", "--splits=4", "--device=cpu", "--threads=1"]


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    job, size = rng.choice(["a", "b", "c", None], 300), rng.random(300)
    X = pd.DataFrame(
        {"job": pd.Categorical(job), "town": rng.choice(["x", "y"], 300), "size": size}
    )
    X.assign(y=np.where((job == "b") ^ (size > 0.5), "yes", "no")).to_parquet(
        tmp_path / "jobs.parquet"
    )
    X.assign(y=size + rng.normal(size=300)).to_parquet(tmp_path / "r_pay.parquet")
    return tmp_path


@pytest.fixture
def fits(monkeypatch):
    """The library and the held-out rows of each fit."""
    fits, score = [], scoring.Scorer._error

    def recorded(self, entrant, data, rng):
        fits.append((entrant.library.name, tuple(data.X_test.index)))
        return score(self, entrant, data, rng)

    monkeypatch.setattr(scoring.Scorer, "_error", recorded)
    return fits


def run(folder, *args, peers=()):
    return command.main([str(folder), *SMALL, *args, "--peers", *peers])


def row(output, name):
    line = next(line for line in output.splitlines() if line.startswith(f"| {name} "))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_a_real_run_passes(folder, capsys):
    assert run(folder, peers=["one-hot"]) == 0
    output = capsys.readouterr().out
    assert 1 < float(row(output, "r_pay")[1]) < 2.5  # The noise has a variance of 1.
    assert row(output, "jobs")[-1] != "1.000 ± 0.000"
    assert "±" in row(output, "one-hot")[1]


def test_a_forest_of_stumps_fails(folder, capsys, monkeypatch):
    def stumps(data, settings):
        return RandomForestClassifier(**settings.params, max_depth=1, device="cpu")

    monkeypatch.setitem(ENTRANTS, OURS, Entrant(Library(OURS, "gpu_rf", stumps, len, ("cpu",))))
    assert run(folder, "--datasets=jobs", "--splits=10") == 1
    assert row(capsys.readouterr().out, "jobs")[3] == "worse"


def test_libraries_share_each_split_and_the_seed(folder, capsys, monkeypatch):
    monkeypatch.setitem(ENTRANTS, OURS, Entrant(LIBRARIES[REFERENCE]))
    assert run(folder) == 0
    assert row(capsys.readouterr().out, OURS)[1] == "1.000 ± 0.000"


def test_each_split_of_each_table_holds_out_another_third(folder, fits):
    run(folder)
    held_out = {frozenset(rows) for _, rows in fits}
    assert [len(rows) for rows in held_out] == [100] * 8


def test_saved_errors_spare_the_peers_but_not_gpu_rf(folder, fits, capsys):
    saved = f"--saved={folder / 'results' / 'peers.json'}"
    run(folder)
    fresh = capsys.readouterr().out
    run(folder, saved, "--splits=3")
    capsys.readouterr(), fits.clear()
    run(folder, saved)
    assert capsys.readouterr().out == fresh
    assert [library for library, _ in fits] == ([OURS] * 4 + [REFERENCE]) * 2


def test_errors_saved_for_other_trees_or_rows_are_not_used(folder):
    saved, table = folder / "peers.json", folder / "jobs.parquet"
    run(folder, f"--saved={saved}", "--datasets=jobs")
    run(folder, f"--saved={saved}", "--datasets=jobs", "--trees=2")
    pd.read_parquet(table).assign(size=0.0).to_parquet(table)
    run(folder, f"--saved={saved}", "--datasets=jobs")
    assert len(json.loads(saved.read_text())["errors"]) == 3


def test_an_absent_peer_is_skipped(folder, capsys, monkeypatch):
    monkeypatch.setitem(ENTRANTS, "ydf", Entrant(Library("ydf", "not_here", None, len, ("cpu",))))
    assert run(folder, peers=["ydf"]) == 0
    assert "Skipped ydf" in capsys.readouterr().out


def test_it_goes_on_past_missing_data_and_fails(folder, capsys):
    pd.DataFrame({"x": [1]}).to_parquet(folder / "bare.parquet")
    names = ["letter", "bare", "log-normal-linear", "regimes", "rare-tail"]
    assert run(folder, f"--data-dir={folder}", "--scale=0.01", "--datasets", *names) == 1
    output = capsys.readouterr().out
    assert "Skipped letter: no data" in output
    assert "bare.parquet has no column named y" in output
    assert ["±" in row(output, name)[2] for name in names[2:]] == [True] * 3


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Give a folder"),
        (["no-such-folder"], "no Parquet files"),
        (["--datasets=nope"], "No table is named nope"),
        (["--datasets=regimes", "--splits=1"], "--splits 2 or more"),
    ],
)
def test_bad_options_are_explained(args, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(args)
    assert message in capsys.readouterr().err


def test_the_brier_score_counts_a_class_that_training_missed():
    model = SimpleNamespace(classes_=[0, 2], predict_proba=lambda X: np.array([[0.75, 0.25]] * 2))
    data = Dataset(None, None, None, np.array([2, 1]), "accuracy")
    assert squared_error(model, data) == (2 * 0.75**2 + 0.75**2 + 1 + 0.25**2) / 2
