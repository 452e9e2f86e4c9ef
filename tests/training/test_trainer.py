"""The trainer's loop, and what it costs in memory and copies."""

import re
import tracemalloc
import weakref

import numpy as np
import pytest

from gpu_rf import QuantileForestRegressor, RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda.growing.grower import CudaGrower
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.estimators.prediction import FittedForest
from gpu_rf.forest import Forest
from tests.estimators.support import assert_same_trees

RNG = np.random.default_rng(0)
X = RNG.random((300, 3), np.float32)
Y = X[:, 0] + RNG.random(300)


class Store(dict):
    """Keeps parts by their first tree."""

    schema, is_format_1 = None, False

    def read(self, trees, plan):
        return self.get(trees.start)

    def write(self, first_tree, part, plan):
        self[first_tree] = part


@pytest.fixture
def batches_of_three(monkeypatch, unpaced):
    """Returns the batches that are grown."""

    def draw_bags(grower, trees, draw=NumpyGrower.draw_bags):
        grown.append(trees)
        return draw(grower, trees)

    grown = []
    monkeypatch.setattr(NumpyGrower, "trees_per_batch", lambda *_: 3)
    monkeypatch.setattr(NumpyGrower, "draw_bags", draw_bags)
    return grown


def test_trees_come_from_the_warm_start_then_the_checkpoint_then_the_source(batches_of_three):
    forest = RandomForestRegressor(9, oob_score=True, random_state=0, device="cpu")
    whole = RandomForestRegressor(**forest.get_params()).fit(X, Y)
    forest.set_params(n_estimators=2).fit(X, Y).set_params(n_estimators=9, warm_start=True)
    store, shown = Store({2: whole.forest_.trees(2, 5)}), []
    batches_of_three.clear()
    fit_estimator(forest, X, Y, checkpoint=store, progress=shown.append)
    assert batches_of_three == [range(5, 8), range(8, 9)]
    assert (shown, list(store)) == ([3, 3, 1], [2, 5, 8])
    assert_same_trees(forest, whole)
    np.testing.assert_array_equal(forest.oob_curve_, whole.oob_curve_)


def test_an_early_stop_grows_no_further_batch_and_cuts_the_last(batches_of_three):
    forest = RandomForestRegressor(
        500, max_depth=1, early_stopping=True, n_iter_no_change=4, tol=1, device="cpu"
    )
    assert forest.fit(X, Y).n_estimators_ == len(forest.oob_curve_) == 52
    assert batches_of_three[-1].stop == 52
    forest.set_params(n_iter_no_change=7).fit(X, Y)
    assert forest.n_estimators_ == forest.forest_.n_trees == 56


@pytest.mark.parametrize("oob_score", [False, True])
def test_joining_does_not_hold_the_forest_twice(batches_of_three, monkeypatch, oob_score):
    def join(parts, join=Forest.join):
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        forest = join(parts)
        rises.append(tracemalloc.get_traced_memory()[1] - before)
        return forest

    rises = []
    monkeypatch.setattr(Forest, "join", join)
    tracemalloc.start()
    try:
        model = RandomForestRegressor(60, oob_score=oob_score, device="cpu").fit(X, Y)
    finally:
        tracemalloc.stop()
    assert rises[-1] < 0.5 * sum(array.nbytes for array in model.forest_.arrays().values())


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_a_gpu_scores_new_trees_without_uploading_them(emulated_cuda, monkeypatch, kind):
    def upload(host, upload=emulated_cuda.upload):
        uploaded.append(host.nbytes)
        return upload(host)

    def bytes_uploaded(n_trees):
        uploaded.clear()
        forest = kind(n_trees, oob_score=True, random_state=0, device="cuda").fit(X, Y > 1)
        return sum(uploaded), forest.forest_.n_nodes

    uploaded = []
    monkeypatch.setattr(emulated_cuda, "upload", upload)
    # One batch, which is scored in two steps.
    monkeypatch.setattr(CudaGrower, "trees_per_batch", lambda *_: 70)
    (few, _), (many, n_nodes) = bytes_uploaded(1), bytes_uploaded(70)
    assert many - few < n_nodes / 4


def test_the_bar_starts_at_the_kept_trees(capsys):
    forest = RandomForestRegressor(2, warm_start=True, device="cpu").fit(X, Y)
    forest.set_params(n_estimators=3, verbose=1).fit(X, Y)
    counts = re.findall(r"(\d)/3 \[", capsys.readouterr().err)
    assert (counts[0], counts[-1]) == ("2", "3")


def test_no_bar_shows_before_a_refusal_or_beside_a_callback(capsys):
    forest, shown = RandomForestRegressor(1, verbose=1, device="cpu"), []
    fit_estimator(forest, X, Y, progress=shown.append)
    with pytest.raises(ValueError, match="ever out of bag"):
        forest.set_params(oob_score=True, max_samples=50.0).fit(X, Y)
    assert (shown, capsys.readouterr().err) == ([1], "")


def test_the_grower_is_freed_before_the_training_rows_go_down_the_trees(monkeypatch):
    def draw_bags(grower, trees, draw=NumpyGrower.draw_bags):
        growers.append(weakref.ref(grower))
        return draw(grower, trees)

    def leaves(fitted, matrix, leaves=FittedForest.leaves):
        alive.extend(grower() for grower in growers)
        return leaves(fitted, matrix)

    growers, alive = [], []
    monkeypatch.setattr(NumpyGrower, "draw_bags", draw_bags)
    monkeypatch.setattr(FittedForest, "leaves", leaves)
    QuantileForestRegressor(1, device="cpu").fit(X, Y)
    assert alive == [None]
