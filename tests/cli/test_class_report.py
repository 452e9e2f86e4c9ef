"""What `evaluate` says of each class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import gpu_rf
from gpu_rf.cli import class_report


def saved(labels, targets=("y",)):
    """Write a model and rows that it has not seen."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(400), "w": rng.integers(3, size=400) / 2})
    for name in targets:
        noisy = (frame["x"] + rng.random(400) / 4) % 1
        frame[name] = np.array(labels)[(noisy * len(labels)).astype(int)]
    model = gpu_rf.RandomForestClassifier(5, random_state=0, device="cpu")
    model.fit(frame[["x"]][:200], frame[list(targets)][:200].squeeze()).save("m.npz")
    frame[200:].to_csv("new.csv", index=False)
    return model, frame[200:]


def test_the_figures_are_scikit_learns_for_each_output(cli):
    labels = ["007", "=a", "b"]
    model, frame = saved(labels, ("y", "z"))
    result = cli.json("evaluate m.npz new.csv --target y --target z --weight w")
    for name, shares in zip("yz", model.predict_proba(frame[["x"]]), strict=True):
        y, guess = frame[name], np.array(labels)[shares.argmax(axis=1)]
        weights = {"sample_weight": frame["w"]}
        classes = pd.DataFrame(result[f"classes_{name}"]).set_index("label")
        expected = metrics.precision_recall_fscore_support(y, guess, **weights)
        ranked = metrics.average_precision_score(y, shares, average=None, **weights)
        assert classes.index.tolist() == labels
        assert_allclose(classes.T, [expected[3], *expected[:2], ranked])
        assert result[f"average_precision_{name}"] == pytest.approx(ranked.mean())
        assert result[f"log_loss_{name}"] == pytest.approx(metrics.log_loss(y, shares, **weights))
        cells = pd.DataFrame(result[f"confusion_{name}"])
        matrix = cells.pivot(index="true", columns="predicted", values="rows").fillna(0)
        assert_allclose(matrix, metrics.confusion_matrix(y, guess, **weights))


def test_the_matrix_has_a_row_for_labels_that_the_model_lacks(cli):
    model, frame = saved([1000, 2000])
    frame = frame.assign(y=np.where(np.arange(200) < 7, 3000, frame["y"]))
    frame.to_csv("new.csv", index=False)
    lines = cli("evaluate m.npz new.csv --target y").out.splitlines()
    matrix = metrics.confusion_matrix(frame["y"], model.predict(frame[["x"]]))[:, :2]
    assert [line.split()[-2:] for line in lines[-4:]] == [
        ["1000", "2000"],
        *matrix.astype(str).tolist(),
    ]
    assert lines[-1].startswith("(not in the model)")


def test_many_classes_give_short_text_and_whole_json(cli, monkeypatch):
    saved([f"c{number}" for number in range(30)])
    line = "evaluate m.npz new.csv --target y"
    printed = cli(line).out
    assert "of 30 classes" in printed and "mistaken for" in printed
    assert len(printed.splitlines()) < 55
    monkeypatch.setattr(class_report, "MOST_SHARES", 10)
    result = cli.json(line)
    assert len(result["classes"]) == 30 and sum(cell["rows"] for cell in result["confusion"]) == 200
    assert "average_precision" not in result and "average precision" in cli(line).err
