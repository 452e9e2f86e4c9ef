"""Fitting and refitting, and living in a process."""

import gc
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.training import growth
from tests.estimators.support import ESTIMATORS, assert_same_trees, run_python


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_seed_gives_one_forest_anywhere(backend, data, estimator):
    forest = backend.forest(estimator, 6, max_samples=0.8, n_jobs=2).fit(*data)
    expected = clone(forest).set_params(device="cpu", n_jobs=None).fit(*data)
    assert forest.device_ == ("cpu" if backend.kind == "cpu" else "cuda:0")
    assert_same_trees(forest, expected)
    np.testing.assert_array_equal(forest.predict(data[0]), expected.predict(data[0]), strict=True)


def test_the_resolved_seed_grows_the_forest_again(data):
    first, second = RandomForestRegressor(3).fit(*data), RandomForestRegressor(3).fit(*data)
    assert first.seed_ != second.seed_
    assert_same_trees(first, RandomForestRegressor(3, random_state=first.seed_).fit(*data))


def test_max_samples_sets_the_draws(backend, data):
    forest = backend.forest(RandomForestClassifier, 1, max_samples=2.5).fit(*data)
    assert forest.forest_.weight[0] == 150


def test_only_verbose_shows_a_bar_and_only_on_stderr(data, capsys):
    RandomForestClassifier(7).fit(*data)
    assert capsys.readouterr() == ("", "")
    RandomForestClassifier(7, verbose=1).fit(*data)
    printed = capsys.readouterr()
    assert "7/7" in printed.err
    assert not printed.out


@pytest.mark.filterwarnings("error")
def test_a_warm_start_names_a_bad_parameter_before_it_warns_or_reads_the_data(data):
    forest = RandomForestClassifier(2, warm_start=True).fit(*data)
    with pytest.raises(ValueError, match="'criterion' parameter"):
        forest.set_params(criterion="best").fit(*data)
    forest.set_params(criterion="gini", n_estimators=3, categorical_features=[0])
    with pytest.raises(ValueError, match="read as numbers"):
        forest.fit(None, None)


def test_a_failed_first_fit_leaves_the_estimator_unfitted():
    forest = RandomForestClassifier()
    with pytest.raises(ValueError, match="infinit"):
        forest.fit([[np.inf]], [0])
    assert vars(forest) == vars(RandomForestClassifier())
    with pytest.raises(NotFittedError):
        forest.predict([[0]])


@pytest.mark.parametrize("failure", [MemoryError, KeyboardInterrupt])
def test_a_failed_refit_leaves_the_earlier_model_whole(backend, data, monkeypatch, failure):
    def fail_after_one_level(grower, trees):
        batch = grower.draw_bags(trees)
        batch.choose_features()
        batch.find_splits()
        batch.partition()
        raise failure

    X, y = data
    frame = pd.DataFrame(X, columns=list("abcd"))
    forest = backend.forest(RandomForestClassifier, 2).fit(frame, y)
    shares, attributes = forest.predict_proba(frame), dict(vars(forest))
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(growth, "grow_batch", fail_after_one_level)
        forest.fit(X[:, :2], y > 0)

    assert vars(forest).keys() == attributes.keys()
    assert all(vars(forest)[name] is value for name, value in attributes.items())
    np.testing.assert_array_equal(forest.predict_proba(frame), shares)
    assert_same_trees(forest.fit(X[:, :2], y > 0), clone(forest).fit(X[:, :2], y > 0))


def test_threads_get_the_serial_results(backend, data):
    def work(seed, forest, wait=lambda: None):
        wait()
        own = backend.forest(RandomForestClassifier, 2).set_params(random_state=seed)
        return forest.predict_proba(X[seed::8]), own.fit(X, y).predict_proba(X)

    X, y = data
    shared = backend.forest(RandomForestClassifier, 3).fit(X, y)
    barrier = Barrier(8, timeout=60)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda seed: work(seed, shared, barrier.wait), range(8)))
    serial = clone(shared).fit(X, y)
    np.testing.assert_equal(results, [work(seed, serial) for seed in range(8)])


def device_bytes(backend, emulator):
    if backend.kind != "gpu":
        return emulator.live_bytes
    import cupy

    free, total = cupy.cuda.Device(0).mem_info
    return total - free


def test_memory_stays_flat_over_many_cycles(backend, emulator, data):
    def bytes_after(n_cycles):
        for _ in range(n_cycles):
            forest.fit(X, y).predict(X)
            pickle.loads(pickle.dumps(forest)).predict(X)
        on_device = device_bytes(backend, emulator)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], on_device

    X, y = data
    forest = backend.forest(RandomForestClassifier, 1, max_depth=2)
    n_cycles = 200
    bytes_after(3)
    tracemalloc.start()
    try:
        (host, on_device), (later_host, later_on_device) = bytes_after(5), bytes_after(n_cycles)
    finally:
        tracemalloc.stop()
    # Less than the smallest model would take, were one kept in each cycle.
    assert later_host - host < n_cycles * len(pickle.dumps(forest))
    assert later_on_device <= on_device


FORK = """
import os, sys
import gpu_rf
assert "cupy" not in sys.modules
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
if sys.argv[1] == "emulator":
    from gpu_rf.backends.cuda import cupy_device
    from tests.emulator import EmulatedDevice
    emulator = EmulatedDevice()
    cupy_device.check_gpu = lambda index: None
    cupy_device.open_device = lambda index, max_memory=None: emulator
device = "cpu" if sys.argv[1] == "cpu" else "cuda"
forest = gpu_rf.RandomForestClassifier(1, bootstrap=False, device=device).fit([[0], [1]], [5, 7])
print(*forest.predict([[0], [1]]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_the_import_can_fit(backend):
    assert run_python(FORK, backend.kind) == "5 7\n"


def test_a_pickle_gets_the_defaults_of_parameters_that_it_lacks(data):
    forest = RandomForestClassifier(2).fit(*data)
    shares = forest.predict_proba(data[0])
    del forest.voting, forest.max_device_memory
    loaded = pickle.loads(pickle.dumps(forest))
    assert loaded.get_params() == RandomForestClassifier(2).get_params()
    np.testing.assert_array_equal(loaded.predict_proba(data[0]), shares)
