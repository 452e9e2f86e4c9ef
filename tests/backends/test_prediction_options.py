"""Categories, several outputs and each tree's own prediction, against forests without them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from gpu_rf.forest import NO_RANK, Forest
from tests.backends.test_prediction import LEAF, ONE_ROW, STUMP, VOTINGS, predictor_of, random_rows
from tests.reference.random_forests import (
    SET_SIZES,
    forest_of,
    naive_apply,
    naive_proba,
    random_forest,
    with_level_rows,
    with_levels,
)

__all__ = ["predictor_of"]


def outputs_and_whole(classes, n_trees=70):
    """Forests with the same splits and other leaves, and one forest with all of them as outputs."""
    rng = np.random.default_rng(0)
    shape = random_forest(rng, n_trees, most_splits=6)
    n_leaves = len(shape.leaf_n_classes)
    shapes = np.split(shape.is_split, shape.roots()[1:])

    def with_leaves(leaves, n_classes):
        splits = shape.feature, shape.threshold, shape.missing_left
        return forest_of(shapes, leaves, n_classes, shape.n_features, *splits)

    def leaf(n):
        chosen = rng.integers(max(n, 1), size=2)
        return {int(c): int(rng.integers(1, 4)) for c in chosen} if n else rng.normal()

    leaves = [[leaf(n) for n in classes] for _ in range(n_leaves)]
    outputs = [with_leaves([own[k] for own in leaves], n) for k, n in enumerate(classes)]
    if not classes[0]:
        return outputs, replace(with_leaves(np.ravel(leaves), 0), n_outputs=len(classes))
    starts = np.cumsum([0, *classes])
    joined = [
        {starts[k] + c: w for k, part in enumerate(own) for c, w in part.items()} for own in leaves
    ]
    whole = with_leaves(joined, sum(classes))
    return outputs, replace(whole, n_outputs=len(classes), output_classes=classes)


@pytest.mark.parametrize("classes", [(1, 1), (2, 2), (3, 1, 40)])
def test_each_output_votes_as_if_alone(predictor_of, classes):
    outputs, whole = outputs_and_whole(classes)
    alone, predictor = [NumpyPredictor(f, 1) for f in outputs], predictor_of(whole)
    X, labels = random_rows(np.random.default_rng(0), 9), [np.arange(n) * n for n in classes]
    for voting in VOTINGS:
        shares = np.hstack([one.predict_proba(X, voting) for one in alone])
        assert_array_equal(predictor.predict_proba(X, voting), shares)
        picked = [one.predict_class(X, voting, own) for one, own in zip(alone, labels, strict=True)]
        assert_array_equal(predictor.predict_class(X, voting, np.hstack(labels)).T, picked)
    assert_array_equal(
        predictor.predict_trees(X), np.dstack([one.predict_trees(X) for one in alone])
    )


@pytest.mark.parametrize("n_rows", [1, 300])
def test_each_output_is_averaged_as_if_alone(predictor_of, n_rows):
    outputs, whole = outputs_and_whole((0, 0, 0))
    alone, predictor = [NumpyPredictor(f, 1) for f in outputs], predictor_of(whole)
    X = random_rows(np.random.default_rng(0), n_rows)
    assert_array_equal(predictor.predict_mean(X).T, [one.predict_mean(X) for one in alone])
    assert_array_equal(
        predictor.predict_trees(X), np.dstack([one.predict_trees(X) for one in alone])
    )


@pytest.mark.parametrize("n_classes", [0, 2, 30])
def test_each_tree_predicts_as_a_forest_of_one(predictor_of, n_classes):
    rng = np.random.default_rng(0)
    trees, X = [random_forest(rng, 1, n_classes=n_classes) for _ in range(5)], random_rows(rng)
    alone = [NumpyPredictor(tree, 1) for tree in trees]
    expected = [one.predict_proba(X, "soft") if n_classes else one.predict_mean(X) for one in alone]
    assert_array_equal(predictor_of(Forest.join(trees)).predict_trees(X), np.stack(expected, 1))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
@pytest.mark.parametrize("threshold_dtype", ["f4", "f8"])
def test_a_tree_sees_its_own_rank_of_a_level(predictor_of, dtype, threshold_dtype):
    rng = np.random.default_rng(0)
    trees = [
        random_forest(rng, 1, thresholds=np.arange(5, dtype=threshold_dtype)) for _ in range(7)
    ]
    ranks = rng.choice([0, 1, 2, 3, 4, NO_RANK], (7, 8)).astype(np.uint16)
    forest = replace(Forest.join(trees), categorical=((1, 5), (3, 3)), level_rank=ranks.ravel())
    others = [] if dtype == "i1" else [np.nan, 0.5, -0.0, 2 + 1e-12, 1e30, 1e-40]
    X = rng.choice([*range(-1, 7), *others], (150, 4)).astype(dtype)
    leaves = predictor_of(forest).apply(X)
    for tree, own, reached in zip(trees, ranks, leaves.T, strict=True):
        seen = X.astype(float)
        for column, table in ((1, own[:5]), (3, own[5:])):
            rank_of = {level: rank for level, rank in enumerate(table) if rank != NO_RANK}
            seen[:, column] = [rank_of.get(value, np.nan) for value in X[:, column].tolist()]
        assert_array_equal(reached, naive_apply(tree, seen)[:, 0])


@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threshold_dtype", ["f4", "f8"])
def test_sets_and_thresholds_match_a_naive_walk(predictor_of, n_levels, dtype, threshold_dtype):
    rng = np.random.default_rng(n_levels)
    thresholds = np.arange(-4, 5, dtype=threshold_dtype)
    forest = with_levels(rng, random_forest(rng, 9, thresholds=thresholds), n_levels)
    X, predictor = with_level_rows(rng, random_rows(rng, 150), forest), predictor_of(forest)
    assert_array_equal(predictor.apply(X.astype(dtype)), naive_apply(forest, X))
    assert_array_equal(predictor.predict_proba(X, "hard"), naive_proba(forest, X, "hard"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_bit_of_every_size_of_set_is_read(predictor_of, dtype):
    rng, n_levels = np.random.default_rng(0), range(8, 257, 8)
    stumps = forest_of([STUMP] * 32, [0.0] * 64, 0, 32, np.arange(32), np.zeros(32, dtype))
    forest = with_levels(rng, stumps, n_levels, set_share=1)
    X = np.arange(257.0).repeat(32).reshape(-1, 32)
    assert_array_equal(predictor_of(forest).apply(X), naive_apply(forest, X))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_sign_of_a_zero_or_a_nan_tells_nothing(predictor_of, dtype):
    thresholds = np.array([-0.0, 0.0, -np.nan, np.nan], dtype)
    forest = replace(
        forest_of([STUMP] * 4, [0.0] * 8, 0, thresholds=thresholds),
        categorical=((0, 3),),
        level_rank=np.tile(np.uint16([0, 1, 2]), 4),
        rank_sets=np.uint8([0b101, 0b010]),
    )
    X = np.arange(3.0)[:, None]
    assert_array_equal(predictor_of(forest).apply(X), naive_apply(forest, X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_shares_are_of_the_leafs_own_class_weights(predictor_of, n_classes):
    forest = forest_of([LEAF], [{0: 2**29, 1: 3 * 2**29}], n_classes)
    predictor = predictor_of(replace(forest, weight=np.uint32([7])))
    assert predictor.predict_proba(ONE_ROW, "soft")[0, :2].tolist() == [0.25, 0.75]
