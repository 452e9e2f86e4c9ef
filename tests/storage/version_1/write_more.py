"""Write `more/`, with release 0.1.0 on the path: `python write_more.py`.

Its files stand for what users of that release have stored, so never run this with a later one.
"""

import contextlib
import json
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.pipeline import make_pipeline

import gpu_rf
import gpu_rf.dask
from gpu_rf.cli.commands import run
from tests.storage.version_1.write import table

ROWS = np.arange(24)
X, NUMBERS = table(), np.c_[ROWS * 7 % 24, ROWS % 5, ROWS // 3] / 2
LABELS = np.array(["yes", "no", "007"], object)[ROWS // 2 % 3]
COMMON = {"random_state": 1, "device": "cpu"}
# It has no --random-state, so only the checkpoint knows the seed.
JOB = "train rows.csv --target label --ignore day --missing ? --n-estimators 6 --max-depth 3"
JOB += " --device cpu --n-jobs 1 --quiet"

Classifier, Regressor = gpu_rf.RandomForestClassifier, gpu_rf.RandomForestRegressor
# By name: the class, its parameters, y and the weights.
CASES = {
    "two_class_gini": (Classifier, {"voting": "hard"}, ROWS % 5 > 1, None),
    "gini": (Classifier, {"max_leaf_nodes": 4, "ccp_alpha": 0.01}, LABELS, None),
    "entropy": (gpu_rf.ExtraTreesClassifier, {"criterion": "entropy"}, LABELS, None),
    "variance": (Regressor, {"oob_score": True, "max_samples": 0.5}, ROWS / 3, None),
    "poisson": (Regressor, {"criterion": "poisson"}, ROWS % 7, None),
    "weighted": (gpu_rf.QuantileForestRegressor, {}, ROWS / 3, ROWS % 4),
    "balanced": (Classifier, {"class_weight": "balanced_subsample"}, ROWS % 4 > 0, None),
    "monotonic": (Regressor, {"monotonic_cst": {"size": -1}}, ROWS % 7, None),
    "early_stopping": (
        Classifier,
        {"n_estimators": 99, "max_depth": 1, "early_stopping": True, "n_iter_no_change": 5}
        | {"tol": 1},
        LABELS,
        None,
    ),
    "changed_bags": (Regressor, {"warm_start": True}, ROWS / 3, None),
}


def fitted(name):
    kind, parameters, y, weights = CASES[name]
    model = kind(**{"n_estimators": 3, "bootstrap": True, **COMMON, **parameters})
    model.fit(X, y, weights)
    if name == "changed_bags":
        model.set_params(n_estimators=5, max_samples=9).fit(X, y)
    return model


def results(model, y, **importance_options):
    """As JSON values, with -1 for NaN."""
    found = {"predict": model.predict(X), "importances": model.feature_importances_}
    for name in ("oob_score_", "oob_curve_", "oob_prediction_", "oob_decision_function_"):
        if hasattr(model, name):
            found[name] = np.nan_to_num(getattr(model, name), nan=-1)
    if hasattr(model, "estimators_samples_"):
        found["samples"] = model.estimators_samples_[-3:]
        shuffled = gpu_rf.oob_permutation_importance(model, X, y, **importance_options)
        found["shuffled"] = shuffled.importances_mean
    if hasattr(model, "oob_quantiles"):
        found["quantiles"] = model.predict(X, [0.1, 0.9])
        found["oob_quantiles"] = np.nan_to_num(model.oob_quantiles([0.1, 0.9]), nan=-1)
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def pickled_objects():
    """What only a pickle can hold, by the name of its file."""
    classifier, regressor = fitted("gini"), Regressor(2, **COMMON).fit(NUMBERS, ROWS)
    drawn = regressor.estimators_[1]
    assert drawn.tree_.node_count  # The view now holds scikit-learn's arrays too.
    selector = gpu_rf.OOBFeatureSelector(Regressor(5, **COMMON), step=1)
    steps = gpu_rf.OOBFeatureSelector(Regressor(5, **COMMON), step=1), Regressor(2, **COMMON)
    with mock.patch("os.path.abspath", str):  # So that the table opens wherever the folder lies.
        parquet = gpu_rf.ParquetTable("./rows.parquet", ["size", "colour"])
    return {
        "selector": selector.fit(NUMBERS, ROWS),
        "pipeline": make_pipeline(*steps).fit(NUMBERS, ROWS),
        "classifier_view": classifier.estimators_[1],
        "regressor_view": drawn,
        "views": classifier.estimators_,
        "forest": classifier.forest_,
        "schema": classifier.schema_,
        "rules": fitted("poisson").rules_,
        "parquet": parquet,
        "display": gpu_rf.OOBCurveDisplay([0.5, 0.75]),
        "unfitted": Classifier(7, class_weight={"007": 2}, random_state=np.random.RandomState(0)),
        "unfitted_dask": gpu_rf.dask.ExtraTreesRegressor(7, max_depth=2),
    }


def write_folder(folder, grower):
    """`grower` is the NumPy backend's class, whose batches are the checkpoint's parts."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        X.assign(label=LABELS).to_csv("rows.csv", index=False)
        X[["size", "colour"]].to_parquet("rows.parquet", store_schema=False)
        models, objects = {name: fitted(name) for name in CASES}, pickled_objects()
        for name, model in models.items():
            model.save(f"{name}.npz")
        for name, value in {"models": models, **objects}.items():
            Path(f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=5))

        with mock.patch.object(grower, "trees_per_batch", return_value=3):
            assert run(f"{JOB} --out command_line.npz --checkpoint checkpoint".split()) == 0
        Path("checkpoint/trees-from-3.npz").unlink()

        expected = {name: results(model, CASES[name][2]) for name, model in models.items()}
        expected["command_line"] = gpu_rf.load("command_line.npz").predict(X).tolist()
        expected["selector"] = objects["selector"].transform(NUMBERS).tolist()
        expected["pipeline"] = objects["pipeline"].predict(NUMBERS).tolist()
        expected["classifier_view"] = objects["classifier_view"].predict_proba(X).tolist()
        expected["regressor_view"] = objects["regressor_view"].predict(NUMBERS).tolist()
        Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    from gpu_rf.backends.numpy.growing.grower import NumpyGrower

    write_folder(Path(__file__).resolve().with_name("more"), NumpyGrower)
