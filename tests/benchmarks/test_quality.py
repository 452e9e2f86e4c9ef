import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks import mnist, quality


@pytest.mark.parametrize(
    ("metric", "theirs", "verdict"),
    [
        ("accuracy", [0.81, 0.83], "on par"),
        ("accuracy", [0.90, 0.91], "worse"),
        ("RMSE", [0.90, 0.91], "better"),
    ],
)
def test_a_gap_counts_beyond_the_seed_noise(metric, theirs, verdict):
    assert quality.verdict(metric, [0.80, 0.82], theirs) == verdict


def test_quality_goes_on_past_missing_data(tmp_path, capsys):
    args = ["--scale=0.025", "--trees=2", "--seeds=3", "--device=cpu", "--threads=1"]
    datasets = ["--datasets", "letter", "log-normal-linear", "regimes", "rare-tail"]
    assert quality.main([*args, *datasets, f"--data-dir={tmp_path}"]) == 1
    letter, *others = capsys.readouterr().out.splitlines()[-4:]
    assert "no data" in letter
    assert [row.count("±") for row in others] == [2, 2, 2]


def test_mnist_fails_when_a_goal_is_missed(tmp_path, capsys):
    X, y = load_digits(return_X_y=True)
    images, path = X.reshape(-1, 8, 8).astype(np.uint8), tmp_path / "digits.npz"
    np.savez(path, x_train=images[:200], y_train=y[:200], x_test=images[-200:], y_test=y[-200:])
    assert mnist.main([f"--data={path}", "--device=cpu", "--threads=1"]) == 1
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[7].strip() for row in rows] == ["missed"] * 3
    one_tree, _, forest = (float(row[3].strip(" %")) for row in rows)
    assert 40 < one_tree < forest


@pytest.mark.parametrize("encoding", ["ordinal", "one-hot"])
def test_scikit_learn_gets_a_frame_after_encoding(tmp_path, capsys, encoding):
    jobs = np.random.default_rng(0).choice(["a", "b", "c", None], 200)
    pd.DataFrame({"job": jobs, "income": jobs == "b"}).to_parquet(tmp_path / "adult.parquet")
    args = ["--datasets=adult", "--trees=2", "--seeds=2", "--device=cpu", f"--encoding={encoding}"]
    assert quality.main([*args, f"--data-dir={tmp_path}"]) == 0
    assert capsys.readouterr().out.count("1 ± 0") == 2
