"""Every way to ask a sampler about a bag gives the same bag, on the host and on a device."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_rf.backends.cuda.sampler import DeviceSampler
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.core.arrays import numbered_as_met
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import Sampler
from tests.reference.naive_forest import bag

TREES = range(5, 9)


def random_fit(seed, bootstrap=True):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(1, 200))
    n_draws = int(rng.integers(1, 3 * n_rows + 1)) if bootstrap else None
    weights = np.append(rng.integers(0, 4, n_rows - 1), 1.0) if seed % 2 else None
    return GrowthRules(seed, Criterion.VARIANCE, 0, 1, n_draws), n_rows, weights


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_each_view_of_a_bag_is_the_naive_bag(seed, bootstrap):
    rules, n_rows, weights = random_fit(seed, bootstrap)
    sampler = Sampler.of(rules, n_rows, weights)
    for tree, key, sample in zip(
        TREES, sampler.bag_keys(TREES), sampler.samples(TREES), strict=True
    ):
        expected = bag(rules, tree, n_rows, weights)
        assert sampler.row_weights(key).tolist() == [expected[row] for row in range(n_rows)]
        assert list(zip(*sampler.distinct_rows(key), strict=True)) == sorted(expected.items())
        assert sample.tolist() == sorted(expected.elements() if bootstrap else expected)
        assert sampler.bag_weight == expected.total()


@pytest.mark.parametrize("seed", range(8))
def test_both_twins_mark_the_rows_that_are_drawn(device, seed):
    sampler = Sampler.of(*random_fit(seed))
    is_drawn = np.array([sampler.row_weights(key) > 0 for key in sampler.bag_keys(TREES)])
    expected = 2 ** np.arange(len(TREES)) @ is_drawn
    marks = device.zeros(sampler.n_rows, np.uint64)
    DeviceSampler(device, LaunchShapes(), sampler).mark_bags(TREES, marks)
    assert_array_equal(device.download(marks), expected)
    assert_array_equal(sampler.mark_bags(TREES, np.uint8), expected)


def fit_with(options, seed=0):
    """The arguments of `Sampler.of`, for 120 rows in 3 classes of which one is rare."""
    rng = np.random.default_rng(seed)
    groups = numbered_as_met(rng.integers(40, size=120))
    targets = np.digitize(groups, [4, 20]).astype(np.uint16)
    rules, weights = GrowthRules(seed, Criterion.GINI, 3, 1, 30), None
    if "groups" in options:
        rules = replace(rules, n_groups=int(groups.max()) + 1)
    if "once" in options:
        rules = replace(rules, n_draws=15, with_replacement=False)
    if "classes" in options:
        draws = (2, 5, 8) if "once" in options else (25, 5, 9)
        rules = replace(rules, n_draws=sum(draws), class_draws=draws)
    if "weights" in options:
        weights = rng.random(120) ** 8 * (rng.random(120) < 0.9)
        weights[-1] = 1e9 if "giant" in options else 1
    return rules, 120, weights, groups if "groups" in options else None, targets


KINDS = [
    " ".join(filter(None, words))
    for words in product(["", "groups"], ["", "classes"], ["", "once"], ["", "weights"])
] + ["giant weights", "giant weights classes"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_bag_is_the_naive_bag_on_both_twins(device, kind):
    rules, n_rows, weights, groups, targets = fit = fit_with(kind)
    sampler, trees = Sampler.of(*fit), range(3, 11)
    in_bag = np.zeros(n_rows, np.uint64)
    for bit, (key, sample) in enumerate(
        zip(sampler.bag_keys(trees), sampler.samples(trees), strict=True)
    ):
        expected = bag(rules, trees[bit], n_rows, weights, groups, targets)
        assert sampler.row_weights(key).tolist() == [expected[row] for row in range(n_rows)]
        assert list(zip(*sampler.distinct_rows(key), strict=True)) == sorted(expected.items())
        assert set(sample) == set(expected)
        assert sampler.bag_weight in (None, expected.total())
        assert weights is None or weights[sample].all()
        if groups is None:
            by_class = tuple(np.bincount(targets[sample], minlength=3))
            assert (sum(by_class), by_class) == (rules.n_draws, rules.class_draws or by_class)
        assert rules.with_replacement or len(sample) == len(expected)
        in_bag[sample] |= 1 << bit
    marks = device.zeros(n_rows, np.uint64)
    DeviceSampler(device, LaunchShapes(), sampler).mark_bags(trees, marks)
    assert_array_equal(device.download(marks), in_bag)
    assert_array_equal(sampler.mark_bags(trees, np.uint8), in_bag)


def draws_of(weights, n_trees=400, **rules):
    """(trees, rows), with as many draws as there are rows."""
    rules = GrowthRules(0, Criterion.VARIANCE, 0, 1, **{"n_draws": len(weights)} | rules)
    sampler = Sampler.of(rules, len(weights), np.asarray(weights, np.float64))
    return np.array([sampler.row_weights(key) for key in sampler.bag_keys(range(n_trees))])


def test_heavy_rows_are_left_out_of_a_quarter_of_the_trees_and_keep_their_weight():
    kinds = np.array([0.2, 1, 1.7, 3, 12])
    kind = np.arange(5).repeat([700, 100, 100, 100, 25])
    draws, expected = draws_of(kinds[kind]), kinds / kinds[kind].mean()
    for own in range(5):
        assert draws[:, kind == own].mean() == pytest.approx(expected[own], rel=0.02)
        share = max(0.25, np.exp(-expected[own]))
        assert (draws[:, kind == own] == 0).mean() == pytest.approx(share, abs=0.012)


def test_mild_weights_and_equal_ones_draw_as_if_no_row_could_rest():
    mild = np.linspace(0.65, 1.35, 200)
    assert_array_equal(draws_of(mild, 9), draws_of(mild, 9, rests_heavy_rows=False))
    equal = draws_of([0, 0, *[3] * 200], 9, n_draws=200)
    assert_array_equal(equal[:, 2:], draws_of(np.ones(200), 9))


def test_where_a_row_with_nearly_all_the_weight_rests_the_others_draw_by_theirs():
    draws = draws_of([1e6] + [1] * 50 + [3] * 50, 100)
    is_resting = draws[:, 0] == 0
    assert (draws.sum(axis=1) == 101).all() and 12 < is_resting.sum() < 38
    assert draws[is_resting, 51:].sum() / draws[is_resting].sum() == pytest.approx(0.75, abs=0.04)


def test_no_bag_is_empty_and_none_has_a_row_of_weight_zero():
    for weights in [0, 1, 0], [0, 1, 1e-300], [0, 5, 1]:
        draws = draws_of(weights, 60, n_draws=2)
        assert (draws.sum(axis=1) == 2).all() and not draws[:, 0].any()


def test_without_replacement_rows_and_pairs_of_rows_are_drawn_evenly():
    draws = draws_of(np.ones(30), 1000, n_draws=19, with_replacement=False).astype(float)
    together = draws.T @ draws / len(draws)
    assert_allclose(np.diag(together), 19 / 30, atol=0.055)
    assert_allclose(together[np.triu_indices(30, 1)], 19 * 18 / (30 * 29), atol=0.065)


@pytest.mark.parametrize("kind", ["groups weights", "once weights", "groups classes weights"])
def test_weights_that_are_no_chances_fit_every_tree_and_keep_their_ratios(kind):
    rules, n_rows, _, groups, targets = fit_with(kind)
    weights = 1 + np.random.default_rng(0).random(n_rows)
    sampler = Sampler.of(rules, n_rows, weights, groups, targets)
    assert_allclose(
        sampler.fixed_weights / sampler.fixed_weights.max(), weights / weights.max(), 1e-4
    )
    for key in sampler.bag_keys(range(50)):
        assert sampler.row_weights(key).sum(dtype=np.int64) < 2**31


def test_a_sampler_is_not_made_without_the_groups_or_classes_of_its_rules():
    for kind in "groups", "classes":
        with pytest.raises(ValueError, match="needs the groups and classes"):
            Sampler.of(*fit_with(kind)[:2])
    with pytest.raises(ValueError, match="not the ones that the bags were drawn from"):
        Sampler.of(*fit_with("classes once")[:4], np.zeros(120, np.uint16))
