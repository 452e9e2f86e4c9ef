"""scikit-learn's scorers, and the default squared error, in each out-of-bag tool."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import gpu_rf
from gpu_rf import OOBFeatureSelector, RandomForestClassifier, oob_permutation_importance
from gpu_rf.analysis import refits
from gpu_rf.backends.cuda.codes import ResidentCodes
from gpu_rf.backends.cuda.out_of_bag import streamed_tally
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.backends.numpy.out_of_bag import shuffled_predictions
from gpu_rf.training.scorers import Scoring
from tests.estimators.conftest import Backend
from tests.out_of_bag.problems import end_to_end, halved_squared_errors, problem

CPU = Backend("cpu")


@pytest.mark.parametrize(
    ("kind", "name", "metric"),
    [
        ("binary", "roc_auc", lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
        (
            "binary",
            "average_precision",
            lambda y, p: metrics.average_precision_score(y > 0, p[:, 1]),
        ),
        ("classes", "neg_log_loss", lambda y, p: -metrics.log_loss(y, p)),
        ("values", "neg_median_absolute_error", lambda y, p: -np.median(abs(y - p))),
    ],
)
def test_a_scorer_name_gets_the_probabilities_of_the_rows_seen(backend, kind, name, metric):
    case = problem(backend, kind, "weights", n_trees=9)
    model = case.fit(oob_score=name)
    found = model.oob_prediction_ if case.is_regression else model.oob_decision_function_
    seen = case.is_scored & ~np.isnan(found.reshape(len(found), -1)[:, 0])
    assert model.oob_score_ == pytest.approx(metric(case.y[seen], found[seen]))
    assert np.flatnonzero(~np.isnan(model.oob_curve_)).tolist() == [7, 8]
    shorter = problem(CPU, kind, "weights", n_trees=8).fit(oob_score=name)
    assert model.oob_curve_[7] == shorter.oob_score_


@pytest.mark.parametrize(("labels", "positive"), [(["a", "b"], 1), ([1, 2], 0), ([-1, 1], 1)])
def test_the_positive_class_is_1_or_else_the_last(labels, positive):
    plan = SimpleNamespace(classes=[np.array(labels)], targets=np.array([0, 0, 1]), weights=None)
    shares = np.array([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]])
    assert Scoring.checked("recall", True).score(plan, shares) == [0.5, 1][positive]


def test_a_class_without_rows_to_score():
    shares = np.array([[0.6, 0.4, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.5, 0.5, 0], [1, 0, 0, 0]])
    plan = SimpleNamespace(classes=[np.arange(4)], targets=np.arange(4), weights=np.r_[1, 1, 1, 0])
    scoring = Scoring.checked("neg_log_loss", True)
    assert scoring.score(plan, shares) == pytest.approx(np.log([0.6, 0.8, 0.5]).mean())
    shares[2] = np.nan
    assert np.isnan(scoring.score(plan, shares))


def test_several_outputs_are_scored_as_multilabel_or_else_one_by_one():
    case = problem(CPU, "class outputs", n_trees=25)
    model = case.fit(oob_score="neg_log_loss")
    pairs = zip(case.y.T, np.hsplit(end_to_end(model), [3]), strict=True)
    assert model.oob_score_ == pytest.approx(-np.mean([metrics.log_loss(*pair) for pair in pairs]))
    case.y = (case.y > 0).astype(int)
    guess = case.fit(oob_score="f1_micro").oob_decision_function_.argmax(axis=1)
    assert model.oob_score_ == metrics.f1_score(case.y, guess, average="micro")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"oob_score": "roc_auc"}, "oob_score='roc_auc' can't score.*'roc_auc_ovr'"),
        ({"scoring": "f1", "early_stopping": True}, "scoring='f1' can't score.*'f1_macro'"),
        ({"oob_score": "r2"}, "not a scorer for classification"),
        ({"scoring": metrics.f1_score}, "make_scorer"),
    ],
)
def test_a_scorer_that_does_not_fit_is_refused_before_growing(parameters, cause, monkeypatch):
    monkeypatch.setattr(NumpyGrower, "draw_bags", lambda *args: pytest.fail("a tree was grown"))
    with pytest.raises(ValueError, match=cause):
        problem(CPU, "classes").fit(**parameters)


def test_a_scorer_is_asked_seldom_and_a_file_leaves_it_out(tmp_path):
    def count(y, shares):
        calls.append(len(y))
        return len(calls)

    calls, scorer = [], metrics.make_scorer(count, response_method="predict_proba")
    case = problem(CPU, "binary", n_trees=150)
    case.fit(oob_score=scorer, scoring=scorer, early_stopping=True, max_depth=1)
    assert len(calls) == 2 + 6 + 3  # Two trials, the curve from 8 to 128 and 150, and the windows.
    case.model.save(tmp_path / "model")
    loaded = gpu_rf.load(tmp_path / "model")
    assert (loaded.oob_score, loaded.scoring, loaded.oob_score_) == (True, None, len(calls))


@pytest.mark.parametrize("scoring", [None, "accuracy", "neg_log_loss"])
def test_early_stopping_goes_by_its_scoring(backend, scoring):
    case = problem(CPU, "classes", n_trees=120)
    trees = case.fit(max_depth=2).predict_trees(case.X) * case.left_out().T[..., None]
    with np.errstate(invalid="ignore"):
        shares = trees.cumsum(axis=1) / case.left_out().T.cumsum(axis=1)[..., None]
    variance = (1 - ((np.bincount(case.y + 2) / len(case.y)) ** 2).sum()) / 2

    def window_score(end):
        if scoring == "accuracy":
            return (shares[:, end - 10 : end].argmax(axis=2) - 2 == case.y[:, None]).mean()
        if scoring:
            return -metrics.log_loss(case.y, shares[:, end - 1])
        errors = [halved_squared_errors(case, shares[:, n], case.y) for n in range(end - 9, end, 2)]
        return -np.mean(errors) / variance

    stop = next(n for n in range(50, 121, 10) if window_score(n) - window_score(n - 10) <= 1e-4)
    options = {"early_stopping": True, "n_iter_no_change": 10, "scoring": scoring, "max_depth": 2}
    model = problem(backend, "classes", n_trees=120).fit(**options)
    assert model.n_estimators_ == stop
    assert model.oob_score_ == (shares[:, stop - 1].argmax(axis=1) - 2 == case.y).mean()


@pytest.mark.parametrize("is_streamed", [False, True], ids=["resident", "streamed"])
@pytest.mark.parametrize("kind", ["binary", "class outputs"])
def test_both_backends_sum_the_same_squared_error(cuda, kind, is_streamed, monkeypatch):
    def errors(backend):
        case = problem(backend, kind, "weights", n_trees=3)
        return OOBFeatureSelector(case.model, 4).fit(case.X, case.y, case.weights).oob_errors_

    if is_streamed:
        monkeypatch.setattr(ResidentCodes, "tally", lambda self, *how: self.streamed().tally(*how))
        monkeypatch.setattr(streamed_tally, "MAX_CHUNK_BYTES", 4000)
    assert_array_equal(errors(Backend("gpu")), errors(CPU))


def test_with_pure_leaves_squared_error_is_the_share_of_wrong_labels(backend):
    case = problem(backend, "class outputs")
    model = case.fit(min_samples_leaf=1)
    found = (
        oob_permutation_importance(model, case.X, case.y, scoring=s) for s in (None, "accuracy")
    )
    assert_array_equal(*(result.importances for result in found))


@pytest.mark.parametrize("kind", ["classes", "value outputs"])
def test_a_scorer_sees_the_whole_forest_shuffled(backend, kind, monkeypatch):
    case, groups = problem(CPU, kind, "weights"), [[3, 0], [2], [1]]
    model = case.fit()

    def score(*group):
        totals, counts = (
            np.zeros((len(case.X), model.forest_.n_classes or 2)),
            np.zeros(len(case.X)),
        )
        for tree in range(6):
            rows, X = case.listed(tree), case.shuffled(tree, *group)[0]
            totals[rows] += case.predictor(tree).predict_trees(X)[:, 0]
            counts[rows] += 1
        y, found = case.y[counts > 0], totals[counts > 0] / counts[counts > 0, None]
        return metrics.r2_score(y, found) if case.is_regression else -metrics.log_loss(y, found)

    def importances(**placement):
        scoring = "r2" if case.is_regression else "neg_log_loss"
        model.set_params(**placement)
        return oob_permutation_importance(model, case.X, case.y, groups=groups, scoring=scoring)

    whole = importances().importances
    assert_allclose(whole, [[score() - score(group)] for group in groups], atol=1e-6)
    for name, value in {"TOTALS_AT_ONCE": 400, "VOTES_AT_ONCE": 50, "WALKERS": 40}.items():
        monkeypatch.setattr(shuffled_predictions, name, value)
    device = "cpu" if backend.kind == "cpu" else "cuda"
    assert_array_equal(importances(device=device, n_jobs=2).importances, whole)


def test_p_values_find_a_signal_and_agree_on_both_backends(backend):
    case = problem(CPU, "values", "weights")
    case.y = case.X[:, 2] == 0
    case.model = CPU.forest(RandomForestClassifier, 3, max_features=None, max_depth=2)
    expected = oob_permutation_importance(case.fit(), case.X, case.y, n_refits=4)
    assert (expected.p_values[2], expected.null_importances.shape) == (1 / 5, (5, 4))
    case.model.set_params(device="cpu" if backend.kind == "cpu" else "cuda")
    found = oob_permutation_importance(case.model, case.X, case.y, n_refits=4)
    assert_array_equal(found.null_importances, expected.null_importances)
    with pytest.raises(ValueError, match="n_refits"):
        oob_permutation_importance(case.model, case.X, case.y, n_refits=-1)


def test_p_values_of_noise_are_even():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 200)), rng.random(150) < 0.3
    model = CPU.forest(RandomForestClassifier, 40, max_features=2).fit(X, y)
    p_values = oob_permutation_importance(model, X, y, n_refits=19).p_values
    assert 0.02 <= np.mean(p_values <= 0.05) <= 0.09
    assert 0.4 <= np.mean(p_values <= 0.5) <= 0.6


@pytest.mark.parametrize("max_samples", [None, {0: 5, 1: 5}])
def test_refits_keep_each_groups_targets_together(max_samples, monkeypatch):
    def note(plan, number, real=refits.shuffled_targets):
        plans.append(real(plan, number))
        return plans[-1]

    rng, plans = np.random.default_rng(0), []
    monkeypatch.setattr(refits, "shuffled_targets", note)
    ids, weights = rng.integers(20, size=120), np.arange(120) % 9 > 0
    X, y = rng.normal(size=(120, 2)), ids % 2
    model = CPU.forest(RandomForestClassifier, 3, max_samples=max_samples)
    oob_permutation_importance(model.fit(X, y, weights, sample_group=ids), X, y, n_refits=2)
    for plan in plans:
        pairs = np.unique(np.c_[ids, plan.targets][weights], axis=0)
        assert (len(pairs), pairs[:, 1].sum()) == (20, 10)
        assert_array_equal(plan.weights > 0, weights)
    assert len({y.astype("u2").tobytes(), *(plan.targets.tobytes() for plan in plans)}) == 3
