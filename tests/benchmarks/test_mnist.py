import numpy as np
from sklearn.datasets import load_digits

from benchmarks import mnist


def test_mnist_fails_when_a_goal_is_missed(tmp_path, capsys):
    X, y = load_digits(return_X_y=True)
    images, path = X.reshape(-1, 8, 8).astype(np.uint8), tmp_path / "digits.npz"
    np.savez(path, x_train=images[:200], y_train=y[:200], x_test=images[-200:], y_test=y[-200:])
    assert mnist.main([f"--data={path}", "--device=cpu", "--threads=1"]) == 1
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[7].strip() for row in rows] == ["missed"] * 3
    one_tree, _, forest = (float(row[3].strip(" %")) for row in rows)
    assert 40 < one_tree < forest
