"""Estimators that users derive from ours."""

import numpy as np
from sklearn.base import ClassifierMixin

from gpu_rf import RandomForestClassifier, RandomForestRegressor, oob_permutation_importance
from tests.estimators.support import assert_same_trees

SEEDED = {"n_estimators": 3, "random_state": 0, "device": "cpu"}


class Logging(RandomForestRegressor):
    def fit(self, X, y):
        super().fit(X, y)
        self.sizes_ = [*getattr(self, "sizes_", []), len(self)]
        return self


class Ordinal(ClassifierMixin, RandomForestRegressor):
    """A classifier to scikit-learn, made of regression trees."""

    def fit(self, X, y):
        super().fit(X, y)
        self.classes_ = np.unique(y)
        return self


class Balanced(RandomForestClassifier):
    def __init__(self, n_estimators, random_state, device):
        super().__init__(
            n_estimators, random_state=random_state, device=device, class_weight="balanced"
        )


def test_only_a_warm_start_keeps_a_subclasss_attributes_and_none_keeps_stale_scores(data):
    forest = Logging(**SEEDED, warm_start=True, oob_score=True).fit(*data)
    assert forest.set_params(n_estimators=4, oob_score=False).fit(*data).sizes_ == [3, 4]
    assert not [name for name in vars(forest) if name.startswith("oob_") and name.endswith("_")]
    assert forest.set_params(warm_start=False).fit(*data).sizes_ == [4]


def test_the_trees_decide_the_task_and_not_the_tags_or_classes(data):
    found, expected = Ordinal(**SEEDED).fit(*data), RandomForestRegressor(**SEEDED).fit(*data)
    assert_same_trees(found, expected)
    assert found[0].to_text() == expected[0].to_text()
    np.testing.assert_array_equal(
        *(oob_permutation_importance(forest, *data).importances for forest in (found, expected))
    )


def test_a_subclass_may_fix_parameters(data):
    expected = RandomForestClassifier(**SEEDED, class_weight="balanced").fit(*data)
    assert_same_trees(Balanced(**SEEDED).fit(*data), expected)
