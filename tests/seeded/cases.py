"""Seeded fits across the options, and a hash of each result.

`python -m tests.seeded.cases` rewrites hashes.json. Do that only for a change that is meant to
alter seeded results, and say so in the changelog.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
from scipy import sparse

import gpu_rf
from gpu_rf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    QuantileForestRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

HASHES = Path(__file__).with_name("hashes.json")
N_ROWS = 400


def _table():
    """Made by exact arithmetic from PCG64's raw bits, so that it is the same everywhere."""
    uniform = (np.random.PCG64(0).random_raw((N_ROWS, 8)) >> 44) / 2**20
    X = uniform[:, :6].copy()
    X[:, 3], X[:, 4] = np.floor(9 * X[:, 3]), X[:, 4] > 0.8
    signal = X[:, 0] + 2 * X[:, 1] * X[:, 2] + X[:, 3] % 2 + uniform[:, 6] / 2
    X[uniform[:, 7] < 0.1, 1] = np.nan
    return X.astype(np.float32), signal


X, VALUES = _table()
LABELS, FLAGS, COUNTS = np.digitize(VALUES, [1.2, 2.4]), VALUES > 1.7, np.floor(3 * VALUES)
WEIGHTS = np.arange(N_ROWS) % 5 / 2
GROUPS = np.arange(N_ROWS) % 37 * 3 + LABELS


def case(kind, y, X=X, weights=None, groups=None, **parameters):
    return kind, {"n_estimators": 4, "random_state": 7, **parameters}, X, y, weights, groups


CLASSIFIER, REGRESSOR = RandomForestClassifier, RandomForestRegressor
CASES = {
    "two classes": case(CLASSIFIER, FLAGS, oob_score=True),
    "three classes": case(CLASSIFIER, LABELS, oob_score=True, voting="confidence"),
    "entropy": case(CLASSIFIER, LABELS, criterion="entropy", min_samples_leaf=3),
    "regression": case(REGRESSOR, VALUES, X.astype(np.float64) / 3, oob_score=True),
    "Poisson": case(REGRESSOR, COUNTS, criterion="poisson", max_features=0.5),
    "extra trees": case(ExtraTreesClassifier, LABELS),
    "extra trees for regression": case(ExtraTreesRegressor, VALUES, bootstrap=True),
    "class outputs": case(CLASSIFIER, np.c_[LABELS, FLAGS], oob_score=True),
    "regression outputs": case(REGRESSOR, np.c_[VALUES, COUNTS], oob_score=True),
    "categories": case(CLASSIFIER, LABELS, categorical_features=[3], oob_score=True),
    "categories in regression": case(REGRESSOR, VALUES, categorical_features=[3]),
    "sparse": case(CLASSIFIER, LABELS, sparse.csr_array(X * (X > 0.7))),
    "weighted draws": case(CLASSIFIER, LABELS, weights=WEIGHTS, oob_score=True),
    "fixed weights": case(REGRESSOR, VALUES, weights=WEIGHTS, bootstrap=False),
    "class weights": case(CLASSIFIER, LABELS, class_weight="balanced"),
    "balanced bags": case(CLASSIFIER, LABELS, class_weight="balanced_subsample"),
    "few draws": case(REGRESSOR, VALUES, max_samples=0.3, oob_score=True),
    "many draws": case(CLASSIFIER, FLAGS, max_samples=2.5),
    "heavy rows": case(REGRESSOR, VALUES, weights=WEIGHTS**9, oob_score=True),
    "draws by class": case(CLASSIFIER, LABELS, max_samples={0: 300, 1: 50, 2: 0.5}, oob_score=True),
    "no replacement": case(REGRESSOR, VALUES, weights=WEIGHTS, replace=False, oob_score=True),
    "groups": case(QuantileForestRegressor, VALUES, weights=WEIGHTS, groups=GROUPS, oob_score=True),
    "groups by class": case(
        CLASSIFIER, LABELS, groups=GROUPS, replace=False, max_samples={0: 9, 1: 9, 2: 9}
    ),
    "limits": case(CLASSIFIER, LABELS, max_depth=5, min_samples_split=9, max_features=None),
    "least gain": case(
        REGRESSOR, VALUES, min_impurity_decrease=1e-3, min_weight_fraction_leaf=0.02
    ),
    "best first": case(CLASSIFIER, LABELS, max_leaf_nodes=12, oob_score=True),
    "cost-complexity": case(REGRESSOR, VALUES, ccp_alpha=1e-3),
    "monotonic": case(REGRESSOR, VALUES, monotonic_cst=[1, 0, 1, 0, 0, 0], oob_score=True),
    "early stopping": case(
        CLASSIFIER, FLAGS, n_estimators=200, max_depth=2, early_stopping=True, n_iter_no_change=7
    ),
    "quantiles": case(QuantileForestRegressor, VALUES, weights=WEIGHTS, min_samples_leaf=5),
}


def results(name, device):
    kind, parameters, X, y, weights, groups = CASES[name]
    forest = kind(device=device, **parameters).fit(X, y, weights, sample_group=groups)
    found = {
        "trees": list(forest.forest_.arrays().values()),
        "bags": [*forest.estimators_samples_, str(forest.fingerprint_)],
        "predictions": [forest.predict(X), forest.predict_trees(X)],
        "SHAP": [*gpu_rf.shap_values(forest, X[:20])],
        "proximities": [gpu_rf.proximities(forest, X).toarray()],
    }
    if kind is QuantileForestRegressor:
        found["quantiles"] = [forest.predict(X, [0.1, 0.5]), forest.oob_quantiles([0.1, 0.5])]
    if forest.oob_score or forest.early_stopping:
        by_row = getattr(forest, "oob_prediction_", getattr(forest, "oob_decision_function_", 0))
        found["out of bag"] = [forest.oob_curve_, by_row]
    if forest.oob_score:
        selector = gpu_rf.OOBFeatureSelector(forest, step=3).fit(X, y, weights, sample_group=groups)
        found["selection"] = [selector.ranking_, selector.oob_errors_]
        found["importance"] = [gpu_rf.oob_permutation_importance(forest, X, y).importances]
        found["interactions"] = [gpu_rf.interaction_strength(forest, X, y)]
    forest.set_params(warm_start=True, n_estimators=forest.n_estimators_ + 2).fit(
        X, y, weights, sample_group=groups
    )
    found["warm start"] = list(forest.forest_.arrays().values())
    return found


def hashes(name, device):
    return {result: _hash(arrays) for result, arrays in results(name, device).items()}


def _hash(arrays):
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        if array.dtype.kind == "f":  # NaN has many spellings.
            array = np.where(np.isnan(array), array.dtype.type(np.nan), array)
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:12]


if __name__ == "__main__":
    HASHES.write_text(json.dumps({name: hashes(name, "cpu") for name in CASES}, indent=2) + "\n")
