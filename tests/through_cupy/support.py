import numpy as np

import gpu_rf
from gpu_rf.backends.selection import to_host
from tests.estimators.support import OnlyDlpack


class Tensor(OnlyDlpack):
    """One that also has an array namespace, so that results come back in its type."""

    def __array_namespace__(self):
        return self

    from_dlpack = classmethod(lambda cls, array: cls(array))


def small(kind=gpu_rf.RandomForestClassifier, n_estimators=3, **parameters):
    return kind(n_estimators, **{"max_depth": 4, "random_state": 0, **parameters})


def _quantiles(X, y, device):
    forest = small(gpu_rf.QuantileForestRegressor, device=device).fit(X, y)
    return [forest.predict(X, [0.1, 0.9]), forest.oob_quantiles(0.5)]


def _selection(X, y, device):
    selector = gpu_rf.OOBFeatureSelector(small(device=device), step=2).fit(X, y)
    return [selector.ranking_, selector.transform(X)]


def _weights_and_categories(X, y, device):
    forest = small(device=device, oob_score=True, categorical_features=[4])
    forest.fit(X, y, np.arange(300) % 3)
    return [forest.oob_decision_function_, forest.predict_log_proba(X)]


def _markers(X, y, device):
    forest = small(device=device, missing_values={4: 1}).fit(X, y)
    return [forest.forest_.threshold, forest.predict_proba(X)]


def _predictions(X, y, device):
    forest = small(device=device).fit(X, y)
    paths = forest.decision_path(X)[0].indices
    return [forest.predict(X), forest.apply(X), forest.predict_trees(X), forest.score(X, y), paths]


def _of_a_forest(analyse):
    return lambda X, y, device: [analyse(small(device=device).fit(X, y), X, y)]


# Everything that a user can have a GPU do. Each takes X, y and `device`, and gives a list.
USES = {
    "predictions": _predictions,
    "weights and categories": _weights_and_categories,
    "markers": _markers,
    "quantiles": _quantiles,
    "selection": _selection,
    "SHAP": _of_a_forest(lambda forest, X, y: gpu_rf.shap_values(forest, X).values),
    "proximities": _of_a_forest(lambda forest, X, y: gpu_rf.proximities(forest, X).toarray()),
    "importance": _of_a_forest(lambda *args: gpu_rf.oob_permutation_importance(*args).importances),
    "interactions": _of_a_forest(gpu_rf.interaction_strength),
}


def assert_as_on_the_cpu(use, found, X, y):
    np.testing.assert_equal(list(map(to_host, found)), USES[use](X, y, "cpu"))
