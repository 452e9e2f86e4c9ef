"""Both explainers against Shapley's definition, against the predictors, and against each other."""

from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.analysis import shapley as numpy_shapley
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.several import SeveralGpus
from gpu_rf.core.outputs import class_starts
from gpu_rf.core.shapley import ShapPlan, gauss_legendre
from tests.backends.test_prediction import LEAF, VOTINGS, random_rows
from tests.backends.test_several import StrictDevice
from tests.reference.random_forests import SET_SIZES, forest_of, naive_router, with_level_rows
from tests.reference.shaped_forests import deep_forest, linked_trees, shaped_forest

CPU = NumpyBackend(2)
LOWERED = LaunchShapes(
    shap_threads=32, shap_blocks=1, shap_shared_frames=1, shap_chunk_bytes=1, compact_node_bits=0
)
KINDS = [
    ((0,), "soft"),
    ((0, 0, 0), "soft"),
    *product([(1,), (2,), (5,), (2, 2), (3, 1, 2)], VOTINGS),
]


def explain(backend, forest, X, voting="soft"):
    plan = ShapPlan.of(forest, voting)
    with backend.activate():
        return backend.explainer(plan).shap_values(X), plan.columns.base_values


def predict(forest, X, voting="soft"):
    predictor = CPU.predictor(forest)
    result = predictor.predict_proba(X, voting) if forest.n_classes else predictor.predict_mean(X)
    return result.reshape(len(X), -1)


def by_definition(forest, row, voting):
    """From the worth of every set of features. Shares are those of docs/shap.md."""
    starts, n = class_starts(forest), forest.n_features
    goes_left = naive_router(forest)
    subsets = np.array(list(product([False, True], repeat=n)))

    def cast(shares):
        top = np.arange(len(shares)) == shares.argmax()
        return {"soft": shares, "hard": top * 1.0, "confidence": top * shares}[voting]

    def worth(tree, node):
        if not node.children:
            mean = node.total / node.weight
            by_output = np.split(mean, starts[1:-1])
            value = np.hstack(list(map(cast, by_output))) if forest.n_classes else mean
            return np.tile(value, (len(subsets), 1))
        feature = forest.feature[node.split]
        is_left = goes_left(tree, node.split, float(row[feature]))
        left, right = (worth(tree, child) for child in node.children)
        unknown = (left * node.children[0].weight + right * node.children[1].weight) / node.weight
        return np.where(subsets[:, feature, None], left if is_left else right, unknown)

    game = np.mean([worth(i, nodes[0]) for i, nodes in enumerate(linked_trees(forest))], axis=0)
    if forest.n_classes:
        all_votes = np.add.reduceat(game, starts[:-1], axis=1).repeat(np.diff(starts), axis=1)
        base = game[0] / all_votes[0]
        game = base + (game - base * all_votes) / all_votes[-1]
    values = np.zeros((n, game.shape[1]))
    for feature, known in enumerate(subsets.T):
        weights = [1 / (n * comb(n - 1, size)) for size in subsets[~known].sum(axis=1)]
        values[feature] = weights @ (game[known] - game[~known])
    return values, game[0]


def assert_follows_the_definition(forest, X, voting):
    values, base = explain(CPU, forest, X, voting)
    # A leaf's shares are rounded to whole votes, which the definition leaves out.
    tolerance = 1e-8 if forest.n_classes and voting != "hard" else 1e-13
    for row, found in zip(X, values, strict=True):
        expected, expected_base = by_definition(forest, row, voting)
        assert_allclose(found, expected, rtol=0, atol=tolerance)
        assert_allclose(base, expected_base, rtol=0, atol=tolerance)
    assert_allclose(base + values.sum(axis=1), predict(forest, X, voting), rtol=0, atol=1e-13)


@pytest.mark.parametrize(("classes", "voting"), KINDS)
def test_values_are_shapleys(classes, voting):
    rng = np.random.default_rng(len(classes))
    forest = shaped_forest(rng, classes, n_levels=(5,))
    assert_follows_the_definition(forest, random_rows(rng, 6), voting)


@pytest.mark.parametrize("shapes", [LaunchShapes(), LOWERED], ids=["usual", "lowered"])
@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_sets_that_repeat_on_a_path_follow_the_definition(device, shapes, n_levels):
    rng = np.random.default_rng(n_levels)
    forest = shaped_forest(rng, (3,), n_levels, most_splits=60)
    X = with_level_rows(rng, random_rows(rng, 12), forest)
    assert_follows_the_definition(forest, X, "soft")
    found = explain(CudaBackend(device, shapes), forest, X)[0]
    assert_array_equal(found, explain(CPU, forest, X)[0])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 11), st.sampled_from(KINDS))
def test_any_forest_follows_the_definition(seed, n_features, kind):
    rng = np.random.default_rng(seed)
    forest = shaped_forest(rng, kind[0], n_trees=2, n_features=n_features, most_splits=40)
    assert_follows_the_definition(forest, random_rows(rng, 2, n_features), kind[1])


