"""A model file has nothing for each training row, and what needs the rows works or says why not."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpu_rf
from gpu_rf import QuantileForestRegressor, RandomForestClassifier, RandomForestRegressor
from gpu_rf.io.archive import read_archive
from tests.estimators.conftest import backend
from tests.estimators.support import assert_same_trees

__all__ = ["backend"]

RNG = np.random.default_rng(0)
N_ROWS = 101
X = RNG.normal(size=(N_ROWS, 3)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 2]
LABELS, WEIGHTS = np.digitize(Y, [-1, 0.5]), RNG.integers(4, size=N_ROWS) * RNG.random(N_ROWS)
# By name: the class, its parameters, y and the weights.
CASES = {
    "sample_weight": (RandomForestRegressor, {}, Y, WEIGHTS),
    "class_weight": (RandomForestClassifier, {"class_weight": "balanced"}, LABELS, None),
    "both": (RandomForestClassifier, {"class_weight": {0: 3, 1: 1, 2: 2}}, LABELS, WEIGHTS),
    "by bag": (RandomForestClassifier, {"class_weight": "balanced_subsample"}, LABELS, WEIGHTS),
    "neither": (RandomForestClassifier, {}, np.c_[LABELS, Y > 0], None),
    "quantiles": (QuantileForestRegressor, {}, Y, WEIGHTS),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def fitted(name, **more):
    kind, parameters, y, weights = CASES[name]
    parameters = {"max_depth": 3, "oob_score": True, "device": "cpu"} | parameters | more
    return kind(4, random_state=0, **parameters).fit(X, y, weights)


def reloaded(model, path, **options):
    model.save(path, **options)
    return gpu_rf.load(path)


def stored(path):
    with path.open("rb") as file:
        return read_archive(file)


def by_row(path):
    return {name for name, array in stored(path)[1].items() if N_ROWS in array.shape}


@pytest.mark.parametrize("name", CASES)
def test_only_keep_rows_stores_anything_for_each_row(name, path):
    model = fitted(name)
    before = pickle.dumps(model)
    loaded = reloaded(model, path)
    assert not by_row(path) and pickle.dumps(model) == before
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.oob_curve_, model.oob_curve_)

    first = path.read_bytes()
    for again in loaded, pickle.loads(pickle.dumps(loaded)), reloaded(model, path, keep_rows=True):
        again.save(path)
        assert path.read_bytes() == first
    model.save(path, keep_rows=True)
    assert by_row(path)


def test_a_file_does_not_grow_with_the_rows(path):
    rng, sizes = np.random.default_rng(0), []
    for n_rows in 300, 3000:
        rows = rng.normal(size=(n_rows, 2))
        model = RandomForestClassifier(2, max_depth=1, class_weight="balanced", oob_score=True)
        model.set_params(device="cpu").fit(rows, rows[:, 0] > 1, rng.random(n_rows)).save(path)
        document, arrays = stored(path)
        sizes.append(len(str(document)) + sum(array.nbytes for array in arrays.values()))
    assert sizes[1] < sizes[0] + 100


def test_keep_rows_is_a_flag(path):
    with pytest.raises(ValueError, match="keep_rows must be True or False"):
        fitted("neither").save(path, keep_rows="no")


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("class_weight", "estimators_samples_"),
        ("class_weight", "row_weights_"),
        ("neither", "oob_decision_function_"),
        ("sample_weight", "oob_prediction_"),
        ("quantiles", "leaves_"),
        ("quantiles", "targets_"),
    ],
)
def test_what_was_left_out_says_how_to_keep_it(name, attribute, path):
    model = fitted(name)
    with pytest.raises(AttributeError, match="keep_rows=True"):
        getattr(reloaded(model, path), attribute)
    kept = reloaded(model, path, keep_rows=True)
    np.testing.assert_equal(getattr(kept, attribute), getattr(model, attribute))


def test_bags_without_weights_are_drawn_again(path):
    model = fitted("neither")
    assert_array_equal(reloaded(model, path).estimators_samples_, model.estimators_samples_)


@pytest.mark.parametrize("name", CASES)
def test_the_analyses_take_the_weights_again(name, path, backend):
    model, (*_, y, weights) = fitted(name), CASES[name]
    loaded = reloaded(model, path).set_params(device="cpu" if backend.kind == "cpu" else "cuda")
    importances = gpu_rf.oob_permutation_importance(model, X, y).importances
    strengths = gpu_rf.interaction_strength(model, X, y)
    for forest in loaded, model:
        found = gpu_rf.oob_permutation_importance(forest, X, y, sample_weight=weights)
        assert_array_equal(found.importances, importances)
    assert_array_equal(gpu_rf.interaction_strength(loaded, X, y, sample_weight=weights), strengths)


def test_the_displays_take_the_weights_again(path):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    model = fitted("sample_weight")
    loaded, given = reloaded(model, path), {"sample_weight": WEIGHTS, "ax": ax}
    bars = gpu_rf.OOBImportanceDisplay.from_estimator(loaded, X, Y, **given).importances_mean
    assert_array_equal(bars, gpu_rf.oob_permutation_importance(model, X, Y).importances_mean)
    strengths = gpu_rf.InteractionDisplay.from_estimator(loaded, X, Y, **given).strengths
    assert_array_equal(strengths, gpu_rf.interaction_strength(model, X, Y))


@pytest.mark.parametrize("tool", [gpu_rf.oob_permutation_importance, gpu_rf.interaction_strength])
@pytest.mark.parametrize(
    ("name", "keep_rows", "weights", "fault"),
    [
        ("sample_weight", False, None, "weights are missing.*sample_weight"),
        ("both", False, None, "weights are missing.*class_weight"),
        ("sample_weight", False, WEIGHTS[::-1], "not the weights"),
        ("sample_weight", True, WEIGHTS[::-1], "not the weights"),
        ("class_weight", False, WEIGHTS, "not the weights"),
        ("neither", False, WEIGHTS, "fitted without weights"),
    ],
)
def test_other_weights_are_refused(tool, name, keep_rows, weights, fault, path):
    loaded = reloaded(fitted(name), path, keep_rows=keep_rows)
    with pytest.raises(ValueError, match=fault):
        tool(loaded, X, CASES[name][2], sample_weight=weights)


def test_the_right_weights_do_not_excuse_other_data(path):
    loaded = reloaded(fitted("sample_weight"), path)
    with pytest.raises(ValueError, match="X or y is not what"):
        gpu_rf.oob_permutation_importance(loaded, X, -Y, sample_weight=WEIGHTS)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_a_warm_start_with_the_same_weights_is_the_whole_fit(name, bootstrap, path):
    *_, y, weights = CASES[name]
    loaded = reloaded(fitted(name, bootstrap=bootstrap, oob_score=bootstrap), path)
    whole = clone(loaded.set_params(n_estimators=6, warm_start=True)).fit(X, y, weights)
    loaded.fit(X, y, weights)
    assert_same_trees(loaded, whole)
    assert vars(loaded).keys() == vars(whole).keys()
    np.testing.assert_equal(loaded.estimators_samples_, whole.estimators_samples_)
    assert vars(loaded).get("oob_score_") == vars(whole).get("oob_score_")


@pytest.mark.parametrize("weights", [None, WEIGHTS[::-1]])
def test_a_warm_start_with_other_weights_has_other_bags(weights, path):
    loaded = reloaded(fitted("sample_weight"), path).set_params(n_estimators=6, warm_start=True)
    with pytest.raises(ValueError, match="The weights differ: pass the first fit's sample_weight"):
        loaded.fit(X, Y, weights)
    loaded.set_params(oob_score=False).fit(X, Y, weights)
    assert (loaded.same_bags_, loaded.fingerprint_) == (False, None)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("y", [Y, np.c_[Y.round(), -Y]], ids=["one", "two outputs"])
def test_a_quantile_forest_keeps_only_the_targets_that_count_and_not_their_order(
    y, weights, path, backend
):
    model = backend.forest(QuantileForestRegressor, 4, max_depth=3).fit(X, y, weights)
    loaded, asked = reloaded(model, path), [0, 0.1, 0.5, 0.9, 1]
    assert_array_equal(loaded.predict(X, asked), model.predict(X, asked), strict=True)
    counted = y if weights is None else y[weights > 0]
    assert stored(path)[1]["fitted.ranked_rows.targets"].tolist() == sorted(counted.tolist())
    with pytest.raises(ValueError, match="keep_rows=True"):
        loaded.oob_quantiles(0.5)
