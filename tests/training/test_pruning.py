import heapq
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.growth import finish, grow_forest
from tests.reference.random_forests import naive_sets
from tests.reference.shaped_forests import (
    assert_same_forest,
    deep_forest,
    linked_trees,
    shaped_forest,
)

RULES = GrowthRules(0, Criterion.VARIANCE, n_classes=0, max_features=3, n_draws=None)
CLASSES = [(0,), (0, 0), (3,), (2, 5)]


def best_first(forest, tree, max_leaf_nodes):
    """The nodes that stay splits."""
    kept, frontier, arrived = set(), [], tree[:1]
    while True:
        for node in arrived:
            if node.children:
                heapq.heappush(frontier, (-forest.gain[node.split], node.number))
        if not frontier or len(kept) == max_leaf_nodes - 1:
            return kept
        node = tree[heapq.heappop(frontier)[1]]
        kept.add(node)
        arrived = node.children


def weakest_links(forest, tree, ccp_alpha):
    """The nodes that stay splits, when the weakest branch is cut again and again."""
    kept = {node for node in tree if node.children}
    while kept:
        branch = {}
        for node in reversed(tree):
            below = [split for child in node.children for split in branch[child]]
            branch[node] = [node, *below] if node in kept else []
        strength = {
            node: Fraction(int(sum(forest.gain[n.split] for n in branch[node])), len(branch[node]))
            for node in kept
        }
        weakest = min(kept, key=strength.get)
        if strength[weakest] > Fraction(ccp_alpha) * tree[0].weight:
            break
        kept -= set(branch[weakest])
    return kept


def assert_pruned(pruned, forest, choose):
    sets, kept_sets = naive_sets(forest), naive_sets(pruned)
    for tree, actual in zip(linked_trees(forest), linked_trees(pruned), strict=True):
        kept, expected = choose(tree), tree[:1]
        for node in expected:
            expected.extend(node.children if node in kept else ())
        assert [(n.weight, n in kept) for n in expected] == [
            (n.weight, bool(n.children)) for n in actual
        ]
        np.testing.assert_allclose(
            [n.total for n in actual], [n.total for n in expected], rtol=0, atol=1e-10
        )
        assert [kept_sets[n.split] for n in actual if n.children] == [
            sets[n.split] for n in expected if n in kept
        ]
        for name in ("feature", "threshold", "missing_left", "gain"):
            np.testing.assert_array_equal(
                getattr(pruned, name)[[n.split for n in actual if n.children]],
                getattr(forest, name)[[n.split for n in expected if n in kept]],
            )
    assert all(
        array.dtype == getattr(forest, name).dtype for name, array in pruned.arrays().items()
    )
    np.testing.assert_array_equal(pruned.level_rank, forest.level_rank)


@pytest.mark.parametrize("classes", CLASSES, ids=str)
@pytest.mark.parametrize("most_gain", [0, 3, 1000])
def test_max_leaf_nodes_keeps_what_a_heap_would(classes, most_gain):
    rng = np.random.default_rng(most_gain)
    forest = shaped_forest(rng, classes, (5, 250), most_gain, n_trees=20, most_splits=60)
    for most in (2, 3, 7, 20, 45):
        pruned = finish(forest, replace(RULES, max_leaf_nodes=most))
        assert_pruned(pruned, forest, lambda tree, most=most: best_first(forest, tree, most))


@pytest.mark.parametrize("classes", CLASSES, ids=str)
def test_ccp_alpha_keeps_what_cutting_weakest_links_would(classes):
    forest = shaped_forest(np.random.default_rng(0), classes, (5,), n_trees=8, most_splits=30)
    sizes = set()
    for alpha in (0.5, 1.0, 1.4, 2.0, 1e4):
        pruned = finish(forest, replace(RULES, ccp_alpha=alpha))
        assert_pruned(pruned, forest, lambda tree, alpha=alpha: weakest_links(forest, tree, alpha))
        sizes.add(pruned.n_nodes)
    assert len(sizes) == 5


