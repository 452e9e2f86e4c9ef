import sys

import pytest
from matplotlib.image import imread

from benchmarks import compare
from benchmarks.skips import skips_in
from benchmarks.timing import harness
from benchmarks.timing.results import Measurement, Results, write_json
from tests.benchmarks.fakes import measurement


def test_a_run_is_written_and_resumed(tmp_path, capsys):
    args = ["--cases=regression", "--scale=0.005", "--repeats=2", "--threads=1", "--resume"]
    args.append(f"--out={tmp_path}")
    assert harness.main([*args, "--libraries=gpu-rf"]) == 0
    (first,) = Results.load(tmp_path / "benchmarks.json").measurements
    assert harness.main([*args, "--libraries", "gpu-rf", "scikit-learn", "cuml"]) == 0
    ours, theirs, cuml = Results.load(tmp_path / "benchmarks.json").measurements

    assert ours == first
    assert (ours.status, theirs.status, cuml.status) == ("ok", "ok", "absent")
    assert ours.train_shape == theirs.train_shape == [100, 32]
    assert ours.n_nodes == pytest.approx(theirs.n_nodes, rel=0.1)
    assert ours.quality[20] == pytest.approx(theirs.quality[20], rel=0.3)
    assert (tmp_path / "benchmarks.md").read_text() in capsys.readouterr().out

    with pytest.raises(SystemExit):
        harness.main([*args, "--scale=0.01"])
    assert "another suite, scale" in capsys.readouterr().err


def test_the_report_and_plot_show_what_fell_short(tmp_path):
    runs = [
        measurement("wide", "gpu-rf", 0.5, {100: 0.8, 16: 0.7}, joules=250),
        measurement("wide", "scikit-learn", 20, n_trees=16),
        measurement("wide", "intelex", 2, operations=["save"]),
        Measurement("wide", "xgboost", "timed out", "after 45 s"),
        Measurement("wide", "cuml", "absent", "not installed"),
        measurement("depth=8", "gpu-rf", 0.1),
        measurement("depth=16", "gpu-rf", 0.2),
    ]
    text = harness.publish(Results("full", "cuda", 1, 16, {}, measurements=runs), tmp_path)
    for words in (
        "500 ms (450 ms to 550 ms)",
        "accuracy 0.8, 0.7 at 16 trees",
        "250.0 J",
        "16 of 100",
        "250.00x scikit-learn, scaled from 16 trees",
        "| save ",
        "timed out: after 45 s",
        "cuml: not installed",
    ):
        assert words in text
    assert imread(tmp_path / "benchmarks.png").std() > 0


def test_a_run_goes_on_without_pandas_and_matplotlib(tmp_path, capsys, monkeypatch):
    for package in ("pandas", "matplotlib"):
        monkeypatch.setitem(sys.modules, package, None)
    args = ["--cases", "frame", "sparse", "--libraries=gpu-rf", "--scale=1e-4", "--repeats=1"]
    assert harness.main([*args, f"--out={tmp_path}"]) == 0
    frame, sparse = Results.load(tmp_path / "benchmarks.json").measurements
    assert (frame.status, sparse.status) == ("no data", "ok")
    skipped = dict(skips_in(capsys.readouterr().err))
    assert "pandas" in skipped.pop("frame")
    assert skipped == {"the plot": "matplotlib is not installed"}


def test_a_stand_ins_times_are_labelled_in_the_report_and_a_comparison(tmp_path):
    runs = [measurement("mnist", "gpu-rf", 0.01)]
    real, stand_in = (
        Results("full", "cuda", 1, 2, {"gpu": gpu}, [], runs) for gpu in ("H100", "Stand-in GPU")
    )
    assert harness.publish(stand_in, tmp_path).startswith("**NOT A GPU MEASUREMENT")
    assert compare.compare(real, stand_in).startswith("**NOT A GPU MEASUREMENT")
    assert compare.compare(stand_in, real).startswith("**NOT A GPU MEASUREMENT")
    assert "NOT A GPU" not in harness.publish(real, tmp_path) + compare.compare(real, real)


def test_two_files_are_compared(tmp_path, capsys):
    before = [measurement(case, "gpu-rf", 1) for case in ("faster", "same", "broken")]
    after = [
        measurement("faster", "gpu-rf", 0.5, 0.7),
        measurement("same", "gpu-rf", 1.05),
        Measurement("broken", "gpu-rf", "failed"),
    ]
    for name, n_threads, runs in (("a", 2, before), ("b", 4, after)):
        write_json(tmp_path / name, Results("quick", "cpu", 1, n_threads, {}, measurements=runs))
    compare.main([str(tmp_path / "a"), str(tmp_path / "b")])
    text = " ".join(capsys.readouterr().out.split())
    assert "differ in n_threads: 2 and 4" in text
    assert "| faster | gpu-rf | fit | 1 s | 500 ms | 2.00x faster |" in text
    assert "| accuracy | 0.8 | 0.7 | -0.1 |" in text
    assert "1.05x slower, within the spread" in text
    assert "| broken | gpu-rf | status | ok | failed |" in text
