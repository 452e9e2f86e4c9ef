"""The stages on codes that small fits do not reach: sampled, 16-bit, and under wide nodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_rf import RandomForestRegressor, interaction_strength, oob_permutation_importance
from gpu_rf.backends.cuda.codes import ResidentCodes
from gpu_rf.backends.cuda.encoding import binning as cuda_binning
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyCodes
from gpu_rf.backends.numpy.encoding import binning
from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import Sampler
from gpu_rf.core.values import CodeLimits
from gpu_rf.training.growth import grow_forest


@pytest.mark.parametrize(("dtype", "max_codes", "node_bits"), [("f4", 300, 0), ("f8", 40, 30)])
def test_codes_route_as_values_do_on_both_backends(device, dtype, max_codes, node_bits):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(500, 3)).astype(dtype)
    y = np.log(X).prod(axis=1).astype(float)
    X[:, 1], X[X[:, 2] > 2, 2] = X[:, 1].round(), np.nan
    rules, limits = GrowthRules(5, Criterion.VARIANCE, 0, 2, 400), CodeLimits(max_codes, 4)
    shapes = LaunchShapes(compact_node_bits=node_bits, spread_sums=50, resident_threads=32)
    cpu_codes = NumpyCodes(binning.encode(X, 1, _limits=limits), 1)
    gpu_codes = ResidentCodes(
        device, shapes, cuda_binning.encode(device, shapes, X, _limits=limits)
    )
    forest = grow_forest(cpu_codes.grower(y, rules), range(3, 7))

    def results(codes):
        held_out = HeldOut(codes, y, None, rules)
        tally, groups = codes.tally(held_out, "soft"), Groups.alone(np.arange(3), 3)
        shuffler = codes.shuffler(held_out, groups, Loss.SQUARED_ERROR, held_out.row_values)
        parts = [codes.select_features(np.array(kept)) for kept in ([0, 2], [1])]
        return [
            *(tally.add(forest, 3), tally.predictions()[:, 0]),
            *shuffler.shuffle_groups(forest, 3),
            *shuffler.shuffle_pairs(forest, 3),
            *(own.fingerprint() for own in [codes, *parts]),
        ]

    expected = results(cpu_codes)
    for found, wanted in zip(results(gpu_codes), expected, strict=True):
        assert_array_equal(found, wanted)
    assert expected[-2] == NumpyCodes(binning.encode(X[:, ::2], 1, _limits=limits), 1).fingerprint()
    means = np.ma.array(NumpyPredictor(forest, 1).predict_trees(X))
    for tree, bag in enumerate(Sampler.of(rules, 500).samples(range(3, 7))):
        means[bag, tree] = np.ma.masked
    assert_allclose(expected[1], means.mean(axis=1).filled(np.nan), atol=1e-12)


@pytest.mark.parametrize("budget", [100_000, 400_000])
def test_a_memory_budget_changes_no_bit(emulated_cuda, budget):
    X = np.random.default_rng(0).normal(size=(600, 4)).astype("f4")
    y = X[:, 0] * X[:, 1]

    def results(**placement):
        model = RandomForestRegressor(8, max_depth=5, oob_score=True, random_state=0, **placement)
        importances = oob_permutation_importance(model.fit(X, y), X, y).importances
        return model.oob_curve_, importances, interaction_strength(model, X, y)

    budgeted = results(device="cuda", max_device_memory=budget)
    for found, wanted in zip(budgeted, results(device="cpu"), strict=True):
        assert_array_equal(found, wanted)
