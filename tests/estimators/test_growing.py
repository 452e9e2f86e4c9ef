"""Data on which other forests sample unevenly, stop early, lose precision or run out of room."""

import pickle
import tracemalloc

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier, RandomForestRegressor


def test_every_column_is_the_root_equally_often(backend):
    rng = np.random.default_rng(0)
    n_trees = 2000
    stumps = backend.forest(RandomForestClassifier, n_trees, max_depth=1, max_features=1)
    stumps.fit(rng.random((30, 10)), np.arange(30) % 2)
    roots = np.bincount(stumps.forest_.feature, minlength=10)
    assert roots.sum() == n_trees
    assert np.abs(roots - n_trees / 10).max() < 4 * np.sqrt(n_trees * 0.1 * 0.9)


def test_constant_columns_do_not_end_the_search(backend):
    X, y = np.ones((60, 100)), np.arange(60) % 2
    X[:, 41] = y
    forest = backend.forest(RandomForestClassifier, max_features=1).fit(X, y)
    np.testing.assert_array_equal(forest.predict_proba(X[:2]), np.eye(2))


def test_constant_data_gives_the_class_shares(backend):
    forest = backend.forest(RandomForestClassifier).fit(np.ones((400, 3)), np.arange(400) < 20)
    assert forest.predict_proba(np.ones((1, 3)))[0, 1] == pytest.approx(0.05, abs=0.005)


def test_xor_is_learned_though_its_first_split_gains_nothing(backend):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 5, [0, 1, 1, 0] * 5
    assert backend.tree(RandomForestClassifier).fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e9)])
def test_the_scale_and_offset_of_the_target_cost_nothing(backend, scale, offset):
    X, X_test = np.random.default_rng(0).random((2, 300, 1))
    forest = backend.forest(RandomForestRegressor)
    forest.fit(X, X[:, 0] * scale + offset)
    assert forest.score(X_test, X_test[:, 0] * scale + offset) > 0.999


def test_one_huge_target_leaves_the_others_precise(backend):
    X = np.linspace(0, 1, 200).reshape(-1, 1)
    y = X[:, 0].copy()
    y[77] = 1e15
    predicted = backend.tree(RandomForestRegressor).fit(X, y).predict(X)
    np.testing.assert_allclose(predicted, y, rtol=0, atol=1e-3)


def test_a_constant_target_gives_one_node_and_that_value(backend):
    X = np.random.default_rng(0).random((50, 3))
    forest = backend.forest(RandomForestRegressor).fit(X, np.full(50, 0.1))
    assert (forest.forest_.tree_size == 1).all()
    assert (forest.predict(X) == 0.1).all()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-7, 3, 2**40]),
        np.array([200, 3], np.uint8),
        np.array([2.0, -1.0], np.float32),
        np.array(["pear", "apple", "fig"]),
        np.array(["pear", "apple"], object),
        np.array([True, False]),
        np.array(["only"]),
        np.array([5]),
    ],
    ids=str,
)
def test_labels_come_back_as_given(backend, labels):
    X, y = np.arange(len(labels)).repeat(20).reshape(-1, 1), labels.repeat(20)
    forest = backend.forest(RandomForestClassifier, 3).fit(X, y)
    np.testing.assert_array_equal(forest.classes_, np.sort(labels), strict=True)
    np.testing.assert_array_equal(forest.predict(X), y, strict=True)
    assert forest.predict_proba(X).shape == (len(X), len(labels))
    assert forest.score(X, y) == 1


def many_classes(n_rows, n_classes):
    y = np.arange(n_rows) % n_classes
    return np.column_stack([y % 10, y // 10 % 10, y // 100]), y


def test_a_thousand_classes_take_room_by_the_node(backend):
    X, y = many_classes(10_000, 1000)
    tree = backend.tree(RandomForestClassifier).fit(X, y)
    assert tree.score(X, y) == 1
    assert len(pickle.dumps(tree)) < 40 * tree.forest_.tree_size.sum()


def test_working_memory_does_not_grow_as_nodes_times_classes():
    def peak_bytes(n_classes):
        rng = np.random.default_rng(0)
        X, y = rng.random((20_000, 4)), rng.integers(n_classes, size=20_000)
        tracemalloc.start()
        try:
            RandomForestClassifier(1, random_state=0, device="cpu").fit(X, y).predict(X[:100])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # A 32-bit count for each class in each of these 25,000 nodes would take 100 MB.
    assert peak_bytes(1000) < peak_bytes(10) + 40e6


def test_a_very_deep_tree_trains_predicts_and_loads(backend):
    # Each column marks one row, so each split takes one row off.
    depth = 1100
    X, y = np.eye(depth + 1, dtype=bool), np.arange(depth + 1)
    tree = backend.tree(RandomForestRegressor).set_params(max_features=1).fit(X, y)
    tree = pickle.loads(pickle.dumps(tree))
    np.testing.assert_array_equal(tree.predict(X), y)

    levels, width, start = 0, 1, 0
    while width:
        n_splits = tree.forest_.is_split[start : start + width].sum()
        levels, width, start = levels + 1, 2 * n_splits, start + width
    assert levels == depth + 1


def test_constant_features_do_not_count_toward_max_features(backend):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.zeros((100, 30)), rng.random((100, 2))])
    stumps = backend.forest(RandomForestClassifier, 20, max_features=2, max_depth=1)
    assert set(stumps.fit(X, X[:, -1] > 0.5).forest_.feature) == {31}
