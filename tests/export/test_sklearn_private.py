"""A scikit-learn that changes its private parts may break an export, and nothing else."""

import numpy as np
import pytest
from sklearn.tree import _tree

from gpu_rf import RandomForestRegressor
from tests.estimators.support import run_python

WITHOUT_PRIVATE_NAMES = """
import pickle, sys
import numpy as np
import sklearn.ensemble, sklearn.feature_selection, sklearn.tree

del sklearn.tree._tree
sys.modules["sklearn.tree._tree"] = None

import gpu_rf

X, y = np.eye(4, dtype=np.float32), ["a", "b", "a", "b"]
forest = gpu_rf.RandomForestClassifier(2, bootstrap=False, device="cpu").fit(X, y)
forest.save(sys.argv[1])
for model in (forest, gpu_rf.load(sys.argv[1]), pickle.loads(pickle.dumps(forest))):
    print(*model.predict(X))
for export in (forest.to_sklearn, lambda: forest[0].tree_):
    try:
        export()
    except ImportError as error:
        print(error)
"""


def test_only_the_export_needs_the_private_module(tmp_path):
    lines = run_python(WITHOUT_PRIVATE_NAMES, tmp_path / "forest.npz").splitlines()
    assert lines[:3] == ["a b a b"] * 3
    assert ["need private parts of scikit-learn" in line for line in lines[3:]] == [True, True]


@pytest.mark.parametrize(
    ("name", "changed"), [("NODE_DTYPE", np.dtype([("left", "i8")])), ("Tree", lambda: None)]
)
def test_a_changed_layout_is_explained(monkeypatch, name, changed):
    forest = RandomForestRegressor(1, device="cpu").fit(np.eye(2, dtype=np.float32), [0, 1])
    monkeypatch.setattr(_tree, name, changed)
    with pytest.raises(ImportError, match="Use an earlier scikit-learn"):
        forest.to_sklearn()
