import pickle
import sys
from itertools import count
from types import SimpleNamespace

import pynvml
import pytest

from benchmarks.datasets import dataset
from benchmarks.datasets.synthetic_data import classification
from benchmarks.timing import machine, worker
from benchmarks.timing.cases import Case
from benchmarks.timing.libraries import LIBRARIES, Settings
from benchmarks.timing.results import PREDICT, READY

BUS_ID = "0000:3B:00.0"


@pytest.fixture
def nvml(monkeypatch):
    """A card whose memory peaks between two readings, and whose energy rises 6 J a reading."""
    used, energy = iter([100, 900]), count(0, 6000)
    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": {BUS_ID: "handle"}.__getitem__,
        "nvmlDeviceGetName": lambda handle: "NVIDIA H100 80GB HBM3",
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(
            used=next(used, 300), total=2**33
        ),
        "nvmlDeviceGetTotalEnergyConsumption": lambda handle: next(energy),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)


def refuse(*args):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def test_a_job_on_a_card_yields_every_measure(emulated_cuda, nvml, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "ENERGY_SECONDS", 0)
    monkeypatch.setattr(worker, "ONE_ROW_REPEATS", 3)
    operations = {"pickle": lambda model, data: pickle.dumps(model)}
    case = Case("tiny", classification(60, 6, 40), n_trees=2, operations=operations)
    settings = Settings({"n_estimators": 2, "random_state": 0}, "cuda", 1)
    path = dataset.store(case.data, dataset.Origin(), tmp_path)
    job = worker.Job(case, LIBRARIES["gpu-rf"], settings, path, 2, 1e6, BUS_ID, fewer_trees=1)
    *_, result = worker.measure(job)

    assert emulated_cuda.launches
    calls = {name: len(timing.warm) for name, timing in result.timings.items()}
    assert calls == {"fit": 2, READY: 2, "predict": 2, "predict one row": 3, "pickle": 2}
    assert (result.gpu_bytes, result.joules) == (800, 6)
    data = dataset.load(path)
    model = job.library.build(data, Settings(settings.params, "cpu", 1))
    assert result.quality[2] == data.score(model.fit(data.X_train, data.y_train))
    assert set(result.quality) == {1, 2}
    assert result.n_nodes == len(model.forest_.is_split)
    assert result.model_bytes == pytest.approx(len(pickle.dumps(model, 5)), abs=100)


def test_packing_the_forest_counts_in_every_time_to_be_ready(emulated_cuda, tmp_path, monkeypatch):
    # A clock that ticks only when a forest is packed for prediction.
    monkeypatch.setattr(worker, "perf_counter", lambda: emulated_cuda.launches["pack_nodes"])
    monkeypatch.setattr(worker, "ONE_ROW_REPEATS", 1)
    case = Case("tiny", classification(60, 6, 40), n_trees=2)
    settings = Settings({"n_estimators": 2, "random_state": 0}, "cuda", 1)
    path = dataset.store(case.data, dataset.Origin(), tmp_path)
    job = worker.Job(case, LIBRARIES["gpu-rf"], settings, path, 2, 1e6, None, fewer_trees=None)
    *_, result = worker.measure(job)

    packings = {name: [timing.cold, *timing.warm] for name, timing in result.timings.items()}
    assert (packings[READY], packings[PREDICT]) == ([1, 1, 1], [0, 0, 0])


def test_the_card_is_named_with_or_without_nvml(nvml, monkeypatch):
    runtime = SimpleNamespace(
        deviceGetPCIBusId=lambda index: BUS_ID, getDeviceProperties=lambda index: {"name": b"T4"}
    )
    cupy = SimpleNamespace(__version__="14", cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    facts = machine.describe("cuda")
    assert (facts["driver"], facts["gpu memory"], facts["pci bus id"]) == ("580.1", "8 GiB", BUS_ID)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", refuse)
    assert machine.Card(BUS_ID).joules() is None

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    facts = machine.describe("cuda")
    assert facts["gpu"] == "T4"
    assert "pci bus id" not in facts


def test_a_stand_in_does_not_take_the_name_of_the_machines_real_card(nvml, monkeypatch):
    runtime = SimpleNamespace(
        deviceGetPCIBusId=lambda index: BUS_ID,
        getDeviceProperties=lambda index: {"name": b"Stand-in GPU"},
    )
    cupy = SimpleNamespace(__version__="14", cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    facts = machine.describe("cuda")
    assert (facts["gpu"], facts["warning"]) == ("Stand-in GPU", machine.STAND_IN_WARNING)
    assert "pci bus id" not in facts
