"""Categorical columns, from a frame or an array to a prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone

from gpu_rf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    row_sources,
)
from gpu_rf.backends.selection import is_on_gpu, to_host
from gpu_rf.limits import MAX_LEVELS
from tests.estimators.support import ALL_ESTIMATORS, assert_same_trees

pl = pytest.importorskip("polars")


def shops(n_rows=80):
    """A number, and a category whose levels are numbers that say nothing by their order."""
    rng = np.random.default_rng(0)
    X = np.stack([rng.normal(size=n_rows), rng.choice([-4, 0, 2.5, 700, np.nan], n_rows)], axis=1)
    return X, np.isin(X[:, 1], [-4, 700]) + (X[:, 0] > 1) * 1


def noisy_halves(n_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2 * n_rows, 5)), columns=list("abcde"))
    return X, X.a + X.b * X.c + rng.normal(size=len(X)) / 2 > 0, rng


def held_out_score(forest, X, y):
    half = len(X) // 2
    return forest.fit(X[:half], y[:half]).score(X[half:], y[half:])


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_every_form_of_the_same_table_gives_one_forest(backend, estimator, monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 500)
    X, y = shops()
    expected = estimator(2, categorical_features=[1], random_state=0, device="cpu").fit(X, y)
    assert expected.forest_.categorical == ((1, 4),)
    assert expected.is_categorical_.tolist() == [False, True]
    frame = pd.DataFrame({"size": X[:, 0], "shop": pd.Categorical(X[:, 1], [700, 0, 9, 2.5, -4])})
    for form, declared in [
        (X, [False, True]),
        (X.astype(object), [1]),
        (sparse.csr_array(X), [1]),
        (frame, None),
        (pa.Table.from_pandas(frame), None),
        (pl.DataFrame(X, ["size", "shop"]), ["shop"]),
    ]:
        forest = backend.forest(estimator, 2, categorical_features=declared).fit(form, y)
        assert_same_trees(forest, expected)
        np.testing.assert_array_equal(forest.predict(form), expected.predict(X))
    np.testing.assert_array_equal(X, shops()[0])


@pytest.mark.parametrize("levels", [[0, 1, 2], [5, -1, 8]], ids=["numbered", "any"])
def test_an_array_on_a_gpu_may_hold_categories(cuda, user_array, levels):
    X = np.random.default_rng(0).choice(levels, (40, 2))
    y, later = X[:, 1] == levels[1], np.vstack([X, [[0, 3]]])
    forest = RandomForestClassifier(3, categorical_features=[1], random_state=0)
    expected = clone(forest).set_params(device="cpu").fit(X, y)
    assert_same_trees(forest.fit(user_array(X), y), expected)
    shares = forest.predict_proba(user_array(later))
    assert is_on_gpu(shares)
    np.testing.assert_array_equal(to_host(shares), expected.predict_proba(later))


def test_one_split_separates_two_sets_of_levels(backend):
    letters = np.tile(list("abcdef"), 40)
    X, y = pd.DataFrame({"letter": letters}), np.isin(letters, list("adf")) * 1.0
    stump = backend.tree(RandomForestRegressor).set_params(max_depth=1).fit(X, y)
    np.testing.assert_array_equal(stump.predict(X), y)


def test_an_unseen_level_is_missing(backend):
    X = pd.DataFrame({"x": ["a", "b", None] * 5})
    forest = backend.tree(RandomForestClassifier).fit(X, ["A", "B", "unknown"] * 5)
    assert forest.predict(pd.DataFrame({"x": ["new", "b"]})).tolist() == ["unknown", "B"]


@pytest.mark.parametrize("n_levels", [2000, None], ids=["noise", "unique id"])
def test_a_useless_column_costs_little_and_does_not_inflate_the_score(n_levels):
    X, y, rng = noisy_halves(4000)
    forest = RandomForestClassifier(60, oob_score=True, random_state=0, device="cpu")
    without = held_out_score(forest, X, y)
    levels = rng.integers(n_levels, size=len(X)) if n_levels else np.arange(len(X))
    score = held_out_score(forest, X.assign(useless=pd.Categorical(levels)), y)
    assert score > without - 0.015
    assert forest.oob_score_ == pytest.approx(score, abs=0.02)


def flipped_signs(n_levels, n_rows=2000):
    """Twice `n_rows`. The label is the sign of x, flipped for half of the levels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2 * n_rows, 6)), columns=list("xabcde"))
    levels = rng.integers(n_levels, size=len(X))
    is_flipped = rng.permutation(n_levels)[levels] % 2 == 1
    return X.assign(level=pd.Categorical(levels)), (X.x > 0) ^ is_flipped, rng


