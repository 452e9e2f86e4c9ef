import json
import socket
from pathlib import Path

import dask
import pytest

import gpu_rf
from tests.dask.support import assert_same_fit, shop

run = pytest.importorskip("gpu_rf.cli.commands").run


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, y = shop()
    frame.assign(spend=y).to_parquet("shop.parquet")
    usual = "train shop.parquet --target spend --n-estimators 9 --random-state 0 --device cpu"
    return lambda line: run(f"{usual} --report report.json {line}".split())


def test_a_job_on_a_cluster_resumes_from_its_checkpoint(train, two_workers, unpaced):
    remote = f"--scheduler {two_workers.scheduler.address} --checkpoint trees"
    assert train("--out local.npz") == train(f"--out first.npz {remote}") == 0
    Path("trees/trees-from-3.npz").unlink()
    assert train(f"--out resumed.npz {remote}") == 0
    assert json.loads(Path("report.json").read_text())["resumed_trees"] == 3
    assert train("--out here.npz --checkpoint trees") == 0
    assert json.loads(Path("report.json").read_text())["resumed_trees"] == 9
    for name in ("first.npz", "resumed.npz", "here.npz"):
        assert_same_fit(gpu_rf.load(name), gpu_rf.load("local.npz"))


def test_a_warm_start_on_a_cluster(train, two_workers):
    assert train("--out few.npz --n-estimators 2 --forest extra") == 0
    warm = "--warm-start few.npz"
    assert train(f"--out local.npz {warm}") == 0
    assert train(f"--out remote.npz {warm} --scheduler {two_workers.scheduler.address}") == 0
    assert_same_fit(gpu_rf.load("remote.npz"), gpu_rf.load("local.npz"))


def test_a_quantile_forest_is_refused(train, two_workers, capsys):
    assert train(f"--out m.npz --forest quantile --scheduler {two_workers.scheduler.address}") == 2
    assert "no Dask version" in capsys.readouterr().err


def test_an_address_with_no_scheduler_is_named(train, capsys):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert train(f"--out m.npz --scheduler {address}") == 2
    assert f"No Dask scheduler answers at {address}" in capsys.readouterr().err
    assert not Path("m.npz").exists()


def test_a_search_on_a_cluster(train, two_workers):
    tune = '--tune --param-grid {"max_features":[1,2],"min_samples_split":[2,12]}'
    assert train(f"--out local.npz {tune}") == 0
    expected = json.loads(Path("report.json").read_text())["tuning"]
    assert train(f"--out remote.npz {tune} --scheduler {two_workers.scheduler.address}") == 0
    assert json.loads(Path("report.json").read_text())["tuning"] == expected
    assert_same_fit(gpu_rf.load("remote.npz"), gpu_rf.load("local.npz"))
