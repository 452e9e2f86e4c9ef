import os
import signal
import sys

import numpy as np
import psutil
import pytest
from distributed import Client
from joblib import cpu_count

import gpu_rf.dask
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.dask import clusters
from gpu_rf.estimators.fitting import fit_estimator
from tests.dask.support import assert_same_fit, lazy, sorted_by_label, twins

X, LABELS = sorted_by_label()


def test_three_two_or_one_worker_and_killed_ones_give_the_same_fit():
    found, expected = twins(n_estimators=60, oob_score=True, max_depth=5)
    expected.fit(X, LABELS)
    with (
        gpu_rf.dask.local_cluster("cpu", n_jobs=1, n_workers=3) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
    ):
        for n_workers in (3, 2, 1):
            cluster.scale(n_workers)
            cluster.sync(cluster._correct_state)
            assert len(client.nthreads()) == n_workers
            assert_same_fit(found.fit(lazy(X), lazy(LABELS)), expected)
            if n_workers == 2:
                assert_survives(client, expected)
        # With the last worker go all the codes and scores. Its nanny starts another.
        assert_survives(client, expected)


def assert_survives(client, expected):
    found, killed = gpu_rf.dask.RandomForestClassifier(**expected.get_params()), []

    def kill_once(n_trees):
        if not killed:
            # The first worker is the one that scores.
            killed.append(client.run(os.getpid)[next(iter(client.nthreads()))])
            os.kill(killed[0], signal.SIGKILL)

    n_workers = len(client.nthreads())
    fit_estimator(found, lazy(X), lazy(LABELS), progress=kill_once)
    assert_same_fit(found, expected)
    client.wait_for_workers(n_workers)
    assert killed[0] not in client.run(os.getpid).values()


def test_with_no_client_a_cluster_starts_on_loopback_and_closes(monkeypatch):
    reached, listening, workers = set(), set(), []

    def watch(n_trees):
        workers[:] = map(psutil.Process, Client.current().run(os.getpid).values())
        for process in (psutil.Process(), *workers):
            listening.update(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN")

    def audit(event, arguments):
        if event == "socket.connect" and is_auditing:
            reached.add(arguments[1][0])

    is_auditing = True
    sys.addaudithook(audit)
    found, expected = twins(n_jobs=cpu_count())
    try:
        fit_estimator(found, lazy(X), LABELS, progress=watch)
    finally:
        is_auditing = False
    assert_same_fit(found, expected.fit(X, LABELS))
    assert listening == reached == {"127.0.0.1"}
    assert len(workers) == 1 and not workers[0].is_running()

    monkeypatch.setattr(clusters, "SpecCluster", None)
    np.testing.assert_array_equal(found.predict(lazy(X)).compute(), expected.predict(X))
    assert clusters.current_client() is None


@pytest.mark.parametrize(
    ("device", "visible", "expected"),
    [
        ("auto", None, ["0", "1", "2"]),
        ("cuda:all", "4, GPU-ab,7", ["4", "GPU-ab", "7"]),
        (["cuda:2", "cuda:0"], "4,5,7", ["7", "4"]),
    ],
)
def test_each_gpu_gets_a_worker(device, visible, expected, emulated_cuda, monkeypatch):
    monkeypatch.setattr(cupy_device, "count_gpus", lambda: 3)
    monkeypatch.setattr(cupy_device, "check_gpu", lambda index: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    options = clusters.worker_options(device, None, None)
    assert [own["env"]["CUDA_VISIBLE_DEVICES"] for own in options] == expected
    with pytest.raises(ValueError, match="GPU"):
        clusters.worker_options(device, None, 4)


@pytest.mark.parametrize(
    ("n_jobs", "n_workers", "threads"),
    [(None, None, [4] * 4), (8, None, [8, 8]), (-1, 2, [8, 8]), (1, 3, [1] * 3), (99, None, [99])],
)
def test_cpu_workers_fill_the_cores(n_jobs, n_workers, threads, monkeypatch):
    monkeypatch.setattr(clusters, "cpu_count", lambda: 16)
    options = clusters.worker_options("cpu", n_jobs, n_workers)
    assert [own["nthreads"] for own in options] == threads
