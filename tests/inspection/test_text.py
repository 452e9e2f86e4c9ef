from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_iris

from gpu_rf import RandomForestClassifier
from gpu_rf.forest import NO_RANK
from gpu_rf.inspection.model import Model
from gpu_rf.inspection.text import tree_text
from tests.reference.random_forests import forest_of
from tests.reference.shaped_forests import deep_forest, shaped_forest


def colours():
    leaves = [{0: 1, 1: 3}, {0: 2}, {1: 1}, {0: 3}]
    tree = forest_of(
        [[1, 1, 1, 0, 0, 0, 0]], leaves, 2, 2, [0, 0, 1], np.float32([2.5, 0.5, 0.1]), [0, 1, 1]
    )
    tree.weight[:3] = 10, 6, 4
    tree = replace(
        tree,
        missing_left=tree.missing_left.astype(bool),
        categorical=((0, 5),),
        level_rank=np.uint16([3, 0, 2, NO_RANK, 1]),
    )
    levels = {0: np.array(["blue", "green", "grey", "pink", "red"])}
    return Model(tree, [np.array(["no", "yes"])], "soft", levels, np.array(["colour", "size"]))


def test_rules_name_the_levels_that_reach_them():
    assert tree_text(colours(), None, None).splitlines() == [
        "colour in {'green', 'grey', 'red'}",
        "|   colour in {'green'} or missing: yes 75% (weight 4)",
        "|   colour in {'grey', 'red'}: no 100% (weight 2)",
        "colour in {'blue'} or missing",
        "|   size < 0.1 or missing: yes 100% (weight 1)",
        "|   size >= 0.1: no 100% (weight 3)",
    ]


def test_a_set_shows_only_the_levels_that_reach_it():
    model = colours()
    # By rank: green, red, grey, blue. The root sends green and blue left, and then blue goes left.
    sets = {"threshold": np.float32([np.nan, np.nan, 0.1]), "rank_sets": np.uint8([0b1001, 0b1110])}
    text = tree_text(replace(model, forest=replace(model.forest, **sets)), None, None)
    assert text.splitlines()[:4] == [
        "colour in {'blue', 'green'}",
        "|   colour in {'blue'} or missing: yes 75% (weight 4)",
        "|   colour in {'green'}: no 100% (weight 2)",
        "colour in {'grey', 'red'} or missing",
    ]


def test_a_set_that_parts_only_the_missing_values_says_so():
    model = colours()
    sets = {"threshold": np.float32([2.5, np.nan, 0.1]), "rank_sets": np.uint8([0b1000])}
    text = tree_text(replace(model, forest=replace(model.forest, **sets)), None, None)
    assert text.splitlines()[1:3] == [
        "|   colour is missing: yes 75% (weight 4)",
        "|   colour is not missing: no 100% (weight 2)",
    ]


def test_limits_shorten_the_text():
    assert tree_text(colours(), 1, 1).splitlines() == [
        "colour in {'green', ... 2 more}: no 50% (weight 6) ...",
        "colour in {'blue'} or missing: no 75% (weight 4) ...",
    ]


def test_a_split_on_missing_values_alone_says_so():
    tree = forest_of([[1, 0, 0]], [1.5, -2], 0, thresholds=np.inf)
    assert tree_text(Model(tree, [], "soft", {}, None), None, None).splitlines() == [
        "feature_0 is not missing: 1.5 (weight 1)",
        "feature_0 is missing: -2 (weight 1)",
    ]


def test_deep_trees_single_leaves_and_several_outputs_print():
    rng = np.random.default_rng(0)
    chain, leaf = (Model(t, [], "soft", {}, None) for t in deep_forest(rng, (0, 0)).each_tree())
    assert len(tree_text(chain, None, None).splitlines()) == 2400
    first, second = leaf.forest.leaf_mean
    assert tree_text(leaf, 3, 3) == f"{first:.6g}, {second:.6g} (weight {leaf.forest.weight[0]})"
    pure = shaped_forest(rng, (1, 1), n_trees=1, most_splits=0)
    model = Model(pure, [np.array(["a"]), np.array([7])], "soft", {}, None)
    assert tree_text(model, 3, 3).startswith("a 100%, 7 100% (weight")


@pytest.mark.parametrize("max_depth", [0, 1, 3])
def test_a_branch_that_is_cut_short_prints_as_the_leaf_of_a_shallower_tree(max_depth):
    X, y = load_iris(return_X_y=True)
    forest = RandomForestClassifier(1, random_state=0, device="cpu")
    cut_short = forest.fit(X, y)[0].to_text(max_depth).replace(" ...", "")
    limit = {"max_depth": max_depth} if max_depth else {"min_samples_split": len(X) + 1}
    assert cut_short == forest.set_params(**limit).fit(X, y)[0].to_text()