def test_deep_trees_and_single_leaves_are_pruned():
    forest = deep_forest(np.random.default_rng(0))
    pruned = finish(forest, replace(RULES, max_leaf_nodes=1100))
    assert_pruned(pruned, forest, lambda tree: best_first(forest, tree, 1100))
    forest.gain[:], forest.gain[1049] = 0, 1e9
    assert finish(forest, replace(RULES, ccp_alpha=1e-9)).depths().tolist() == [1050, 0]


def test_a_tree_is_pruned_alike_in_any_batch():
    forest = shaped_forest(np.random.default_rng(0), (0, 0), n_trees=6, most_splits=50)
    rules = replace(RULES, max_leaf_nodes=20, ccp_alpha=0.8)
    alone = [finish(forest.trees(tree, tree + 1), rules) for tree in range(6)]
    assert_same_forest(Forest.join(alone), finish(forest, rules))


def test_unused_rules_cost_nothing():
    forest = shaped_forest(np.random.default_rng(0))
    assert finish(forest, RULES) is forest


def grown(backend, X, y, rules, n_trees=1):
    with backend.activate():
        return grow_forest(backend.encode(X).grower(y, rules), range(n_trees))


@pytest.fixture
def table():
    """Few enough values that every threshold is a candidate."""
    rng = np.random.default_rng(3)
    X = rng.integers(200, size=(1500, 3)).astype(np.float32)
    return X, np.sin(X[:, 0] / 20) + (X[:, 1] - 100) * (X[:, 2] - 100) / 5e3 + rng.normal(size=1500)


@pytest.mark.parametrize(
    "options",
    [{"max_leaf_nodes": 12}, {"ccp_alpha": 0.006}, {"max_leaf_nodes": 9, "ccp_alpha": 0.009}],
    ids=str,
)
@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_one_tree_is_scikit_learns(table, criterion, options):
    (X, y), rules, make = (
        table,
        replace(RULES, min_samples_leaf=15, **options),
        DecisionTreeRegressor,
    )
    if criterion != "squared_error":
        y, make = np.digitize(y, [-0.5, 0.5]).astype(np.uint16), DecisionTreeClassifier
        rules = replace(rules, criterion=Criterion[criterion.upper()], n_classes=3)
    theirs = make(criterion=criterion, min_samples_leaf=15, random_state=0, **options).fit(X, y)
    forest = grown(NumpyBackend(1), X, y, rules)
    predictor = NumpyBackend(1).predictor(forest)
    assert 5 < forest.n_nodes == theirs.tree_.node_count
    if rules.n_classes:
        ours, expected = predictor.predict_proba(X, "soft"), theirs.predict_proba(X)
    else:
        ours, expected = predictor.predict_mean(X), theirs.predict(X)
    np.testing.assert_allclose(ours, expected, atol=1e-8)


def test_an_alpha_on_scikit_learns_path_gives_its_tree(table):
    tree = DecisionTreeRegressor(min_samples_leaf=40, random_state=0)
    forest = grown(NumpyBackend(1), *table, replace(RULES, min_samples_leaf=40))
    for alpha in tree.cost_complexity_pruning_path(*table).ccp_alphas:
        expected = tree.set_params(ccp_alpha=alpha).fit(*table).tree_.node_count
        assert finish(forest, replace(RULES, ccp_alpha=alpha)).n_nodes == expected


def test_both_backends_prune_alike(device, table):
    X, y = table[0][:150], table[1][:150]
    rules = replace(RULES, n_draws=150, max_leaf_nodes=10, ccp_alpha=0.05)
    expected = grown(NumpyBackend(1), X, y, rules, 3)
    assert 3 < expected.tree_size.max() <= 19
    assert_same_forest(grown(CudaBackend(device), X, y, rules, 3), expected)
