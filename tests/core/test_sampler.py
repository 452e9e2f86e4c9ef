"""Every way to ask a sampler about a bag gives the same bag, on the host and on a device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda.sampler import DeviceSampler
from gpu_rf.backends.cuda.shapes import LaunchShapes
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
