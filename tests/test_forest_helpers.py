import numpy as np
import pytest

from gpu_rf.forest import Forest
from tests.reference.random_forests import SET_SIZES, naive_sets
from tests.reference.shaped_forests import (
    assert_same_forest,
    deep_forest,
    linked_trees,
    shaped_forest,
)


@pytest.fixture(params=[(0,), (0, 0), (3,), (2, 5)], ids=str)
def classes(request):
    return request.param


def test_slices_join_back_into_the_forest(classes):
    forest = shaped_forest(np.random.default_rng(0), classes, (3, 7), n_trees=9, most_splits=4)
    parts = [forest.trees(start, stop) for start, stop in [(0, 1), (1, 1), (1, 6), (6, 99)]]
    assert [part.n_trees for part in parts] == [1, 0, 5, 3]
    assert_same_forest(Forest.join(parts), forest)
    np.testing.assert_array_equal(parts[2].ranks()[1], forest.ranks()[1][1:6])
    totals = [tree[0].total for tree in linked_trees(forest)]
    np.testing.assert_array_equal([tree[0].total for tree in linked_trees(parts[2])], totals[1:6])


@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_each_tree_keeps_its_own_sets(n_levels):
    rng = np.random.default_rng(0)
    older, newer = (shaped_forest(rng, (3,), n_levels, set_share=share) for share in (0, 0.8))
    joined = Forest.join([older, newer, older, newer])
    expected = 2 * (naive_sets(older) + naive_sets(newer))
    assert [own for tree in joined.each_tree() for own in naive_sets(tree)] == expected
    assert_same_forest(joined.trees(10, 15), older)
    assert_same_forest(joined.trees(15, 20), newer)


@pytest.mark.parametrize("make", [shaped_forest, deep_forest])
def test_parents_and_node_values_match_linked_trees(make, classes):
    forest = make(np.random.default_rng(1), classes)
    nodes = [node for tree in linked_trees(forest) for node in tree]
    parent_of = {child: i for i, node in enumerate(nodes) for child in node.children}
    assert forest.parents().tolist() == [parent_of.get(node, -1) for node in nodes]
    assert len(forest.splits_by_depth()) == forest.depths().max()
    totals = np.array([node.total for node in nodes])
    if forest.n_classes:
        np.testing.assert_array_equal(forest.node_class_weights(), totals)
    else:
        np.testing.assert_allclose(forest.node_means(), totals / forest.weight[:, None], atol=1e-13)


def test_single_leaves_are_their_own_node_values():
    forest = shaped_forest(np.random.default_rng(2), (900,), most_splits=0)
    assert forest.splits_by_depth() == []
    assert (forest.node_class_weights() == forest.leaf_class_weights().toarray()).all()