@pytest.mark.parametrize("n_features", [8, 9])
def test_a_path_with_as_many_features_as_the_points_allow(n_features):
    rng = np.random.default_rng(0)
    features = np.arange(2 * n_features, dtype=np.int32) % n_features
    forest = replace(deep_forest(rng, (0,), len(features)), n_features=n_features, feature=features)
    X = rng.uniform(0, 30, (4, n_features))
    assert_follows_the_definition(forest, X, "soft")


@pytest.mark.parametrize("shapes", [LaunchShapes(), LOWERED], ids=["usual", "lowered"])
@pytest.mark.parametrize(("classes", "voting"), KINDS)
def test_backends_agree_bit_for_bit(device, shapes, classes, voting):
    rng = np.random.default_rng(sum(classes))
    n_levels = (5, 3) if voting == "soft" else ()
    forest = shaped_forest(rng, classes, n_levels, n_features=30, most_splits=60)
    X = random_rows(rng, 45, 30)
    found = explain(CudaBackend(device, shapes), forest, X, voting)[0]
    assert_array_equal(found.view(np.uint64), explain(CPU, forest, X, voting)[0].view(np.uint64))


@pytest.mark.parametrize("classes", [(0,), (6,)])
def test_batches_blocks_and_threads_change_nothing(monkeypatch, classes):
    rng = np.random.default_rng(0)
    forest, X = shaped_forest(rng, classes, n_trees=9), random_rows(rng, 23)
    expected = explain(NumpyBackend(1), forest, X)[0]
    assert_array_equal(explain(NumpyBackend(30), forest, X)[0], expected)
    for name in ("BATCH_VALUES", "LAYER_CELLS", "LOOP_ROWS", "CHUNK_ENTRIES"):
        monkeypatch.setattr(numpy_shapley, name, 5)
    assert_array_equal(explain(NumpyBackend(3), forest, X)[0], expected)


@pytest.mark.parametrize(("depth", "n_features"), [(1200, 3), (300, 300)])
def test_any_depth_adds_up(device, depth, n_features):
    rng = np.random.default_rng(0)
    features = np.arange(depth, dtype=np.int32) % n_features
    forest = replace(deep_forest(rng, (0,), depth), n_features=n_features, feature=features)
    X = rng.uniform(0, depth, (3, n_features))
    X[0], X[1, :-1] = depth, depth
    values, base = explain(CPU, forest, X)
    assert_allclose(base + values.sum(axis=1), predict(forest, X), rtol=0, atol=1e-12)
    assert_array_equal(explain(CudaBackend(device), forest, X)[0], values)


@pytest.mark.parametrize(("offset", "scale"), [(2.0**40, 1), (0, 2.0**1021), (0, 2.0**-1000)])
def test_the_targets_offset_and_scale_cost_nothing(offset, scale):
    rng = np.random.default_rng(0)
    forest, X = shaped_forest(rng, (0,)), random_rows(rng)
    forest = replace(forest, leaf_mean=np.round(forest.leaf_mean * 64) / 64)
    moved = replace(forest, leaf_mean=forest.leaf_mean * scale + offset)
    assert_array_equal(explain(CPU, moved, X)[0], explain(CPU, forest, X)[0] * scale)


@pytest.mark.parametrize("leaves", [[3.0, 5.0], [{0: 1}, {2: 3}]])
def test_trees_without_splits_give_the_base_alone(device, leaves):
    forest, X = forest_of([LEAF] * 2, leaves, 3 * isinstance(leaves[0], dict)), np.zeros((2, 1))
    for backend in (CPU, CudaBackend(device)):
        values, base = explain(backend, forest, X)
        assert_array_equal(values, 0)
        assert_array_equal(base, predict(forest, X)[0])


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f4", "f8"])
def test_rows_of_any_dtype_and_strides_on_the_device(device, user_array, dtype):
    rng = np.random.default_rng(0)
    forest = shaped_forest(rng, (3,), n_levels=(4,))
    X = np.asfortranarray(rng.uniform(0, 5, (80, 4)).astype(dtype))[::-2]
    expected = explain(CPU, forest, X.astype(float))[0]
    on_device = explain(CudaBackend(device, LOWERED), forest, device.adopt(user_array(X)))[0]
    assert_array_equal(device.download(on_device), expected)
    assert_array_equal(explain(CPU, forest, X)[0], expected)


def test_infinity_is_refused(device):
    rng = np.random.default_rng(0)
    forest, X = shaped_forest(rng), random_rows(rng)
    X[50, 2] = -np.inf
    for backend in (CPU, CudaBackend(device)):
        with pytest.raises(ValueError, match="infinity in column 2"):
            explain(backend, forest, X)


def test_several_gpus_share_the_rows():
    rng = np.random.default_rng(0)
    forest, X = shaped_forest(rng), random_rows(rng, 25)
    shapes = LaunchShapes(shap_shared_rows=10)
    gpus = SeveralGpus(tuple(CudaBackend(StrictDevice(index), shapes) for index in range(3)))
    assert_array_equal(explain(gpus, forest, X)[0], explain(CPU, forest, X)[0])


@pytest.mark.parametrize("n_points", [4, 12, 500])
def test_the_rule_integrates_polynomials(n_points):
    x, weights = gauss_legendre(n_points)
    degrees = np.arange(2 * n_points)
    assert_allclose((((1 + x) / 2) ** degrees[:, None]) @ weights, 2 / (degrees + 1), rtol=1e-11)
