import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.forest import NO_RANK
from gpu_rf.inspection.level_sets import LevelSets
from tests.reference.random_forests import naive_router, with_levels
from tests.reference.shaped_forests import deep_forest, linked_trees, shaped_forest


@pytest.mark.parametrize("set_share", [0, 0.5, 1])
@pytest.mark.parametrize("n_levels", [(), (2,), (9, 300), (3, 256, 64)], ids=str)
def test_sets_hold_the_levels_that_reach_each_side(n_levels, set_share):
    rng = np.random.default_rng(0)
    forest = shaped_forest(rng, (0,), n_levels, set_share=set_share, n_trees=12, most_splits=40)
    for tree in forest.each_tree():
        goes_left = naive_router(tree)
        ranks = {feature: rank[0] for feature, rank in tree.ranks().items()}
        (nodes,) = linked_trees(tree)
        reaching = {
            nodes[0]: {f: set(np.flatnonzero(rank != NO_RANK)) for f, rank in ranks.items()}
        }
        expected = [], []
        for node in (node for node in nodes if node.children):
            feature, here = tree.feature[node.split], reaching[node]
            levels = here.get(feature, set())
            left = {level for level in levels if goes_left(0, node.split, level)}
            for child, side, sets in zip(
                node.children, (left, levels - left), expected, strict=True
            ):
                reaching[child] = here | {feature: side}
                sets.append(side)
        actual = LevelSets(tree)
        for left, sets in zip((True, False), expected, strict=True):
            side = np.full(len(sets), left)
            parts = np.split(actual.members(side), np.cumsum(actual.sizes(side)))[:-1]
            assert list(map(set, parts)) == sets
            assert [set(actual.side(split, left)) for split in range(len(sets))] == sets


@pytest.mark.parametrize("n_levels", [256, 60_000])
def test_memory_follows_the_size_of_the_tree(n_levels):
    rng = np.random.default_rng(0)
    chain = deep_forest(rng, (0,), 3000).trees(0, 1)
    tree = with_levels(rng, replace(chain, n_features=1), (n_levels,), set_share=1)
    tracemalloc.start()
    LevelSets(tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * sum(array.nbytes for array in tree.arrays().values())
