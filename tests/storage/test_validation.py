from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.io.errors import ModelFileError
from gpu_rf.io.forest_checks import DTYPES, check_forest
from tests.reference.random_forests import SET_SIZES, forest_of, random_forest
from tests.reference.shaped_forests import shaped_forest

RNG = np.random.default_rng(0)
X = RNG.integers(4, size=(40, 3)).astype(np.float32)
Y = RNG.integers(3, size=(40, 2))


def grown(kind, y):
    options = {"max_depth": 2, "categorical_features": [1], "random_state": 0, "device": "cpu"}
    return kind(2, **options).fit(X, y).forest_


FORESTS = {
    "classifier": grown(RandomForestClassifier, Y[:, 0]),
    "two outputs": grown(RandomForestClassifier, Y),
    "regressor": grown(RandomForestRegressor, Y),
}


def is_valid(forest):
    try:
        check_forest(forest)
    except ModelFileError:
        return False
    return True


def test_every_array_is_checked():
    assert DTYPES.keys() == FORESTS["classifier"].arrays().keys()


def test_sound_forests_pass():
    rng = np.random.default_rng(1)
    drawn = [random_forest(rng, n_classes=n) for n in (0, 1, 2, 7) for _ in range(10)]
    drawn += [shaped_forest(rng, (3,), n_levels) for n_levels in SET_SIZES]
    assert all(map(is_valid, [*FORESTS.values(), *drawn]))


def test_exactly_the_binary_trees_pass():
    shapes = product([False, True], repeat=9)
    forests = (forest_of([shape], [0.0] * (9 - sum(shape)), 0) for shape in shapes)
    assert sum(map(is_valid, forests)) == 14  # Catalan's number for four splits


@pytest.mark.parametrize("forest", FORESTS.values(), ids=FORESTS)
def test_an_array_of_another_length_type_or_shape_is_refused(forest):
    for name, array in forest.arrays().items():
        longer = np.append(array, np.ones(1, array.dtype))
        for wrong in longer, np.nan_to_num(array).astype(np.int8), array[None], array.tolist():
            assert not is_valid(replace(forest, **{name: wrong})), name


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("feature", -1, "feature is out of range"),
        ("threshold", np.nan, "threshold is NaN"),
        ("weight", 0, "no weight"),
        ("gain", np.inf, "gain is not finite"),
        ("leaf_class", 3, "class is out of range"),
        ("leaf_class", 0, "out of order"),
        ("leaf_class_weight", 0, "no weight"),
        ("leaf_class_weight", 2**31, "overflows"),
        ("tree_size", 2**62, "sizes don't add up"),
    ],
)
def test_a_bad_value_is_named(name, value, fault):
    forest = FORESTS["classifier"]
    with pytest.raises(ModelFileError, match=fault):
        check_forest(replace(forest, **{name: np.full_like(getattr(forest, name), value)}))


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("n_impure", 2**63 - 1, "impure_leaf has"),
        ("impure_leaf", 4, "impure leaf is out of range"),
        ("impure_leaf", 0, "out of order"),
        *(("leaf_impurity", value, "impurity is out of") for value in (0, -1, np.nan, np.inf)),
    ],
)
def test_a_bad_impure_leaf_is_named(name, value, fault):
    forest = FORESTS["regressor"]
    with pytest.raises(ModelFileError, match=fault):
        check_forest(replace(forest, **{name: np.full_like(getattr(forest, name), value)}))


@pytest.mark.parametrize(
    "change",
    [
        {"n_features": 2**21},
        {"n_classes": 7},
        {"n_outputs": 0},
        {"output_classes": (6, 0)},
        {"output_classes": (1, 5)},
        {"categorical": ((3, 4),)},
        {"categorical": ((1, 2), (1, 2))},
        {"missing_left": np.full(6, 2, np.uint8).view(bool)},
    ],
    ids=str,
)
def test_bad_counts_are_refused(change):
    assert not is_valid(replace(FORESTS["two outputs"], **change))


@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_sets_that_a_kernel_would_misread_are_refused(n_levels):
    forest = shaped_forest(np.random.default_rng(0), (3,), n_levels, n_trees=9)
    has_set, on_first = np.isnan(forest.threshold), forest.feature == 0

    def changed(name, where, value):
        array = getattr(forest, name).copy()
        array[np.flatnonzero(where)[0]] = value
        return {name: array}

    for change, fault in [
        ({"rank_sets": forest.rank_sets[:-1]}, "sets don't match"),
        ({"rank_sets": forest.rank_sets[:0]}, "sets don't match"),
        (changed("threshold", has_set, 1), "sets don't match"),
        (changed("threshold", on_first & ~has_set, np.nan), "sets don't match"),
        (changed("feature", on_first & has_set, 2), "sets don't match"),
        (changed("feature", has_set, 3), "threshold is NaN"),
        (changed("threshold", on_first & ~has_set, -1e-45), "on ranks is negative"),
        (changed("threshold", on_first & ~has_set, -np.inf), "on ranks is negative"),
        (changed("level_rank", [True], n_levels[0]), "rank is out of range"),
    ]:
        with pytest.raises(ModelFileError, match=fault):
            check_forest(replace(forest, **change))


@pytest.mark.parametrize("name", FORESTS)
def test_what_passes_after_damage_is_safe_to_walk(name, emulator):
    """The emulator stops a kernel that reads or writes out of bounds."""
    forest, rng, n_passed = FORESTS[name], np.random.default_rng(2), 0
    arrays = {name: array for name, array in forest.arrays().items() if len(array)}
    for _ in range(60):
        damaged = arrays[field := rng.choice(list(arrays))].copy()
        damaged.view(np.uint8)[rng.integers(damaged.nbytes)] ^= 1 << rng.integers(8)
        if not is_valid(changed := replace(forest, **{field: damaged})):
            continue
        n_passed += 1
        with emulator.activate():
            predictors = [b.predictor(changed) for b in (CudaBackend(emulator), NumpyBackend(1))]
            results = [
                p.predict_proba(X, "soft") if forest.n_classes else p.apply(X) for p in predictors
            ]
        np.testing.assert_array_equal(*results)
    assert 5 < n_passed < 55
