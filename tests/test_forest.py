import pickle

import numpy as np
import pytest

from gpu_rf.forest import Forest
from gpu_rf.io import file_schema


def chain(features, gains):
    """One regression tree over three features, in which only right children split."""
    n_splits = len(features)
    is_split = np.zeros(2 * n_splits + 1, bool)
    is_split[: 2 * n_splits : 2] = True
    return Forest(
        n_features=3,
        n_classes=0,
        tree_size=np.array([len(is_split)]),
        is_split=is_split,
        weight=np.ones(len(is_split), np.uint32),
        feature=np.array(features, np.int32),
        threshold=np.arange(n_splits, dtype=np.float32),
        missing_left=np.zeros(n_splits, bool),
        gain=np.array(gains, np.float64),
        leaf_mean=np.arange(n_splits + 1.0),
        leaf_n_classes=np.empty(0, np.uint16),
        leaf_class=np.empty(0, np.uint16),
        leaf_class_weight=np.empty(0, np.uint32),
    )


def test_each_tree_counts_alike_in_the_importances():
    forest = Forest.join([chain([0, 1, 0], [1, 1, 2]), chain([1], [1000])])
    assert forest.feature_importances().tolist() == [0.375, 0.625, 0]


def test_trees_that_gain_nothing_are_left_out_of_the_importances():
    forest = Forest.join([chain([], []), chain([2], [5]), chain([0], [0])])
    assert forest.feature_importances().tolist() == [0, 0, 1]


def test_a_forest_of_leaves_has_no_importance():
    importances = chain([], []).feature_importances()
    assert importances.dtype == np.float64
    assert importances.tolist() == [0, 0, 0]


def test_pickling_keeps_every_array_and_dtype():
    forest = Forest.join([chain([0, 1], [1, 2]), chain([], [])])
    loaded = pickle.loads(pickle.dumps(forest))
    assert (loaded.n_features, loaded.n_classes, loaded.n_trees) == (3, 0, 2)
    for name, array in forest.arrays().items():
        np.testing.assert_array_equal(getattr(loaded, name), array, strict=True)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(file_schema, "FORMAT_VERSION", file_schema.FORMAT_VERSION + 1)
        stored = pickle.dumps(chain([0], [1]))
    with pytest.raises(ValueError, match="Upgrade gpu-rf"):
        pickle.loads(stored)
