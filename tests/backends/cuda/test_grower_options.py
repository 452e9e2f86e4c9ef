"""The backends agree under every option of docs/algorithm-options.md, alone and together."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.core.criteria import Criterion
from tests.backends.cuda.test_grower import assert_backends_agree, awkward_problem
from tests.backends.numpy.test_grower_options import many_categories
from tests.reference.naive_forest import PLACE_OF

OPTIONS = ("weights", "balance", "categories", "outputs", "random", "monotonic")


def problem_with(options, seed, criterion):
    X, y, rules = awkward_problem(seed, criterion)
    rng, n_rows, weights = np.random.default_rng(seed), len(X), None
    rules = replace(
        rules, n_draws=rules.n_draws and n_rows, min_impurity_decrease=1e-5 * (seed % 2)
    )
    if criterion == Criterion.POISSON:
        y = rng.poisson(np.exp(X[:, 0].astype(np.float64) - 1)) * 0.1
    if "weights" in options:
        weights = rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.9)
        rules = replace(rules, min_weight_fraction_leaf=0.01 * (seed % 3))
    if "categories" in options:
        few = np.where(rng.random(n_rows) < 0.1, np.nan, np.clip(X[:, 1] + 3, 0, 6))
        many = (X[:, 0].argsort().argsort() // 2 * 7) % 401
        X = np.column_stack([few, X, many]).astype(X.dtype)
        rules = replace(rules, categorical=((0, 9), (X.shape[1] - 1, 401)))
    if "outputs" in options:
        y = np.column_stack([y, X[:, 1] > 0, np.zeros(n_rows), rng.integers(3, size=n_rows)])
        rules = replace(rules, n_outputs=4)
        if not rules.is_regression:
            classes = (rules.n_classes, 2, 1, 3)
            criterion = Criterion.GINI if criterion is Criterion.TWO_CLASS_GINI else criterion
            rules = replace(
                rules, criterion=criterion, n_classes=sum(classes), output_classes=classes
            )
    elif "monotonic" in options:
        if not rules.is_regression:
            y = y * 2 // rules.n_classes
            is_gini = criterion == Criterion.GINI
            criterion = Criterion.TWO_CLASS_GINI if is_gini else criterion
            rules = replace(rules, criterion=criterion, n_classes=2)
        trends = rng.integers(-1, 2, X.shape[1])
        trends[[feature for feature, _ in rules.categorical]] = 0
        rules = replace(rules, monotonic=tuple(trends.tolist()))
    if "balance" in options and not rules.is_regression:
        rules = replace(rules, n_draws=n_rows, balance_bags=True)
    return X, y, replace(rules, random_thresholds="random" in options), weights


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("criterion", Criterion)
def test_each_option(device, criterion, option):
    X, y, rules, weights = problem_with(
        {option}, OPTIONS.index(option) + PLACE_OF[criterion], criterion
    )
    assert_backends_agree(device, X, y, rules, trees=range(3, 5), weights=weights)


@pytest.mark.parametrize("max_features", [2, 5])
@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_sets_of_every_size(device, criterion, max_features):
    X, y, rules = many_categories(criterion, max_features, n_rows=1500)
    forest = assert_backends_agree(device, X, y, rules, trees=range(1))
    assert set(forest.set_sizes()) == {0, 1, 5, 32}


@pytest.mark.parametrize("seed", range(20))
def test_options_together(device, seed):
    rng = np.random.default_rng(seed)
    options = {option for option in OPTIONS if rng.random() < 0.6}
    X, y, rules, weights = problem_with(options, seed, list(Criterion)[seed % len(Criterion)])
    assert_backends_agree(device, X, y, rules, weights=weights)
