from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

from gpu_rf import (
    RandomForestClassifier,
    RandomForestRegressor,
    interaction_strength,
    oob_permutation_importance,
)
from gpu_rf.analysis import interactions
from gpu_rf.analysis.training_data import training_data
from tests.estimators.conftest import Backend
from tests.out_of_bag.problems import KINDS, N_FEATURES, OPTIONS, problem

CPU = Backend("cpu")
CASES = [(kind, OPTIONS[i % 4]) for i, kind in enumerate(KINDS)] + [("values", "plain")]


def naive_strengths(case):
    y = case.y[case.is_scored].reshape(case.is_scored.sum(), -1)
    if case.is_regression:
        variance = y.var(axis=0).mean()
    else:
        variance = np.mean([column[:, None] != column for column in y.T])

    with training_data(case.model, case.X, case.y) as data:
        scale = data.held_out.scales if case.is_regression else interactions.ONE
        residuals = interactions.residual_steps(data) / scale
    by_row = replace(case, y=residuals)

    def one_hot(found):
        labels = case.model.classes_ if y.shape[1] > 1 else [case.model.classes_]
        return np.hstack(
            [own[:, None] == known for own, known in zip(found.T, labels, strict=True)]
        )

    def agreements(*groups):
        for tree in range(case.model.n_estimators_):
            X, left = by_row.shuffled(tree, *groups)
            found = case.tree_predictions(tree, X)
            yield (left * (found if case.is_regression else one_hot(found))).sum(axis=1) / y.shape[
                1
            ]

    def agreement(*groups):
        return np.concatenate(list(agreements(*groups))).mean()

    plain, alone = agreement(), [agreement([i]) for i in range(N_FEATURES)]
    strengths = np.zeros((N_FEATURES, N_FEATURES))
    for i, j in combinations(range(N_FEATURES), 2):
        strengths[i, j] = strengths[j, i] = plain - alone[i] - alone[j] + agreement([i], [j])
    return strengths / variance


@pytest.mark.parametrize(("kind", "option"), CASES)
def test_strengths_equal_naive_ones_on_both_backends(cuda, kind, option):
    case = problem(CPU, kind, option, n_trees=3)
    strengths = interaction_strength(case.fit(), case.X, case.y)
    assert_allclose(strengths, naive_strengths(case), rtol=0, atol=1e-7)
    on_gpu = interaction_strength(case.model.set_params(device="cuda"), case.X, case.y)
    assert_array_equal(on_gpu, strengths)


def test_the_top_k_are_the_most_important_features(backend):
    case = problem(backend, "values")
    model = case.fit()
    is_top = (
        oob_permutation_importance(model, case.X, case.y).importances_mean.argsort().argsort() >= 2
    )
    expected = interaction_strength(model, case.X, case.y) * np.outer(is_top, is_top)
    assert_array_equal(interaction_strength(model, case.X, case.y, top_k=3), expected)


def test_friedmans_pair_ranks_first():
    X, y = make_friedman1(2000, noise=1, random_state=0)
    strengths = interaction_strength(CPU.forest(RandomForestRegressor, 30).fit(X, y), X, y)
    assert strengths[0, 1] > 3 * np.sort(strengths[np.triu_indices(10, 1)])[-2] > 0


@pytest.mark.parametrize("strength", [1, 1000])
def test_no_pair_stands_out_in_an_additive_target(strength):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    y = (
        strength * (X[:, 0] + X[:, 1])
        + X[:, 2] ** 2
        + np.sin(3 * X[:, 3])
        + rng.normal(size=2000) / 5
    )
    strengths = interaction_strength(CPU.forest(RandomForestRegressor, 30).fit(X, y), X, y)
    assert np.abs(strengths).max() < 0.01


def correlated(rng, n_rows, correlation):
    X = rng.normal(size=(n_rows, 4))
    X[:, 1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * X[:, 1]
    return X


@pytest.mark.parametrize("correlation", [0.6, 0.9])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "curve", [np.positive, np.tanh, lambda x: x > 0.3], ids=["line", "tanh", "step"]
)
def test_correlated_features_that_add_up_do_not_stand_out(correlation, sign, curve):
    rng = np.random.default_rng(0)
    X = correlated(rng, 2000, correlation)
    y = 5.0 * curve(X[:, 0]) + 5.0 * sign * curve(X[:, 1]) + rng.normal(size=2000) / 5
    strengths = interaction_strength(CPU.forest(RandomForestRegressor, 20).fit(X, y), X, y)
    assert np.abs(strengths).max() < 0.01


@pytest.mark.parametrize("correlation", [0.6, 0.9])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_correlated_features_that_add_up_to_probabilities_do_not_stand_out(correlation, n_classes):
    rng = np.random.default_rng(0)
    X = correlated(rng, 20_000, correlation)
    # The label follows one feature or the other, by the toss of a coin.
    followed = np.where(rng.random(len(X)) < 0.5, X[:, 0], X[:, 1])
    y = np.digitize(followed, [0] if n_classes == 2 else [-0.4, 0.4])
    model = CPU.forest(RandomForestClassifier, 30, min_samples_leaf=5).fit(X, y)
    assert np.abs(interaction_strength(model, X, y)).max() < 0.01


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_a_product_scores_the_share_that_no_sum_of_curves_explains(correlation):
    X = correlated(np.random.default_rng(0), 4000, correlation)
    y = X[:, 0] + X[:, 1] + X[:, 0] * X[:, 1]
    # For normal features, the nearest sum to the product is r * (x0^2 + x1^2) / (1 + r^2).
    share = (1 - correlation**2) ** 2 / (1 + correlation**2) / y.var()
    strengths = interaction_strength(CPU.forest(RandomForestRegressor, 20).fit(X, y), X, y)
    assert strengths[0, 1] == pytest.approx(share, rel=0.2)


def test_labels_that_need_two_correlated_features_stand_out():
    X = correlated(np.random.default_rng(0), 2000, 0.6)
    y = X[:, 0] * X[:, 1] > 0
    strengths = interaction_strength(CPU.forest(RandomForestClassifier, 20).fit(X, y), X, y)
    assert strengths[0, 1] > 10 * np.sort(np.abs(strengths[np.triu_indices(4, 1)]))[-2]


def test_refusals(monkeypatch):
    case = problem(CPU, "values")
    model = case.fit()
    with pytest.raises(ValueError, match="top_k"):
        interaction_strength(model, case.X, case.y, top_k=1)
    with pytest.raises(ValueError, match="needs the training data"):
        interaction_strength(model, case.X[::-1], case.y)
    monkeypatch.setattr(interactions, "MAX_PAIR_SUMS", 9)
    with pytest.raises(ValueError, match="Set top_k to 3 or less"):
        interaction_strength(model, case.X, case.y)


@pytest.mark.parametrize("kind", ["class outputs", "value outputs"])
def test_targets_fitted_apart_keep_their_places(monkeypatch, kind):
    case = problem(CPU, kind)
    with training_data(case.fit(), case.X, case.y) as data:
        together = interactions.residual_steps(data)
        monkeypatch.setattr(interactions, "TARGETS_AT_ONCE", 1)
        apart = interactions.residual_steps(data)
    assert_allclose(apart, together, atol=0.02 * interactions.ONE)
