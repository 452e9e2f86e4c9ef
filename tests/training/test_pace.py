"""With a checkpoint, parts are sized by the clock. The clock here is a fake one."""

import threading

import numpy as np
import pytest

from gpu_rf import RandomForestRegressor
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.several import SeveralGpus
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.forest import Forest
from gpu_rf.training import growth, pace
from gpu_rf.training.growth import grow_batches
from gpu_rf.training.pace import Pace
from gpu_rf.training.placement import Placement
from tests.emulator import EmulatedDevice
from tests.estimators.support import assert_same_trees
from tests.training.test_growth import LeafGrower
from tests.training.test_trainer import Store, X, Y


class Clock(threading.local):
    """Each thread's time passes only as it grows trees."""

    seconds = 0.0


@pytest.fixture
def costing(monkeypatch):
    """Sets the seconds that a batch takes, as a function of its trees."""

    def set_cost(cost, real=growth.grow_batch):
        def grow_batch(grower, trees):
            clock.seconds += cost(trees)
            return real(grower, trees)

        monkeypatch.setattr(growth, "grow_batch", grow_batch)

    clock = Clock()
    monkeypatch.setattr(pace, "monotonic", lambda: clock.seconds)
    return set_cost


@pytest.mark.parametrize("n_workers", [1, 4])
@pytest.mark.parametrize("per_batch", [0, 3])
@pytest.mark.parametrize("per_tree", [0, 0.01, 0.3, 2, 4.9, 6, 100])
def test_a_part_takes_ten_seconds_or_is_one_tree(costing, per_tree, per_batch, n_workers):
    costing(lambda trees: per_batch + per_tree * len(trees))
    parts = list(grow_batches(LeafGrower(10**6, n_workers), range(2000), Pace(n_workers)))
    assert Forest.join(parts).leaf_mean.tolist() == list(range(2000))
    seconds = np.array([per_batch + per_tree * part.n_trees for part in parts])
    assert all(part.n_trees == 1 or own <= 10 for part, own in zip(parts, seconds, strict=True))
    # Nor are the parts needlessly small.
    assert len(parts) <= seconds.sum() / 4 + 12 * n_workers


def test_one_quick_tree_does_not_make_a_huge_part(costing):
    costing(lambda trees: sum(map(bool, trees)))
    assert max(part.n_trees for part in grow_batches(LeafGrower(99), range(99), Pace())) <= 10


def test_the_slower_of_two_gpus_sets_the_pace():
    shared = Pace(2)
    for seconds in (20, 2, 2, 2):
        shared.record(20, seconds)
    assert shared.n_trees == 5


def test_threads_do_not_run_far_ahead_of_what_is_saved(costing):
    costing(lambda trees: 60)
    begun = []
    parts = grow_batches(LeafGrower(99, 3, begun.append), range(99), Pace(3))
    for n_saved, _ in enumerate(parts):
        assert len(begun) <= n_saved + 6


@pytest.mark.parametrize("place", ["cpu", "threads", "cuda", "two GPUs"])
def test_a_checkpoint_gets_the_same_trees_in_timed_parts(
    costing, emulated_cuda, monkeypatch, place
):
    costing(lambda trees: 2 * len(trees))
    forest = RandomForestRegressor(20, max_depth=2, oob_score=True, random_state=0, device="cpu")
    whole, unsaved = RandomForestRegressor(**forest.get_params()), []
    fit_estimator(whole, X, Y, progress=unsaved.append)
    assert unsaved == [20]

    if place == "two GPUs":
        gpus = SeveralGpus((CudaBackend(emulated_cuda), CudaBackend(EmulatedDevice())))
        monkeypatch.setattr(Placement, "backend", lambda *_: gpus)
    forest.set_params(device="cuda" if place == "cuda" else "cpu", n_jobs=1 + (place == "threads"))
    fit_estimator(forest, X, Y, checkpoint=(store := Store()))
    assert max(part.n_trees for part in store.values()) == 3
    assert_same_trees(forest, whole)
    np.testing.assert_array_equal(forest.oob_curve_, whole.oob_curve_)
