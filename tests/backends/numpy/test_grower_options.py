"""The options of docs/algorithm-options.md against the naive forest, alone and together."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.backends.numpy.encoding.binning import encode
from gpu_rf.backends.numpy.growing import grower, search
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.training.growth import grow_batch, grow_forest
from tests.backends.numpy.test_grower import assert_naive_by_every_search, random_problem
from tests.reference.naive_forest import PLACE_OF, assert_same_forest, naive_forest

OPTIONS = ("weights", "balance", "categories", "outputs", "random", "monotonic")


def problem_with(options, seed, criterion):
    """Codes, targets, rules and weights."""
    X, y, rules = random_problem(seed, Criterion.VARIANCE if criterion.is_regression else criterion)
    rng, n_rows, weights = np.random.default_rng(seed), len(X), None
    rules = replace(rules, criterion=criterion, random_thresholds="random" in options)
    if "sparse" in options:
        y, n_rows = y[:90], min(n_rows, 90)
        X = rng.integers(1, 9, (n_rows, 30)) * (rng.random((n_rows, 30)) < 0.1 * rng.random(30))
        X = np.where(
            X == 8, np.nan, X * np.where(np.arange(30) % 2, 1, rng.choice([-1, 1], X.shape))
        )
        X[:, ::7] = np.where(X[:, ::7] == 0, np.nan, X[:, ::7])
        rules = replace(rules, max_features=6, n_draws=n_rows, max_depth=4)
    if criterion == Criterion.POISSON:
        y = np.abs(y) if "sparse" in options else np.maximum(y, 0)
    if "weights" in options:
        weights = rng.lognormal(sigma=2, size=n_rows) * (np.arange(n_rows) % 7 < 6)
        rules = replace(rules, min_weight_fraction_leaf=rng.choice([0, 0.02]))
        if n_rows < 120 and seed % 4:
            rules = replace(rules, n_draws=None)
    if "categories" in options:
        order = y.argsort().argsort()
        few = np.where(rng.random(n_rows) < 0.1, np.nan, (order * 4 // n_rows * 3) % 7)
        X = np.column_stack([few, X, order // 2 * 7 % 401, np.full(n_rows, np.nan)])
        last = X.shape[1] - 1
        rules = replace(rules, categorical=((0, 9), (last - 1, 401), (last, 2)))
    if "outputs" in options:
        y = np.column_stack([y, y > y.mean(), 0 * y, rng.integers(3, size=n_rows)]).astype(y.dtype)
        rules = replace(
            rules,
            n_outputs=4,
            criterion=Criterion.GINI if criterion is Criterion.TWO_CLASS_GINI else criterion,
        )
        if not rules.is_regression:
            classes = (rules.n_classes, 2, 1, 3)
            rules = replace(rules, n_classes=sum(classes), output_classes=classes)
    elif "monotonic" in options:
        if not rules.is_regression:
            y, rules = y * 2 // rules.n_classes, replace(rules, n_classes=2)
        trends = rng.choice([-1, 0, 1, 1], X.shape[1])
        trends[[feature for feature, _ in rules.categorical]] = 0
        rules = replace(rules, monotonic=tuple(trends.tolist()))
    if "balance" in options and not rules.is_regression:
        rules = replace(rules, n_draws=rules.n_draws or n_rows, balance_bags=True)
    return encode(X, 1), y, rules, weights


def many_categories(criterion, max_features, n_rows):
    """X, targets and rules. The effects of 2 to 256 levels flip with a number."""
    rng, all_levels = np.random.default_rng(0), (2, 3, 33, 256)
    X = np.column_stack([rng.permutation(n_rows) % n for n in (*all_levels, 50)]).astype(np.float32)
    effects = sum(rng.normal(size=n)[X[:, i].astype(int)] for i, n in enumerate(all_levels))
    y = effects * np.sign(X[:, -1] - 20)
    X[rng.random(n_rows) < 0.1, 2] = np.nan
    n_classes = 0 if criterion.is_regression else 3
    rules = GrowthRules(
        0, criterion, n_classes, max_features, n_rows, max_depth=7, measured_rows=120,
        categorical=tuple(enumerate(all_levels)),
    )  # fmt: skip
    return X, np.digitize(y, [-1, 1]).astype(np.uint16) if n_classes else y, rules


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_sets_of_every_size(criterion, monkeypatch):
    X, y, rules = many_categories(criterion, 2, n_rows=400)
    assert_naive_by_every_search(monkeypatch, encode(X, 1), y, rules, range(1))


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("criterion", Criterion, ids=lambda criterion: criterion.name)
def test_each_option(criterion, option, monkeypatch):
    codes, y, rules, weights = problem_with(
        {option}, OPTIONS.index(option) + PLACE_OF[criterion], criterion
    )
    assert_naive_by_every_search(monkeypatch, codes, y, rules, range(3, 5), weights)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("criterion", Criterion, ids=lambda criterion: criterion.name)
def test_each_option_on_sparse_columns(criterion, option, monkeypatch):
    listed, read_lists = [], search.listed_segments

    def noting(*args):
        for segments in read_lists(*args):
            listed.append(segments.codes[:, -1].copy())
            yield segments

    monkeypatch.setattr(search, "listed_segments", noting)
    seed = 2 * OPTIONS.index(option) + 1
    codes, y, rules, weights = problem_with({option, "sparse"}, seed, criterion)
    assert_naive_by_every_search(monkeypatch, codes, y, rules, range(2), weights)
    assert {bool(usual) for usual in np.concatenate(listed)} == {False, True}


@pytest.mark.parametrize("seed", range(30))
def test_options_together(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    options = {option for option in OPTIONS if rng.random() < 0.6}
    codes, y, rules, weights = problem_with(options, seed, list(Criterion)[seed % len(Criterion)])
    assert_naive_by_every_search(monkeypatch, codes, y, rules, range(2), weights)


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_batch_size_and_threads_change_nothing(criterion, monkeypatch):
    codes, y, rules, weights = problem_with(set(OPTIONS), 3, criterion)
    together = grow_batch(NumpyGrower(codes, y, rules, 1, weights), range(5))
    monkeypatch.setattr(grower, "BATCH_ROWS", 1)
    monkeypatch.setattr(grower, "LEAST_BATCH_ROWS", 1)
    assert_same_forest(grow_forest(NumpyGrower(codes, y, rules, 2, weights), range(5)), together)


@pytest.mark.parametrize("criterion", [Criterion.VARIANCE, Criterion.POISSON])
@pytest.mark.parametrize("scale", [5e-324, 1e-300, 1e139])
def test_outputs_of_extreme_and_unequal_scales(scale, criterion):
    rng = np.random.default_rng(0)
    codes, y = encode(rng.random((40, 2)), 1), rng.integers(0, 4, (40, 2)) * [scale, 1e-290]
    rules = GrowthRules(4, criterion, 0, 2, 40, n_outputs=2)
    forest = grow_batch(NumpyGrower(codes, y, rules, 1), range(2))
    assert_same_forest(forest, naive_forest(codes, y, rules, range(2)))
