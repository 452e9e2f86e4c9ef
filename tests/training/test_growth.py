"""The level loop and its batching, on a grower whose trees are single leaves."""

import threading
import tracemalloc

import numpy as np
import pytest

from gpu_rf import RandomForestRegressor
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.growth import grow_batch, grow_batches, grow_forest


class LeafGrower:
    """Each tree predicts its own number. `before_batch` may raise or wait."""

    rules = GrowthRules(0, Criterion.VARIANCE, n_classes=0, max_features=1, n_draws=None)

    def __init__(self, batch_size, n_workers=1, before_batch=lambda trees: None):
        self.batch_size, self.n_workers, self.before_batch = batch_size, n_workers, before_batch
        self.steps = []

    def trees_per_batch(self, n_trees):
        return self.batch_size

    def use_less_memory(self, error):
        raise MemoryError(f"there is no leaner way ({error})")

    def draw_bags(self, trees):
        self.before_batch(trees)
        return LeafBatch(trees, self.steps)


class LeafBatch:
    def __init__(self, trees, steps):
        self.trees, self.steps, self.n_open = trees, steps, 2

    def choose_features(self):
        self.steps.append("choose")

    def find_splits(self):
        self.steps.append("find")

    def partition(self):
        self.steps.append("partition")
        self.n_open -= 1

    def collect(self):
        n_trees, none = len(self.trees), np.empty(0)
        return Forest(
            n_features=1,
            n_classes=0,
            tree_size=np.ones(n_trees, np.int64),
            is_split=np.zeros(n_trees, bool),
            weight=np.ones(n_trees, np.uint32),
            feature=none.astype(np.int32),
            threshold=none,
            missing_left=none.astype(bool),
            gain=none,
            leaf_mean=np.array(self.trees, np.float64),
            leaf_n_classes=none.astype(np.uint16),
            leaf_class=none.astype(np.uint16),
            leaf_class_weight=none.astype(np.uint32),
        )


def test_levels_repeat_until_no_node_is_open():
    grower = LeafGrower(batch_size=1)
    grow_batch(grower, range(1))
    assert grower.steps == ["choose", "find", "partition"] * 2


@pytest.mark.parametrize("n_workers", [1, 3])
@pytest.mark.parametrize(("batch_size", "sizes"), [(1, [1] * 7), (3, [3, 3, 1]), (99, [7])])
def test_every_tree_is_grown_once_in_batches(n_workers, batch_size, sizes):
    parts = list(grow_batches(LeafGrower(batch_size, n_workers), range(5, 12)))
    assert Forest.join(parts).leaf_mean.tolist() == list(range(5, 12))
    assert [part.n_trees for part in parts] == sizes


def test_joining_the_batches_does_not_hold_the_forest_twice():
    tracemalloc.start()
    try:
        forest = grow_forest(LeafGrower(10_000), range(200_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * sum(array.nbytes for array in forest.arrays().values())


def test_trees_stay_in_order_when_a_later_batch_starts_first():
    last_has_started = threading.Event()

    def hold_the_first(trees):
        if trees.start == 0:
            assert last_has_started.wait(30)
        elif trees.start == 2:
            last_has_started.set()

    forest = grow_forest(LeafGrower(1, 2, hold_the_first), range(3))
    assert forest.leaf_mean.tolist() == [0, 1, 2]


def test_out_of_memory_halves_the_batch_and_keeps_finished_trees():
    def run_short_after_one_batch(trees):
        if trees.start > 0 and len(trees) > 2:
            raise MemoryError

    parts = list(grow_batches(LeafGrower(8, 1, run_short_after_one_batch), range(16)))
    assert [part.n_trees for part in parts] == [8, 2, 2, 2, 2]
    assert Forest.join(parts).leaf_mean.tolist() == list(range(16))


def test_out_of_memory_with_single_trees_gives_up_threads():
    def refuse_workers(trees):
        if threading.current_thread() is not caller:
            raise MemoryError

    caller = threading.current_thread()
    forest = grow_forest(LeafGrower(2, 4, refuse_workers), range(5))
    assert forest.leaf_mean.tolist() == list(range(5))


def test_when_one_tree_cannot_fit_the_grower_is_asked_for_a_leaner_way():
    def refuse(trees):
        raise MemoryError("the pool is full")

    def stop_refusing(error):
        grower.before_batch = lambda trees: None

    with pytest.raises(MemoryError, match=r"no leaner way \(the pool is full\)"):
        grow_forest(grower := LeafGrower(8, 2, refuse), range(20))
    grower.use_less_memory = stop_refusing
    assert [part.n_trees for part in grow_batches(grower, range(20))] == [8, 8, 4]


def test_when_one_tree_cannot_fit_on_the_cpu_the_error_says_how_much_is_needed(monkeypatch):
    def refuse(grower, trees):
        raise MemoryError("the heap is full")

    monkeypatch.setattr(NumpyGrower, "draw_bags", refuse)
    with pytest.raises(MemoryError, match=r"about 50\.1 MiB.*max_samples.*the heap is full"):
        RandomForestRegressor(device="cpu").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("n_workers", [1, 2])
def test_other_errors_are_not_retried(n_workers):
    attempts = []

    def interrupt(trees):
        attempts.append(trees.start)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        grow_forest(LeafGrower(4, n_workers, interrupt), range(20))
    assert attempts.count(0) == 1
