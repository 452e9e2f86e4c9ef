import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.core.criteria import Criterion
from gpu_rf.data.schema import Schema
from gpu_rf.training.draws import count_draws
from gpu_rf.training.parameters import checked_seed, growth_rules, memory_budget
from tests.estimators.support import ALL_ESTIMATORS


def rules(n_rows=100, n_features=30, n_classes=3, **parameters):
    parameters = RandomForestClassifier(**parameters).get_params()
    seed = checked_seed(parameters["random_state"])
    draws = count_draws(parameters, [], np.broadcast_to(0, n_rows), None, None)
    schema = Schema(n_features)
    return growth_rules(parameters, Criterion.GINI, seed, n_rows, schema, [n_classes], draws)


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_defaults_are_scikit_learns(estimator):
    ours, theirs = estimator().get_params(), getattr(ensemble, estimator.__name__)().get_params()
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize("max_features", ["sqrt", "log2", None, 1, 0.01, 0.3, 1.0])
@pytest.mark.parametrize("n_features", [1, 2, 15, 16, 784])
def test_feature_counts_are_scikit_learns(max_features, n_features):
    tree = DecisionTreeClassifier(max_features=max_features).fit(np.eye(2, n_features), [0, 1])
    assert rules(n_features=n_features, max_features=max_features).max_features == (
        tree.max_features_
    )


@pytest.mark.parametrize(
    ("n_features", "half", "double"), [(1, 1, 1), (3, 1, 3), (28, 2, 10), (784, 14, 56)]
)
def test_half_and_double_square_roots(n_features, half, double):
    assert rules(n_features=n_features, max_features="half_sqrt").max_features == half
    assert rules(n_features=n_features, max_features="double_sqrt").max_features == double


@pytest.mark.parametrize(
    ("parameters", "field", "expected"),
    [
        ({}, "n_draws", 100),
        ({"bootstrap": False}, "n_draws", None),
        ({"max_samples": 7}, "n_draws", 7),
        ({"max_samples": 0.259}, "n_draws", 25),
        ({"max_samples": 1e-9}, "n_draws", 1),
        ({"max_samples": 2.5}, "n_draws", 250),
        ({"min_samples_leaf": 0.021}, "min_samples_leaf", 3),
        ({"min_samples_leaf": 10**30}, "min_samples_leaf", 100),
        ({"min_samples_split": 0.051}, "min_samples_split", 6),
        ({"min_samples_split": 1e-9}, "min_samples_split", 2),
        ({"min_samples_split": 10**30}, "min_samples_split", 101),
        ({"max_depth": np.int8(3)}, "max_depth", 3),
        ({"max_depth": 10**30}, "max_depth", 100),
        ({"max_features": 99}, "max_features", 30),
        ({"random_state": 2**64 - 1}, "seed", 2**64 - 1),
        ({"n_classes": 2}, "criterion", Criterion.TWO_CLASS_GINI),
        ({"n_classes": 3}, "criterion", Criterion.GINI),
    ],
)
def test_parameters_become_rules(parameters, field, expected):
    assert getattr(rules(**parameters), field) == expected


def test_a_random_state_object_gives_a_new_seed_for_each_fit():
    state = np.random.RandomState(0)
    first, second = rules(random_state=state).seed, rules(random_state=state).seed
    assert first != second
    assert first == rules(random_state=np.random.RandomState(0)).seed


BAD_VALUES = {
    "n_estimators": [0, 1.5, None, True],
    "criterion": ["squared_error", None, ["gini"]],
    "max_depth": [0, 2.0],
    "min_samples_split": [1, 0.0, 1.5],
    "min_samples_leaf": [0, 1.0],
    "max_features": [0, 1.5, "auto", np.nan],
    "min_impurity_decrease": [-1, np.nan, np.inf, "0"],
    "min_weight_fraction_leaf": [-0.1, 0.6, None],
    "max_leaf_nodes": [1, 2.0],
    "ccp_alpha": [-1, np.nan],
    "monotonic_cst": [[2], [1, 1], 1, {"x": 1}, {0: "up"}],
    "categorical_features": [[1], [-1], ["x"], [0.0], [True, False], "all", 0],
    "missing_values": [[[1]], 1j, {"absent": 0}],
    "decimal": ["", None, "5"],
    "thousands": [".", ",,", 1],
    "date_format": ["dd/mm", 5, [None]],
    "class_weight": ["even", 1, [{0: 1}, {0: 1}], [1, 2], {0: -1}, {0: np.inf}, {0: 0, 1: 0}],
    "oob_score": ["yes"],
    "early_stopping": ["yes"],
    "n_iter_no_change": [0],
    "scoring": ["auc", len, 1],
    "tol": [-1],
    "warm_start": ["yes", None],
    "replace": ["no", 0, None],
    "bootstrap": ["no", None],
    "max_samples": [0, -0.5, np.inf, 10**6, 1e308, 10**400],
    "voting": ["majority", None],
    "random_state": [-1, 2**64, 0.5, "0"],
    "device": ["gpu", "cuda:x", None, ["cpu"]],
    "max_device_memory": [0, 0.5, "4", "4 apples", np.inf],
    "n_jobs": [0, 1.5],
    "verbose": [-1, "yes"],
}


@pytest.mark.parametrize("name", RandomForestClassifier().get_params())
def test_a_bad_value_is_refused_by_name(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=name):
            RandomForestClassifier(**{name: value}).fit([[0], [1]], [0, 1])


def test_max_samples_needs_bootstrap():
    with pytest.raises(ValueError, match="bootstrap=False"):
        rules(bootstrap=False, max_samples=0.5)


def test_draws_past_32_bits_are_refused():
    assert rules(n_rows=10**9, max_samples=2**31 - 1).n_draws == 2**31 - 1
    with pytest.raises(ValueError, match="2,147,483,647 in all"):
        rules(n_rows=10**9, max_samples=2**31)


@pytest.mark.parametrize(
    ("size", "expected"),
    [(None, None), (4096, 4096), (2e9, 2 * 10**9), ("4GiB", 2**32), ("1.5 mb", 1_500_000)],
)
def test_memory_budget_is_in_bytes(size, expected):
    assert memory_budget(size) == expected


def test_a_series_of_constraints_goes_by_its_index():
    X = pd.DataFrame({"a": [0.0, 1.0], "b": [1.0, 0.0]})
    forest = RandomForestRegressor(1, monotonic_cst=pd.Series({"b": -1, "a": 1}), device="cpu")
    assert forest.fit(X, [0, 1]).rules_.monotonic == (1, -1)


def test_n_jobs_may_be_a_narrow_integer():
    forest = RandomForestRegressor(2, n_jobs=np.int8(2), bootstrap=False, device="cpu")
    assert forest.fit([[0], [1]], [0, 1]).predict([[1]]) == 1
