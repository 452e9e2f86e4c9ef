"""A job goes on reading its table as it first did, though a new one would read it otherwise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_rf
from gpu_rf.cli.commands import run
from gpu_rf.cli.tables import examples
from gpu_rf.data import summary
from gpu_rf.io.archive import read_archive, write_archive
from tests.storage.version_1 import write_more
from tests.storage.version_1.write_jobs import JOBS, OPTIONS
from tests.storage.version_1.write_levels import JOB


@pytest.fixture(autouse=True)
def kept_files(tmp_path, monkeypatch):
    for name in "levels", "jobs":
        shutil.copytree(Path(__file__).parent / "version_1" / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def resume(job, folder):
    """The model, and the number of trees that were read."""
    assert run(f"{job} --out m.npz --checkpoint {folder} --report report.json".split()) == 0
    return gpu_rf.load("m.npz"), json.loads(Path("report.json").read_text())["resumed_trees"]


def test_format_1_keeps_its_ids_words_codes_and_times_as_it_read_them():
    resumed, n_resumed = resume(JOB, "checkpoint")
    whole, X = gpu_rf.load("whole.npz"), pd.read_csv("rows.csv", dtype=str).drop(columns="y")
    assert n_resumed == 3
    assert resumed.schema_ == whole.schema_
    assert resumed.oob_score_ == whole.oob_score_
    np.testing.assert_array_equal(resumed.apply(X), whole.apply(X))


@pytest.mark.parametrize("held_cells", [2**27, 0], ids=["in memory", "on disk"])
@pytest.mark.parametrize("name", JOBS)
def test_format_1_resumes_on_the_rows_that_its_trees_drew(name, held_cells, monkeypatch):
    monkeypatch.setattr(examples, "HELD_CELLS", held_cells)
    whole = gpu_rf.load(f"{name}.npz")
    for n_kept in 3, 6:
        resumed, n_resumed = resume(f"train {JOBS[name]} {OPTIONS}", name)
        assert n_resumed == n_kept
        assert (resumed.schema_.kinds, resumed.schema_.levels, resumed.n_rows_) == (
            whole.schema_.kinds,
            whole.schema_.levels,
            whole.n_rows_,
        )
        assert resumed.fingerprint_ == whole.fingerprint_
        if hasattr(whole, "oob_curve_"):
            assert resumed.oob_curve_[:3].tolist() == whole.oob_curve_[:3].tolist()


def test_format_1_resumes_on_either_backend(cuda):
    shutil.copytree("folder", "copy")
    job = f"train {JOBS['folder']} {OPTIONS}"
    (on_cpu, _), (on_gpu, n_resumed) = resume(job, "folder"), resume(f"{job} --device cuda", "copy")
    assert n_resumed == 3
    assert on_cpu.oob_curve_.tolist() == on_gpu.oob_curve_.tolist()


def test_format_1_goes_on_stopping_by_accuracy():
    """Its kept job becomes one that stops early. The trees don't depend on that."""
    shutil.copytree(Path(__file__).parent / "version_1" / "more", ".", dirs_exist_ok=True)
    paths = Path("checkpoint/job.json"), Path("checkpoint/trees-from-0.npz")
    with paths[1].open("rb") as file:
        part, arrays = read_archive(file)
        arrays = dict(arrays)
    job = json.loads(paths[0].read_text())
    for document in job, part:
        document["job"] |= {"early_stopping": "True", "oob_score": "False"}
    paths[0].write_text(json.dumps(job))
    write_archive(paths[1], part, arrays)
    for n_kept in 3, 6:
        resumed, n_resumed = resume(f"{write_more.JOB} --early-stopping", "checkpoint")
        assert (resumed.scoring, n_resumed) == ("accuracy", n_kept)
    assert resume(f"{write_more.JOB} --early-stopping", "new")[0].scoring is None


def test_format_1_refuses_parts_that_have_changed_places(capsys):
    one, other = Path("parts/part.2.parquet"), Path("parts/part.10.parquet")
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    assert run(f"train {JOBS['folder']} {OPTIONS} --out m.npz --checkpoint folder".split()) == 2
    assert "differs in: data." in capsys.readouterr().err


def test_a_model_knows_its_rows_again_and_predicts_in_the_writers_order():
    resume(f"train {JOBS['folder']} {OPTIONS}", "folder")
    written = pd.concat(pd.read_parquet(f"parts/part.{number}.parquet") for number in range(12))
    for model in "folder.npz", "m.npz":
        assert run(f"importance {model} parts --device cpu".split()) == 0
        assert run(f"predict {model} parts --keep y --out p.csv --device cpu".split()) == 0
        assert pd.read_csv("p.csv")["y"].tolist() == written["y"].tolist()


@pytest.mark.parametrize("name", ["marked", "extra"])
def test_a_model_marks_what_it_marked(name):
    model = gpu_rf.load(f"{name}.npz")
    assert 0 not in model.schema_.missing_values.get(0, ()) and 0 in model.missing_values[1]
    found = model.predict(pd.read_parquet("flags.parquet").drop(columns="y"))
    wanted = np.loadtxt(f"{name}.csv", skiprows=1)
    np.testing.assert_array_equal(found, wanted)


def test_a_checkpoint_stores_its_schema_and_outlives_a_change_to_the_levels(monkeypatch):
    job = f"{JOB} --ignore hour"
    whole, _ = resume(job, "new")
    first = Path("m.npz").read_bytes()
    max(Path("new").glob("*.npz")).unlink()
    monkeypatch.setattr(summary, "MANY_LEVELS", 1000)
    assert resume(job, "other")[0].schema_ != whole.schema_
    assert resume(job, "new")[1] > 0
    assert Path("m.npz").read_bytes() == first
