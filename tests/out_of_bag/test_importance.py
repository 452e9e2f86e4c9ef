import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpu_rf import RandomForestClassifier, RandomForestRegressor, oob_permutation_importance
from gpu_rf.analysis import importance
from gpu_rf.backends.numpy.out_of_bag import held_out, shuffling
from tests.estimators.conftest import Backend
from tests.out_of_bag.problems import KINDS, N_FEATURES, OPTIONS, halved_squared_errors, problem

CPU = Backend("cpu")


def choices(case):
    """Groups and a scoring."""
    return [(None, None), ([[3, 0], [2]], None)] + [(None, "accuracy")] * (not case.is_regression)


def naive_importances(case, groups, scoring):
    def error(tree, *shuffled):
        X, y = case.shuffled(tree, *shuffled)
        if not (case.is_regression or scoring):
            return np.mean(
                halved_squared_errors(case, case.predictor(tree).predict_proba(X, "soft"), y)
            )
        found = case.tree_predictions(tree, X)
        return np.mean((found - y) ** 2 if case.is_regression else found != y)

    trees = range(case.model.n_estimators_)
    return np.array([[error(tree, group) - error(tree) for tree in trees] for group in groups])


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_importance_equals_a_naive_one_tree_by_tree(kind, option):
    case = problem(CPU, kind, option)
    model = case.fit()
    for groups, scoring in choices(case):
        result = oob_permutation_importance(model, case.X, case.y, groups=groups, scoring=scoring)
        expected = naive_importances(
            case, groups or [[column] for column in range(N_FEATURES)], scoring
        )
        slack = 1e-7 * np.abs(expected).max()
        assert_allclose(result.importances, expected, rtol=0, atol=slack)
        assert_allclose(result.importances_mean, expected.mean(axis=1), rtol=0, atol=slack)
        assert_allclose(result.importances_std, expected.std(axis=1), rtol=0, atol=slack)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_both_backends_agree(cuda, kind, option):
    case = problem(CPU, kind, option)
    model = case.fit()
    for groups, scoring in choices(case):
        on_cpu, on_gpu = (
            oob_permutation_importance(
                model.set_params(device=device), case.X, case.y, groups=groups, scoring=scoring
            )
            for device in ("cpu", "cuda")
        )
        assert_array_equal(on_gpu.importances, on_cpu.importances)


def test_batches_and_threads_change_no_bit(backend, monkeypatch):
    case = problem(CPU, "values", n_trees=70)
    expected = oob_permutation_importance(case.fit(), case.X, case.y).importances
    model = pickle.loads(pickle.dumps(case.model))
    model.set_params(n_jobs=3, device="cpu" if backend.kind == "cpu" else "cuda")
    for module in (held_out, shuffling):
        monkeypatch.setattr(module, "WALKERS", 100)
    for sums_at_once in (45, 10**6):
        monkeypatch.setattr(importance, "SUMS_AT_ONCE", sums_at_once)
        assert_array_equal(oob_permutation_importance(model, case.X, case.y).importances, expected)


def test_an_id_and_noise_matter_less_than_a_weak_feature(backend):
    rng = np.random.default_rng(0)
    X = np.stack([rng.permutation(1500), rng.integers(2, size=1500), rng.normal(size=1500)], axis=1)
    y = X[:, 2] + 1.5 * rng.normal(size=1500) > 0
    model = backend.forest(RandomForestClassifier, 12).fit(X, y)
    an_id, noise, weak = oob_permutation_importance(model, X, y).importances_mean
    assert max(abs(an_id), abs(noise)) < 0.02 < 0.06 < weak


def test_columns_and_groups_have_names():
    case = problem(CPU, "values")
    frame = pd.DataFrame(case.X, columns=[*"abcde"]).assign(c=np.where(case.X[:, 2] % 2, "u", "v"))
    model = case.model.fit(frame, case.y)

    def names(groups):
        return oob_permutation_importance(
            model, frame, case.y, groups=groups
        ).feature_names.tolist()

    assert names(None) == [*"abcde"]
    assert names([["a", 1], "e"]) == ["a, b", "e"]
    assert names({"both": ["a", "b"]}) == ["both"]
    for groups, cause in ([["a"], [0]], "'a' in two"), ([["z"]], "'z'"), ([[]], "at least one"):
        with pytest.raises(ValueError, match=cause):
            names(groups)


def test_other_data_is_refused(backend):
    case = problem(backend, "classes")
    model, X, y = case.fit(), case.X, case.y
    nudged = X.copy()
    nudged[7, 4] = np.nextafter(X[7, 4], 9)
    others = [
        *[(X[:-1], y[:-1]), (X[::-1], y[::-1]), (X[:, ::-1], y), (2 * X, y), (nudged, y)],
        *[(X[::-1], y), (X, np.roll(y, 1)), (X, y + 100), (X, np.stack([y, y], axis=1))],
    ]
    for other in others:
        with pytest.raises(ValueError, match="needs the training data"):
            oob_permutation_importance(model, *other)
    expected = oob_permutation_importance(model, X, y).importances
    for same in (np.asfortranarray(X), X.astype(float), sparse.csr_array(X)):
        assert_array_equal(oob_permutation_importance(model, same, list(y)).importances, expected)


def test_forests_without_usable_bags_are_refused():
    case = problem(CPU, "binary")
    with pytest.raises(ValueError, match="not fitted"):
        oob_permutation_importance(case.model, case.X, case.y)
    with pytest.raises(TypeError, match="forest"):
        oob_permutation_importance(None, case.X, case.y)
    with pytest.raises(ValueError, match="bootstrap=False"):
        oob_permutation_importance(case.fit(bootstrap=False), case.X, case.y)
    with pytest.raises(ValueError, match="can't be drawn again"):
        mixed = case.fit(bootstrap=True, warm_start=True, n_estimators=9)
        oob_permutation_importance(mixed, case.X, case.y)
    y = np.arange(len(case.y)) == 0
    model = CPU.forest(RandomForestClassifier, 5, max_samples={True: 1, False: 9}).fit(case.X, y)
    with pytest.raises(ValueError, match="No row of class True is ever out of bag"):
        oob_permutation_importance(model, case.X, y)


@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400])
def test_importance_scales_with_the_target(scale):
    case = problem(CPU, "values")
    usual = oob_permutation_importance(case.fit(), case.X, case.y)
    case.y = case.y * scale
    scaled = oob_permutation_importance(case.fit(), case.X, case.y)
    assert_array_equal(scaled.importances_std, usual.importances_std * scale**2)


def test_tiny_and_constant_data(backend):
    X = np.arange(3.0)[:, None]
    model = backend.forest(RandomForestRegressor, 20, oob_score=True).fit(X, [0.1] * 3)
    result = oob_permutation_importance(model, X, [0.1] * 3)
    assert (model.oob_score_, result.importances_mean.tolist()) == (1, [0])
    assert 0 < result.importances.shape[1] < 20
