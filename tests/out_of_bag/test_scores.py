"""`oob_score`, its curve and early stopping."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda.growing.grower import CudaGrower
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.backends.numpy.out_of_bag import tally
from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from gpu_rf.forest import Forest
from gpu_rf.training.validation import Validation
from tests.estimators.conftest import Backend
from tests.out_of_bag.problems import KINDS, OPTIONS, problem

CPU = Backend("cpu")


def found_by(model):
    return getattr(model, "oob_prediction_", getattr(model, "oob_decision_function_", None))


def naive_predictions(case, n_trees):
    """Row by row, from a forest of the trees that left the row out."""
    forest, found = case.model.forest_, []
    for row, is_out in zip(case.X[:, None], case.left_out()[:n_trees].T, strict=True):
        trees = [forest.trees(tree, tree + 1) for tree in np.flatnonzero(is_out)]
        if not trees:
            found.append(np.full(forest.n_classes or forest.n_outputs, np.nan))
            continue
        predictor = NumpyPredictor(Forest.join(trees), 1)
        if case.is_regression:
            found.append(predictor.predict_mean(row).ravel())
        else:
            found.append(predictor.predict_proba(row, case.model.voting)[0])
    return np.array(found)


def naive_score(case, found):
    counted = ~np.isnan(found[:, 0]) & case.is_scored
    y, found = case.y[counted].reshape(counted.sum(), -1), found[counted]
    if case.is_regression:
        return r2_score(y, found)
    classes = case.model.classes_ if y.shape[1] > 1 else [case.model.classes_]
    by_output = np.hsplit(found, np.cumsum(list(map(len, classes)))[:-1])
    picked = [own[votes.argmax(axis=1)] for own, votes in zip(classes, by_output, strict=True)]
    return (np.transpose(picked) == y).all(axis=1).mean()


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_scores_match_a_naive_forest_for_each_row(kind, option):
    case = problem(CPU, kind, option)
    voting = ["soft", "hard", "confidence", "soft"][OPTIONS.index(option)]
    model = case.fit(oob_score=True, **({} if "value" in kind else {"voting": voting}))
    expected, found = naive_predictions(case, 6), found_by(model)
    if kind == "class outputs":
        assert found.shape == (len(case.X), 3, 2)
        found = np.hstack([found[:, :, 0], found[:, :2, 1]])
    assert_array_equal(found.reshape(expected.shape), expected)
    scores = [naive_score(case, naive_predictions(case, 2)), naive_score(case, expected)]
    assert_allclose(model.oob_curve_[[1, 5]], scores, rtol=0, atol=1e-7)
    assert model.oob_score_ == model.oob_curve_[-1]


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_both_backends_score_alike(cuda, kind, option):
    voting = ["soft", "hard", "confidence", "soft"][OPTIONS.index(option)]
    parameters = {"oob_score": True, **({} if "value" in kind else {"voting": voting})}
    on_cpu, on_gpu = (problem(b, kind, option, 9).fit(**parameters) for b in (CPU, Backend("gpu")))
    assert on_gpu.fingerprint_ == on_cpu.fingerprint_
    assert_array_equal(on_gpu.oob_curve_, on_cpu.oob_curve_)
    assert_array_equal(found_by(on_gpu), found_by(on_cpu))


@pytest.mark.parametrize(("kind", "metric"), [("classes", accuracy_score), ("values", r2_score)])
def test_a_metric_gets_the_labels_of_the_rows_seen(backend, kind, metric):
    usual = problem(backend, kind).fit(oob_score=True)
    assert_allclose(problem(backend, kind).fit(oob_score=metric).oob_curve_, usual.oob_curve_, 1e-6)


def test_rows_never_out_of_bag_are_nan_and_left_out(backend):
    X = np.linspace(0, 1, 300)[:, None]
    model = backend.forest(RandomForestRegressor, 3, oob_score=True).fit(X, 100 + X[:, 0])
    assert 0.15 < np.isnan(model.oob_prediction_).mean() < 0.35
    assert model.oob_score_ > 0.999


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample", {0: 1, 1: 3}])
def test_coin_flips_score_a_half(backend, class_weight):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 3)), rng.integers(2, size=600)
    model = backend.forest(RandomForestClassifier, 10, oob_score=True, class_weight=class_weight)
    assert model.fit(X, y).oob_score_ == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("asked", ["oob_score", "early_stopping"])
def test_a_class_that_is_never_out_of_bag_is_refused_before_growing(backend, asked, monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(1000, 2)), np.repeat(["rare", "usual"], [10, 990])
    whole_class = {"replace": False, "max_samples": {"rare": 10, "usual": 10}}
    model = backend.forest(RandomForestClassifier, 4, **whole_class).fit(X, y)
    for cure in ({"max_samples": {"rare": 6, "usual": 10}}, {"replace": True}):
        cured = backend.forest(RandomForestClassifier, 4, **whole_class | {asked: True} | cure)
        assert not np.isnan(cured.fit(X, y).oob_decision_function_[:10]).all()
    for grower in (NumpyGrower, CudaGrower):
        monkeypatch.setattr(grower, "draw_bags", lambda *args: pytest.fail("a tree was grown"))
    with pytest.raises(ValueError, match=r"class 'rare'.*smaller max_samples"):
        model.set_params(**{asked: True}).fit(X, y)


def test_bags_that_leave_out_nothing_are_refused():
    with pytest.raises(ValueError, match="no row is ever out of bag"):
        problem(CPU, "values").fit(oob_score=True, max_samples=50.0)


@pytest.mark.parametrize(
    "parameters",
    [{"oob_score": "yes"}, {"early_stopping": 1}, {"n_iter_no_change": 0}, {"tol": -1.0}],
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        problem(CPU, "values").fit(**parameters)


def test_without_bootstrap_there_is_no_score():
    with pytest.raises(ValueError, match="bootstrap=True"):
        problem(CPU, "values").fit(early_stopping=True, bootstrap=False)


def test_the_score_foretells_held_out_accuracy():
    X, y = load_digits(return_X_y=True)
    model = CPU.forest(RandomForestClassifier, 100, oob_score=True).fit(X[::2], y[::2])
    assert model.oob_score_ == pytest.approx(model.score(X[1::2], y[1::2]), abs=0.02)


def test_a_warm_start_scores_as_one_fit_does(backend):
    whole, case = problem(backend, "values").fit(oob_score=True), problem(backend, "values")
    case.fit(n_estimators=2, warm_start=True)
    assert_array_equal(case.fit(n_estimators=6, oob_score=True).oob_curve_, whole.oob_curve_)
    case.y = case.y[::-1]
    with pytest.raises(ValueError, match="warm start"):
        case.fit(n_estimators=8)


def test_the_model_keeps_nothing_of_size_rows_by_trees():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    model = CPU.forest(RandomForestRegressor, 200, max_depth=1, oob_score=True).fit(X, X[:, 0])
    assert len(pickle.dumps(model)) < 4000 * 200 // 8


def test_the_stopping_point_depends_on_no_backend_batch_or_thread(backend, monkeypatch):
    parameters = {"early_stopping": True, "n_iter_no_change": 13, "max_depth": 3}
    expected = problem(CPU, "values", n_trees=1000).fit(**parameters)
    assert 50 <= expected.n_estimators_ == len(expected.oob_curve_) < 300
    monkeypatch.setattr(tally, "WALKERS", 60)
    for grower in (NumpyGrower, CudaGrower):
        monkeypatch.setattr(grower, "trees_per_batch", lambda self, n_trees: 17)
    stopped = problem(backend, "values", n_trees=1000).fit(n_jobs=2, **parameters)
    plain = problem(CPU, "values", n_trees=stopped.n_estimators_).fit(oob_score=True, max_depth=3)
    for model in (stopped, plain):
        assert_array_equal(model.oob_curve_, expected.oob_curve_)
        assert_array_equal(model.oob_prediction_, expected.oob_prediction_)
        assert_array_equal(model.forest_.threshold, expected.forest_.threshold)


def test_early_stopping_grows_a_window_at_a_time(backend, monkeypatch):
    grown, grower = [], NumpyGrower if backend.kind == "cpu" else CudaGrower
    draw_bags = grower.draw_bags
    monkeypatch.setattr(
        grower, "draw_bags", lambda g, trees: grown.extend(trees) or draw_bags(g, trees)
    )
    model = problem(backend, "binary", n_trees=1000).fit(early_stopping=True, max_depth=1)
    assert len(grown) == model.n_estimators_ < 1000


def test_early_stopping_keeps_the_trees_of_a_warm_start():
    case = problem(CPU, "binary", n_trees=120)
    case.fit(warm_start=True)
    assert case.fit(n_estimators=1000, early_stopping=True, tol=1.0).n_estimators_ == 150


@pytest.mark.parametrize(("metric", "sign"), [(None, 1), (r2_score, 1), (mean_absolute_error, -1)])
def test_only_a_level_curve_stops(metric, sign):
    validation = Validation(True, metric, window=5, tol=1e-3, stops_on_metric=bool(metric))
    curve = np.minimum(np.arange(200), 100) / 100
    curve[1:8] = [0.9, 0.2, 1, 0.1, 0.1, 0.1, 0]
    stops = [n for n in range(1, 200) if validation.has_levelled(list(sign * curve[:n]))]
    assert stops[0] == 110
