"""Groups, draws by class and sampling without replacement, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpu_rf
from gpu_rf import QuantileForestRegressor, RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.estimators.fitting import fit_of, recipe_of
from gpu_rf.training.growth import grow_forest
from tests.backends.cuda.test_grower import LOWERED
from tests.backends.cuda.test_streaming import assert_same_forest
from tests.estimators.support import assert_same_trees

CPU = {"random_state": 0, "device": "cpu"}
RNG = np.random.default_rng(0)
IDS = RNG.integers(24, size=150)
# The first feature and the label are the same within a group.
LABELS = np.digitize(IDS, [4, 14])
X = np.c_[LABELS + RNG.normal(size=24)[IDS] / 3, RNG.normal(size=(150, 2))].astype(np.float32)
WEIGHTS = RNG.random(150) ** 6 * (RNG.random(150) < 0.9)
BY_CLASS = {0: 20, 1: 6, 2: 0.5}
# The parameters, and the arguments of `fit`.
KINDS = {
    "heavy rows": ({}, {"sample_weight": WEIGHTS}),
    "classes": ({"max_samples": BY_CLASS}, {"sample_weight": WEIGHTS}),
    "once": ({"replace": False}, {}),
    "once, weighted": ({"replace": False, "class_weight": "balanced"}, {"sample_weight": WEIGHTS}),
    "groups": ({}, {"sample_group": IDS}),
    "groups by class": ({"max_samples": BY_CLASS}, {"sample_group": IDS}),
    "groups, balanced": (
        {"class_weight": "balanced_subsample"},
        {"sample_group": IDS, "sample_weight": WEIGHTS},
    ),
}


def classifier(n_estimators=4, **parameters):
    return RandomForestClassifier(n_estimators, **CPU | parameters)


def clusters(seed=0):
    """100 clusters of 30 near-equal rows. Gives X, a coin flip for each cluster, and the ids."""
    rng, ids = np.random.default_rng(seed), np.arange(100).repeat(30)
    X = rng.normal(size=(100, 4))[ids]
    X[:, 1:] += rng.normal(size=(3000, 3)) / 100
    return X, rng.integers(2, size=100)[ids], ids


@pytest.mark.parametrize("kind", KINDS)
def test_the_backends_agree(cuda, kind):
    parameters, arguments = KINDS[kind]
    on_cpu = classifier(3, max_depth=3, oob_score=True, **parameters).fit(X, LABELS, **arguments)
    on_gpu = clone(on_cpu).set_params(device="cuda").fit(X, LABELS, **arguments)
    assert_same_trees(on_gpu, on_cpu)
    assert_array_equal(on_gpu.oob_decision_function_, on_cpu.oob_decision_function_)
    assert_array_equal(
        *(gpu_rf.oob_permutation_importance(f, X, LABELS).importances for f in (on_gpu, on_cpu))
    )
    plan = fit_of(on_cpu).plan
    codes = plan.encode(CudaBackend(cuda, LOWERED), X)
    for own in codes, codes.streamed():
        grower = own.grower(LABELS.astype(np.uint16), plan.rules, plan.weights, plan.groups)
        assert_same_forest(grow_forest(grower, range(3)), on_cpu.forest_)


@pytest.mark.parametrize("kind", ["heavy rows", "once, weighted", "groups, balanced"])
def test_a_tree_grows_in_the_memory_that_is_estimated(emulator, kind):
    (parameters, arguments), rows = KINDS[kind], np.arange(60_000) % 150
    arguments = {name: values[rows] for name, values in arguments.items()}
    if "sample_group" in arguments:
        arguments["sample_group"] = np.arange(60_000) // 2
    recipe = recipe_of(classifier(max_samples=100, max_depth=1, **parameters))
    plan, matrix = recipe.plan_fit(X[rows], LABELS[rows], **arguments)
    codes = plan.encode(CudaBackend(emulator), matrix)
    emulator.reset_counts()
    grow_forest(codes.grower(plan.targets, plan.rules, plan.weights, plan.groups), range(1))
    need = MemoryNeed.of_codes(codes.shapes, plan.rules, codes.codes, codes.codes.matrix)
    assert 0.7 < emulator.peak_bytes / need.total(streamed=False) <= 1


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_backends_agree_on_the_quantiles_and_interactions_of_groups(cuda, weights):
    y, ids = X[:, 0] * X[:, 1], np.minimum(IDS, 5)  # One group has most rows.
    on_cpu = QuantileForestRegressor(4, max_depth=3, **CPU).fit(X, y, weights, sample_group=ids)
    on_gpu = clone(on_cpu).set_params(device="cuda").fit(X, y, weights, sample_group=ids)
    assert_array_equal(on_gpu.oob_quantiles([0.2, 0.7]), on_cpu.oob_quantiles([0.2, 0.7]))
    assert_array_equal(*(gpu_rf.interaction_strength(f, X, y) for f in (on_gpu, on_cpu)))


@pytest.mark.parametrize("share", [0.01, 0.03, 0.07, 0.1])
def test_balanced_weights_score_nearly_every_row_and_agree_with_new_ones(share):
    rng = np.random.default_rng(0)
    y = rng.random(8000) < share
    X = rng.normal(size=(8000, 4)) + y[:, None] / 2
    forest = classifier(25, class_weight="balanced", oob_score=True).fit(X[:2000], y[:2000])
    is_scored = ~np.isnan(forest.oob_decision_function_[:, 0])
    assert min(is_scored[y[:2000]].mean(), is_scored[~y[:2000]].mean()) > 0.95
    assert forest.oob_score_ == pytest.approx(forest.score(X[2000:], y[2000:]), abs=0.02)


def test_clusters_with_random_labels_score_a_half_and_have_no_important_feature():
    scores, rises = [], []
    for seed in range(4):
        X, y, ids = clusters(seed)
        forest = classifier(20, oob_score=True).fit(X, y, sample_group=ids)
        scores.append(forest.oob_score_)
        rises.append(gpu_rf.oob_permutation_importance(forest, X, y).importances_mean[0])
    assert np.mean(scores) == pytest.approx(0.5, abs=0.07)
    assert np.mean(rises) == pytest.approx(0, abs=0.02)
    assert forest.fit(X, y).oob_score_ > 0.95
    assert gpu_rf.oob_permutation_importance(forest, X, y).importances_mean[0] > 0.1


def test_a_feature_that_is_constant_in_a_group_is_shuffled_between_groups():
    ids = np.arange(6).repeat(10)
    forest = RandomForestRegressor(30, replace=False, max_samples=4, **CPU)
    forest.fit(ids[:, None] % 2, ids % 2, sample_group=ids)
    found = gpu_rf.oob_permutation_importance(forest, ids[:, None] % 2, ids % 2).importances[0]
    # A tree leaves out two groups, so each row must take the other one's value.
    expected = [np.ptp(np.delete(ids, rows) % 2) for rows in forest.estimators_samples_]
    assert found.tolist() == expected and any(expected)


def test_no_target_of_a_rows_own_group_is_among_its_out_of_bag_quantiles():
    X, _, ids = clusters()
    forest = QuantileForestRegressor(12, **CPU).fit(X[:600], ids[:600], sample_group=ids[:600])
    found = forest.oob_quantiles(np.linspace(0, 1, 21))
    assert np.isfinite(found).mean() > 0.9 and (found != ids[:600, None]).all()


def test_the_selector_scores_on_unseen_groups():
    X, y, ids = clusters()
    selector = gpu_rf.OOBFeatureSelector(classifier(10), step=2).fit(X, y, sample_group=ids)
    assert selector.oob_errors_.min() > 0.3
    expected = clone(selector.estimator_).fit(X[:, selector.support_], y, sample_group=ids)
    assert_same_trees(selector.estimator_, expected)
    assert_array_equal(selector.estimator_.row_groups_, ids)


def test_a_tree_draws_whole_groups():
    forest = classifier(max_samples=10).fit(X, LABELS, sample_group=IDS)
    for rows, root in zip(forest.estimators_samples_, forest.forest_.roots(), strict=True):
        counts = pd.Series(np.bincount(rows, minlength=150)).groupby(IDS)
        assert (counts.min() == counts.max()).all() and counts.min().sum() == 10
        assert forest.forest_.weight[root] == len(rows)


def test_only_which_rows_share_an_id_matters():
    expected, text = classifier().fit(X, LABELS, sample_group=IDS), np.char.mod("%x", 99 - IDS)
    mixed = [own if own % 2 else str(own) for own in IDS.tolist()]
    for ids in -IDS / 7, text, mixed, pd.Series(text, dtype="category"), IDS.astype("M8[D]"):
        assert_same_trees(classifier().fit(X, LABELS, sample_group=ids), expected)
    alone = classifier().fit(X, LABELS, sample_group=np.arange(150)[::-1])
    assert_same_trees(alone, classifier().fit(X, LABELS))


def test_a_parquet_column_may_hold_the_groups(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.assign(y=LABELS, site=IDS.astype(str)).to_parquet(tmp_path / "rows.parquet")
    table = gpu_rf.ParquetTable(tmp_path / "rows.parquet")
    forest = classifier().fit(table, "y", sample_group="site")
    assert_same_trees(forest, classifier().fit(frame, LABELS, sample_group=IDS))
    assert gpu_rf.oob_permutation_importance(forest, table, "y", sample_group="site")


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_zero_might_as_well_be_absent(kind):
    parameters, arguments = KINDS[kind]
    is_kept = (WEIGHTS > 0) & (IDS[0] != IDS)
    arguments = arguments | {"sample_weight": is_kept * arguments.get("sample_weight", 1)}
    fewer = {name: values[is_kept] for name, values in arguments.items()}
    expected = classifier(**parameters).fit(X[is_kept], LABELS[is_kept], **fewer)
    assert_same_trees(classifier(**parameters).fit(X, LABELS, **arguments), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_forest_grows_on_and_is_analysed_with_its_own_bags(kind, tmp_path):
    parameters, arguments = KINDS[kind]
    whole = classifier(oob_score=True, **parameters).fit(X, LABELS, **arguments)
    clone(whole).set_params(n_estimators=2).fit(X, LABELS, **arguments).save(tmp_path / "two.npz")
    loaded = gpu_rf.load(tmp_path / "two.npz")
    assert all(np.shape(value) != (150,) for value in vars(loaded).values())
    expected = gpu_rf.oob_permutation_importance(whole, X, LABELS).importances[:, :2]
    found = gpu_rf.oob_permutation_importance(loaded, X, LABELS, **arguments).importances
    assert_array_equal(found, expected)
    loaded.set_params(n_estimators=4, warm_start=True).fit(X, LABELS, **arguments)
    assert_same_trees(loaded, whole)
    assert loaded.oob_score_ == whole.oob_score_
    loaded.save(tmp_path / "four.npz", keep_rows=True)
    np.testing.assert_equal(
        gpu_rf.load(tmp_path / "four.npz").estimators_samples_, whole.estimators_samples_
    )


def test_missing_or_other_groups_are_refused_by_name(tmp_path):
    classifier(oob_score=True).fit(X, LABELS, sample_group=IDS).save(tmp_path / "model.npz")
    forest = gpu_rf.load(tmp_path / "model.npz")
    with pytest.raises(AttributeError, match=r"rows' groups.*keep_rows"):
        _ = forest.estimators_samples_
    for model, ids, message in (
        (forest, None, "The groups are missing"),
        (forest, IDS[::-1], "X, y or sample_group is not"),
        (classifier().fit(X, LABELS), IDS, "fitted without groups"),
    ):
        with pytest.raises(ValueError, match=message):
            gpu_rf.oob_permutation_importance(model, X, LABELS, sample_group=ids)
    forest.set_params(n_estimators=5, warm_start=True)
    with pytest.raises(ValueError, match="pass the same sample_group"):
        forest.fit(X, LABELS)
    forest.set_params(oob_score=False).fit(X, LABELS, sample_group=IDS[::-1])
    with pytest.raises(AttributeError, match="warm start changed"):
        _ = forest.estimators_samples_


def test_each_class_gets_its_draws():
    names = np.array(["a", "b", "c"])[LABELS]
    forest = classifier(max_samples={"a": 40, "b": 7, "c": 0.5}).fit(X, names)
    for rows in forest.estimators_samples_:
        assert np.bincount(LABELS[rows]).tolist() == [40, 7, np.sum(LABELS == 2) // 2]
    assert clone(forest.to_sklearn()).fit(X, names).max_samples is None


def test_without_replacement_a_tree_has_its_rows_once_and_weights_weigh_them():
    for rows in classifier(replace=False).fit(X, LABELS).estimators_samples_:
        assert len(rows) == len(set(rows)) == 94
    for parameters, ids in ({"replace": False}, None), ({}, IDS):
        forest = RandomForestRegressor(3, **CPU, **parameters)
        forest.fit(X * 0, X[:, 1], WEIGHTS, sample_group=ids)
        means = [np.average(X[at, 1], weights=WEIGHTS[at]) for at in forest.estimators_samples_]
        np.testing.assert_allclose(forest.predict_trees(X[:1])[0], means, atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "ids", "message"),
    [
        ({"bootstrap": False}, IDS, "sample_group.*bootstrap=False"),
        ({"bootstrap": False, "replace": False}, None, "replace=False.*bootstrap=False"),
        ({"replace": False, "max_samples": 25}, IDS, "from 24 groups. With replace=False"),
        ({"replace": False, "max_samples": {0: 1.1, 1: 1, 2: 1}}, None, "rows of class 0. With"),
        ({"max_samples": {0: 5, 1: 5, "2": 5}}, None, "lacks 2"),
        ({"max_samples": {0: 5, 1: 0, 2: 5}}, None, "above 0 for the rows of class 1"),
        ({"max_samples": BY_CLASS, "class_weight": "balanced"}, None, "only one of them"),
        ({"max_samples": BY_CLASS}, IDS // 3, "a group has both 1 and 2"),
        ({"replace": False, "max_samples": 1.0, "oob_score": True}, None, "no row is ever out"),
        ({"oob_score": True}, IDS * 0, r"from 1 group\(s\), no row is ever out"),
        (
            {"replace": False, "max_samples": {0: 1.0, 1: 9, 2: 9}, "oob_score": True},
            None,
            "No row of class 0 is ever out",
        ),
        ({}, IDS[1:], "X has 150 rows, and sample_group has 149"),
        ({}, np.c_[IDS, IDS], "must be 1-D"),
        ({}, "site", "only a ParquetTable's columns"),
        ({}, np.append(IDS[1:], np.nan), "no id at position 149"),
        ({}, ["a", None] * 75, "no id at position 1"),
        ({}, pd.Series(["a", "b", pd.NA] * 50, dtype="string"), "no id at position 2"),
        ({}, pd.Series([[1]] * 150), "numbers or text"),
    ],
)
def test_what_makes_no_sense_is_refused(parameters, ids, message):
    with pytest.raises(ValueError, match=message):
        classifier(**parameters).fit(X, LABELS, sample_group=ids)


def test_draws_by_class_need_one_output_of_classes():
    for forest, y in (RandomForestRegressor(), LABELS), (classifier(), np.c_[LABELS, LABELS]):
        with pytest.raises(ValueError, match="a classifier with one output"):
            forest.set_params(max_samples=BY_CLASS).fit(X, y)
