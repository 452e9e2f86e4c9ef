import re

import numpy as np
from sklearn.datasets import load_digits

from benchmarks import out_of_bag_quality, out_of_bag_scoring
from benchmarks.datasets.dataset import Dataset
from benchmarks.timing import out_of_bag
from gpu_rf import RandomForestClassifier


def test_the_timed_operations_leave_the_model_as_it_was():
    X, y = load_digits(return_X_y=True)
    data = Dataset(X[:200], y[:200], X[200:], y[200:], "accuracy")
    model = RandomForestClassifier(5, random_state=0, device="cpu").fit(data.X_train, data.y_train)
    assert out_of_bag.scored_fit(model, data).oob_score_ > 0.4
    assert out_of_bag.importance(model, data).importances.shape == (64, 5)
    assert not hasattr(model, "oob_score_")


def test_early_stopping_is_shown_beside_the_whole_forest(tmp_path, capsys):
    X = np.random.default_rng(0).normal(size=(200, 2))
    np.savez(tmp_path / "letter.npz", X=X, y=(X[:, 0] > 0).astype(int))
    args = ["--only=letter", "--ceiling=300", "--device=cpu", f"--data-dir={tmp_path}"]
    out_of_bag_quality.main(args)
    n_kept = re.search(r"% at (\d+) trees, .*% at 300", capsys.readouterr().out)[1]
    assert 100 <= int(n_kept) < 300


def test_each_way_of_scoring_is_measured(capsys, monkeypatch):
    monkeypatch.setattr(out_of_bag_scoring, "N_REFITS", 1)
    out_of_bag_scoring.main(
        ["--only", "higgs-shape", "noise", "--scale=0.002", "--trees=2", "--seeds=1"]
    )
    printed = capsys.readouterr().out
    assert "importance by roc_auc" in printed and "amounts: 0.0% of 50" in printed
