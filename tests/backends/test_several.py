import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends import selection
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.codes import StreamedCodes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.several import SeveralGpus
from gpu_rf.core.criteria import Criterion
from gpu_rf.training.growth import grow_forest
from tests.backends.cuda.test_grower import LOWERED
from tests.backends.cuda.test_streaming import assert_same_forest, fit, noisy_problem, out_of_bag
from tests.emulator import EmulatedDevice

SHAPES = replace(LOWERED, shared_rows=10)
current = threading.local()


class StrictDevice(EmulatedDevice):
    """As on a real GPU, work goes wrong unless the device is current on the thread."""

    @contextmanager
    def activate(self):
        earlier, current.index = getattr(current, "index", None), self.index
        try:
            yield
        finally:
            current.index = earlier

    def empty(self, shape, dtype):
        assert current.index == self.index
        return super().empty(shape, dtype)

    def launch(self, *args, **options):
        assert current.index == self.index
        super().launch(*args, **options)


@pytest.fixture
def devices():
    return [StrictDevice(index) for index in range(2)]


@pytest.fixture
def both(devices):
    return SeveralGpus(tuple(CudaBackend(device, SHAPES) for device in devices))


@pytest.fixture
def two_gpus(monkeypatch):
    devices = [EmulatedDevice(index) for index in range(2)]
    monkeypatch.setattr(selection, "_gpus", selection.Gpus())
    monkeypatch.setattr(cupy_device, "check_gpu", devices.__getitem__)
    monkeypatch.setattr(cupy_device, "count_gpus", devices.__len__)
    monkeypatch.setattr(
        cupy_device, "open_device", lambda index, budget=None: devices[index].within(budget)
    )
    return devices


@pytest.mark.parametrize("n_trees", [1, 2, 5])
@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_two_devices_give_one_devices_forest(both, devices, criterion, n_trees):
    problem = noisy_problem(300, 5, criterion, n_draws=300)
    assert_same_forest(fit(both, *problem, n_trees), fit(NumpyBackend(1), *problem, n_trees))
    assert [device.launches["find_codes"] for device in devices] == [1, 0]
    assert [device.launches["open_roots"] for device in devices] == [1, n_trees > 1]
    assert [device.live_bytes for device in devices] == [0, 0]


def test_a_small_device_streams_beside_a_large_one(both, devices):
    X, y, rules = noisy_problem(5000, 20, Criterion.GINI, n_draws=100)
    devices[1].capacity = 200_000
    with both.activate():
        codes = both.encode(X, rules)
        forest = grow_forest(codes.grower(y, rules), range(9))
    assert [isinstance(copy, StreamedCodes) for copy in codes.copies] == [False, True]
    assert all(device.launches["open_roots"] for device in devices)
    assert_same_forest(forest, fit(NumpyBackend(1), X, y, rules, 9))


def test_out_of_bag_results_are_one_devices(both):
    X, y, rules = noisy_problem(100, 5, Criterion.GINI, n_draws=100)
    forest, cpu = fit(NumpyBackend(1), X, y, rules, 4), NumpyBackend(1)
    with both.activate():
        found = out_of_bag(both.encode(X), y, rules, None, forest)
    np.testing.assert_equal(found, out_of_bag(cpu.encode(X), y, rules, None, forest))


def test_codes_on_the_wrong_device_fail(both):
    X, y, rules = noisy_problem(100, 5, Criterion.GINI, n_draws=100)
    first, second = both.gpus
    with first.activate():
        codes = first.encode(X)
    with second.activate(), pytest.raises(TypeError, match="on cuda:0, not on cuda:1"):
        grow_forest(replace(codes, device=second.device).grower(y, rules), range(1))


def test_rows_are_shared_out_at_prediction(both, devices):
    X, y, rules = noisy_problem(101, 5, Criterion.GINI, n_draws=101)
    forest, labels = fit(NumpyBackend(1), X, y, rules, 3), np.array(["a", "b", "c"])
    expected = NumpyBackend(1).predictor(forest)
    with both.activate():
        shared = both.predictor(forest)
        np.testing.assert_array_equal(shared.apply(X[:19]), expected.apply(X[:19]))
        assert not devices[1].launches
        for walk in (
            lambda predictor: predictor.apply(X),
            lambda predictor: predictor.predict_trees(X),
            lambda predictor: predictor.predict_proba(X, "soft"),
            lambda predictor: predictor.predict_class(X, "hard", labels),
        ):
            np.testing.assert_array_equal(walk(shared), walk(expected), strict=True)
    assert devices[1].launches


@pytest.mark.parametrize("device", ["cuda:all", ["cuda:0", "cuda:1"], "cuda:0,cuda:1"])
@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_an_estimator_takes_several_devices(two_gpus, kind, device):
    X, y, _ = noisy_problem(100, 5, Criterion.GINI, n_draws=100)
    model = kind(4, random_state=0, device=device).fit(X, y)
    expected = kind(4, random_state=0, device="cpu").fit(X, y)
    assert model.device_ == "cuda:0,cuda:1"
    assert all(gpu.launches["open_roots"] for gpu in two_gpus)
    assert_same_forest(model.forest_, expected.forest_)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_the_device_that_holds_x_bins_it(two_gpus):
    X, y, _ = noisy_problem(100, 5, Criterion.GINI, n_draws=100)
    on_second = two_gpus[1].user_array(X)
    model = RandomForestClassifier(4, random_state=0, device="cuda:all").fit(on_second, y)
    assert [gpu.launches["find_codes"] for gpu in two_gpus] == [0, 1]
    np.testing.assert_array_equal(two_gpus[1].read(model.predict(on_second)), model.predict(X))


@pytest.mark.parametrize(
    "device", [[], ["cuda:0", "cuda:0"], ["cpu"], ["cuda:0", 1], "cuda:0,", ["cuda:all"]]
)
def test_a_bad_list_is_refused(device):
    with pytest.raises(ValueError, match="device must be"):
        selection.select_backend(device)


def test_a_missing_device_is_named(two_gpus):
    with pytest.raises(selection.GpuUnavailableError, match="cuda:2"):
        selection.select_backend(["cuda:0", "cuda:2"])