@pytest.mark.parametrize("estimator", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize(("n_levels", "least"), [(20, 0.97), (100, 0.90)])
def test_a_levels_effect_may_depend_on_another_feature(estimator, n_levels, least):
    X, y, _ = flipped_signs(n_levels)
    assert held_out_score(estimator(random_state=0, device="cpu"), X, y) > least


@pytest.mark.parametrize("n_levels", [200, 5000, None], ids=str)
def test_noise_levels_cost_no_more_than_numeric_noise(n_levels):
    X, y, rng = flipped_signs(20)
    forest = RandomForestClassifier(oob_score=True, random_state=0, device="cpu")
    with_numbers = held_out_score(forest, X.assign(useless=rng.normal(size=len(X))), y)
    levels = rng.integers(n_levels, size=len(X)) if n_levels else np.arange(len(X))
    score = held_out_score(forest, X.assign(useless=pd.Categorical(levels)), y)
    assert score > with_numbers - 0.005
    assert forest.oob_score_ == pytest.approx(score, abs=0.02)


@pytest.mark.parametrize(("counts", "mean"), [((50, 50), 0), ((75, 25), -2.5), ((30, 30, 30), 0)])
def test_an_unseen_level_is_like_a_random_row(backend, counts, mean):
    X = pd.DataFrame({"x": np.repeat(list("abc")[: len(counts)], counts)})
    y = np.repeat(np.linspace(-5, 5, len(counts)), counts)
    forest = backend.forest(ExtraTreesRegressor, 100).fit(X, y)
    unseen, *_ = forest.predict(pd.DataFrame({"x": ["new", "a", "b"]}))
    assert unseen == pytest.approx(mean, abs=1)


def test_the_named_counts_of_features_take_a_category_as_its_bits():
    X = pd.DataFrame(np.random.default_rng(0).integers(8, size=(200, 3))).astype("category")
    y = X[0].astype(int) > X[1].astype(int)
    named, three = (
        RandomForestClassifier(3, max_features=count, random_state=0).fit(X, y)
        for count in ("sqrt", 3)
    )
    assert_same_trees(named, three)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_many_telling_levels_beat_an_ordinal_encoding(n_classes):
    rng = np.random.default_rng(0)
    X = np.stack([rng.integers(300, size=6000), *rng.normal(size=(3, 6000))], axis=1)
    effects = rng.normal(size=(300, n_classes or 1))[X[:, 0].astype(int)] * 2
    effects += X[:, 1:2] * np.arange(1, effects.shape[1] + 1) / 2 + rng.normal(size=effects.shape)
    y = effects.argmax(axis=1) if n_classes else effects[:, 0]
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    ours = estimator(20, categorical_features=[0], random_state=0, device="cpu")
    theirs = getattr(ensemble, estimator.__name__)(20, random_state=0)
    assert held_out_score(ours, X, y) > held_out_score(theirs, X, y) + 0.05


def test_levels_past_the_limit_are_missing():
    ids = np.concatenate([np.repeat(np.arange(MAX_LEVELS + 100), 2), np.full(50, 10**6)])[:, None]
    forest = RandomForestClassifier(1, max_depth=2, categorical_features=[0], device="cpu")
    forest.fit(ids, ids[:, 0] >= MAX_LEVELS - 1)
    assert forest.schema_.levels[0] == (*range(MAX_LEVELS - 1), 10**6)
    assert forest.apply([[MAX_LEVELS]]) == forest.apply([[np.nan]])


def test_a_column_with_no_values_is_never_split_on(backend):
    X = pd.DataFrame({"note": [None] * 4, "x": [1, 2, 3, 4]})
    forest = backend.tree(RandomForestClassifier).fit(X, [0, 0, 1, 1])
    assert forest.predict(X.assign(note="text")).tolist() == [0, 0, 1, 1]


def test_a_warm_start_cannot_add_a_categorical_column():
    forest = RandomForestRegressor(1, warm_start=True).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="column 0, which the trees that warm_start keeps"):
        forest.set_params(n_estimators=2, categorical_features=[0]).fit([[0], [1]], [0, 1])


def test_a_sparse_matrix_too_large_to_bin_is_refused_at_once():
    X, y = sparse.eye_array(2**21, 2**20, format="csr"), np.zeros(2**21)
    with pytest.raises(MemoryError, match="GiB"):
        RandomForestRegressor(categorical_features=[0], device="cpu").fit(X, y)


def test_a_category_cannot_be_monotonic():
    with pytest.raises(ValueError, match="column 'x', which is categorical"):
        RandomForestRegressor(monotonic_cst={"x": 1}).fit(pd.DataFrame({"x": ["a", "b"]}), [0, 1])
